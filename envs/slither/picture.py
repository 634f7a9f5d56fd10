"""The agent's surroundings from above, with a map of the whole arena, for videos."""

import numpy as np

from envs.slither.snakes import Arena

SIDE, HALF_RANGE, MAP_SIDE = 480, 1200, 96
GROUND, OUTSIDE, PELLET, REMAINS = (18, 22, 32), (105, 25, 30), (240, 220, 110), (255, 150, 60)
AGENT, HUNTER, FORAGER, EYES = (70, 220, 120), (235, 80, 95), (110, 150, 235), (255, 255, 255)


def from_above(arena: Arena, radius: float, hunters: int) -> np.ndarray:
    picture = _draw(arena, radius, hunters, arena.trail[:, 0, 0], HALF_RANGE, SIDE, with_food=True)
    whole = _draw(arena, radius, hunters, np.zeros(2), 1.03 * radius, MAP_SIDE, with_food=False)
    picture[-MAP_SIDE:, -MAP_SIDE:] = whole
    return picture


def _draw(
    arena: Arena,
    radius: float,
    hunters: int,
    centre: np.ndarray,
    reach: float,
    side: int,
    with_food: bool,
) -> np.ndarray:
    from PIL import Image, ImageDraw

    image, scale = Image.new("RGB", (side, side), OUTSIDE), side / (2 * reach)
    canvas = ImageDraw.Draw(image)

    def discs(points: np.ndarray, size: float, colour: tuple[int, int, int]) -> None:
        for x, y in (points.T - centre) * scale + side / 2:
            canvas.circle((x, y), max(0.5, size * scale), colour)

    discs(np.zeros((2, 1)), radius, GROUND)
    for size, colour in {1: PELLET, 10: REMAINS}.items() if with_food else ():
        discs(arena.food[:, arena.food_size == size], 6 + size, colour)
    for snake, width in enumerate(np.asarray(arena.body_radius)):
        colour = AGENT if snake == 0 else HUNTER if snake <= hunters else FORAGER
        discs(arena.trail[:, snake, : int(arena.mass[snake])], width, colour)
        discs(arena.trail[:, snake, :1], 1.2 * width, EYES if with_food else colour)
    return np.array(image)
