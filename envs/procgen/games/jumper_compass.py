"""What jumper draws in vectors. The shapes are measured from the original's frames of 64 pixels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine.arithmetic import (
    heading,
    mul,
    times,
)
from envs.procgen.engine.camera import Box, Camera
from envs.procgen.engine.entities import (
    choose,
)
from envs.procgen.engine.scene import ONE, colour

DIAL_COLOUR, NEEDLE_COLOUR = colour(168, 166, 158), colour(252, 186, 3)
CLOUD_COLOUR = colour(255, 255, 255, alpha=120)
FRAME = 64


class Dial(NamedTuple):
    cells: int
    top: int
    firsts: tuple[int, ...]
    """The first pixel of each row from `top`, as `lasts` has the last."""
    lasts: tuple[int, ...]


# By the cells in view: easy and hard around the agent, and then with all of the level in view.
DIALS = {
    12: Dial(
        3,
        1,
        (52, 50, 49, 48, 48, 47, 47, 46, 46, 46, 47, 47, 47, 48, 49, 51, 53),
        (57, 58, 59, 60, 61, 62, 62, 62, 62, 62, 62, 62, 61, 60, 59, 58, 56),
    ),
    16: Dial(2, 1, (58, 57, 56, 55, 55, 55, 56, 57, 58), (60, 61, 62, 63, 63, 63, 62, 61, 60)),
    20: Dial(
        3,
        0,
        (58, 56, 55, 54, 53, 53, 53, 54, 54, 55, 57),
        (58, 60, 61, 62, 62, 63, 63, 63, 62, 61, 60),
    ),
    40: Dial(2, 0, (61, 60, 60, 61), (62, 63, 63, 62)),
}


def compass(camera: Camera, dx: jax.Array, dy: jax.Array, world: int) -> jax.Array:
    """A frame that is clear but for the dial, its needle and the bar."""
    dial, (ys, xs) = DIALS[camera.cells], np.indices((camera.side,) * 2) * FRAME // camera.side
    firsts, lasts = (
        np.pad(x, (dial.top, FRAME), constant_values=-1) for x in (dial.firsts, dial.lasts)
    )
    face = (firsts[ys] <= xs) & (xs <= lasts[ys])
    left, unit = camera.cells - dial.cells - 0.25, FRAME / camera.cells
    x, y, radius = (
        unit * (left + dial.cells / 2),
        unit * (0.25 + dial.cells / 2),
        unit * dial.cells / 2,
    )
    across, up = heading(jnp.arctan2(dy, dx), 0.95 * radius)
    needle = _line(xs, ys, (int(x), int(y)), (jnp.int32(x + across), jnp.int32(y - up)))
    length = dial.cells * times(jnp.sqrt(mul(dx, dx) + mul(dy, dy)), factor=1 / (world * 2**0.5))
    bar = camera.bar(left, 0.25 + dial.cells, length, dial.cells / 8)
    return jnp.where(needle | bar, NEEDLE_COLOUR, face * DIAL_COLOUR)


def jump_cloud(agent: Box, side: int) -> jax.Array:
    """Under the feet, on the step of a jump in the air."""
    ys, xs = np.indices((side, side))
    left, top = jnp.int32(agent.left), 1 + jnp.int32(agent.top + agent.height * 5 / 6)
    across = (left <= xs) & (xs < left + jnp.int32(agent.width))
    return (across & (top <= ys) & (ys < top + jnp.int32(agent.height / 3))) * CLOUD_COLOUR


def _line(xs: Any, ys: Any, start: tuple[Any, Any], end: tuple[Any, Any]) -> jax.Array:
    """One pixel for each along its longer axis. Where both grow, it is sampled half a pixel on."""
    steep = abs(end[1] - start[1]) > abs(end[0] - start[0])
    (along, aside), start, end = (choose(steep, (b, a), (a, b)) for a, b in ((xs, ys), start, end))
    start, end = choose(end[0] < start[0], (end, start), (start, end))
    run, rise = end[0] - start[0], end[1] - start[1]
    slope = jax.lax.div(rise * ONE, run)
    offset = (slope * (along - start[0]) + (slope > 0) * (slope // 2)) // ONE
    return (start[0] <= along) & (along <= end[0]) & (aside == start[1] + offset)
