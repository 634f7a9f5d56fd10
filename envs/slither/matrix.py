"""The matrix: food, danger and the agent's own body, with the agent at the centre and facing up."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from envs.slither.senses import View
from envs.slither.snakes import WIDTH, Arena, apart, norm, place_of_least, squared

HALF_RANGE, WALL_BAND = 1000, 500
FULL, BODY, FOOD_MARKER = 255, 127, 204


def draw(arena: Arena, view: View, size: int, radius: float, wall_alarm: jax.Array) -> jax.Array:
    """[row, column, channel] bytes. `wall_alarm` is the distance at which its marker appears."""
    scale = size / (2 * HALF_RANGE)
    centres = np.arange(size, dtype=np.float32) + 0.5 - size / 2
    # In pixels, to the right and ahead.
    pixels = centres[None, :], -centres[:, None]

    def disc(point: jax.Array, reach: jax.Array | float) -> jax.Array:
        return squared((pixels[0] - point[0], pixels[1] - point[1])) <= reach**2

    def on_edge(direction: jax.Array) -> jax.Array:
        return direction * (size / 2 - 2) / jnp.maximum(abs(direction).max(), 1e-6)

    nearest = scale * view.food[:, place_of_least(squared(view.food))]
    seen = abs(nearest).max() < size / 2
    mark, reach = jnp.where(seen, nearest, on_edge(nearest)), jnp.where(seen, 2, 1.5)
    food = _stamp(size, scale * view.food, 0, 0, FULL)
    food = jnp.where(disc(mark, reach), jnp.where(seen, FULL, FOOD_MARKER), food)

    alarm = 1 - (radius - norm(view.centre)) / wall_alarm
    danger = _snakes(arena, view, slice(1, None), size, scale)
    danger = jnp.where(disc(scale * view.centre, scale * (radius - WALL_BAND)), danger, FULL)
    marker = disc(on_edge(-view.centre), 1.5 + 1.5 * alarm) & (alarm > 0)
    danger = jnp.where(marker, FULL * (0.3 + 0.7 * jnp.minimum(alarm, 1)), danger)
    channels = food, danger, _snakes(arena, view, slice(1), size, scale)
    return jnp.stack([channel.astype(jnp.uint8) for channel in channels], axis=-1)


def _snakes(arena: Arena, view: View, which: slice, size: int, scale: float) -> jax.Array:
    """A body's points and those halfway between them are close enough to make a line."""
    trail = scale * jnp.where(arena.in_body, view.trail, 10 * HALF_RANGE)[:, which]
    width = jnp.maximum(1, 2 * scale * arena.body_radius[which])
    widest = max(1, 2 * scale * WIDTH)
    points = jnp.concatenate([trail, (trail[..., 1:] + trail[..., :-1]) / 2], axis=-1)
    bodies = _stamp(size, points, width[:, None] / 2, widest / 2, BODY)
    return jnp.maximum(bodies, _stamp(size, trail[..., 0], 0.6 * width, 0.6 * widest, FULL))


def _stamp(
    size: int, points: jax.Array, reach: jax.Array | float, most: float, value: int
) -> jax.Array:
    """The pixel under each point, and those with centres within `reach`, up to `most`."""
    spots = size / 2 + points[0], size / 2 - points[1], jnp.maximum(reach, 0.5)
    x, y, reach = apart([part.ravel() for part in jnp.broadcast_arrays(*spots)])
    across, down = np.indices([math.floor(2 * most) + 1] * 2, np.float32).reshape(2, -1, 1)
    column, row = jnp.floor(x - reach + 0.5) + across, jnp.floor(y - reach + 0.5) + down
    covered = squared((column + 0.5 - x, row + 0.5 - y)) <= reach**2
    covered |= (column == jnp.floor(x)) & (row == jnp.floor(y))
    covered &= (jnp.minimum(column, row) >= 0) & (jnp.maximum(column, row) < size)
    places = jnp.where(covered, row * size + column, size**2).astype(jnp.int32)
    canvas = jnp.zeros(size**2 + 1, jnp.uint8).at[apart(places)]
    return canvas.set(value, mode="promise_in_bounds", wrap_negative_indices=False)[:-1].reshape(
        size, size
    )
