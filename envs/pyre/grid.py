"""The 24 x 24 grid. A set of cells may be kept as `rows`: an integer a row, a bit a column."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.backend.platforms import cpu_barrier

SIDE = 24
FLOOR, WALL, OPEN_DOOR, CLOSED_DOOR, EXIT, OBSTACLE = range(6)
NO_PATH = 9999
# North, south, west and east, as (x, y).
DIRECTIONS = np.array([(0, -1), (0, 1), (-1, 0), (1, 0)], np.int32)
_COLUMNS = np.arange(SIDE, dtype=np.int32)
Y, X = _COLUMNS[:, None], _COLUMNS[None, :]


def is_solid(cell: Any) -> Any:
    return (cell == WALL) | (cell == OBSTACLE)


def is_door(cell: Any) -> Any:
    return (cell == OPEN_DOOR) | (cell == CLOSED_DOOR)


def is_walkable(cell: Any) -> Any:
    return ~is_solid(cell) & (cell != CLOSED_DOOR)


def steps_from(point: Any) -> Any:
    """Each cell's Manhattan distance."""
    return abs(X - point[0]) + abs(Y - point[1])


def at(grid: jax.Array, points: Any, outside: Any = 0) -> jax.Array:
    """The values at (x, y) points."""
    inside = ((points >= 0) & (points < SIDE)).all(axis=-1)
    index = jnp.where(inside, points[..., 1] * SIDE + points[..., 0], 0)
    values = grid.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jnp.where(inside, values, outside)


def neighbours(grid: jax.Array) -> list[jax.Array]:
    """For each direction, what every cell has beside it; 0 beyond the edge."""
    # Kept apart, or XLA tests for the edge in each of the four and vectorises none.
    padded = cpu_barrier(jnp.pad(grid, 1))
    return [padded[1 + dy : 1 + dy + SIDE, 1 + dx : 1 + dx + SIDE] for dx, dy in DIRECTIONS]


def pack(cells: Any) -> Any:
    return (cells.astype(np.int32) << X).sum(axis=-1, dtype=np.int32)


def unpack(rows: Any) -> Any:
    return (rows[..., None] >> X) & 1 > 0


def rows_of(points: jax.Array) -> jax.Array:
    """Each point as a set of one cell."""
    return jnp.where(points[..., 1:] == _COLUMNS, 1 << points[..., :1], 0)


def holds(rows: jax.Array, points: jax.Array) -> jax.Array:
    return (points >= 0).all(axis=-1) & ((rows[points[..., 1]] >> points[..., 0]) & 1 > 0)


def size(rows: jax.Array) -> jax.Array:
    return jax.lax.population_count(rows).sum()


def spread(rows: jax.Array) -> jax.Array:
    """The cells and all those beside them."""
    padded = jnp.pad(rows, 1)
    return rows | rows << 1 | rows >> 1 | padded[2:] | padded[:-2]


def walking_distances(targets: jax.Array, passable: jax.Array, points: jax.Array) -> jax.Array:
    """From each point to the nearest target, by a search outward that stops once all are found.

    A point need not itself be passable.
    """

    def widen(carry: Any) -> Any:
        steps, reached, distances, _ = carry
        touched = spread(reached)
        distances = jnp.where(holds(touched, points), jnp.minimum(distances, steps), distances)
        wider = touched & passable
        return steps + 1, wider, distances, (wider != reached).any() & (distances == NO_PATH).any()

    start = 1, targets & passable, jnp.where(holds(targets, points), 0, NO_PATH), True
    return jax.lax.while_loop(lambda carry: carry[3], widen, start)[2]
