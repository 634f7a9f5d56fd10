"""The building from above, for videos. Cells out of sight are dimmed."""

import numpy as np

from envs.pyre import grid
from envs.pyre.world import FULL_HEALTH, World

SCALE, BAR = 16, 8
# By cell type.
COLOURS = np.array(
    [(232, 226, 212), (58, 60, 70), (205, 170, 120), (130, 80, 35), (40, 175, 85), (22, 20, 20)],
    np.float32,
)
SMOKE, FLAME, AGENT, HEALTH = (105, 105, 115), (255, 85, 10), (20, 90, 230), (210, 45, 60)


def from_above(world: World) -> np.ndarray:
    (width, height), colours = world.building.size, COLOURS[world.cell]
    flames = np.sqrt(world.fire)
    for tint, share in ((SMOKE, 0.8 * world.smoke * ~grid.is_solid(world.cell)), (FLAME, flames)):
        colours += share[..., None] * (tint - colours)
    colours *= np.where(grid.unpack(world.visible), 1, 0.72)[..., None]
    picture = colours[:height, :width].repeat(SCALE, axis=0).repeat(SCALE, axis=1)
    y, x = (np.indices(picture.shape[:2]) + 0.5) / SCALE - 0.5
    picture[np.hypot(x - world.position[0], y - world.position[1]) < 0.4] = AGENT
    bar = np.zeros((BAR, width * SCALE, 3))
    bar[:, : round(width * SCALE * float(world.health) / FULL_HEALTH)] = HEALTH
    return np.concatenate([picture, bar]).astype(np.uint8)
