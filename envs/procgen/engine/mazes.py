"""Mazes, as masks of open cells. Rooms lie at even coordinates, and passages between them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine.chance import dealt, nth, one_of
from envs.procgen.engine.grid import STEPS, indices_of, neighbours
from envs.procgen.engine.random_numbers import Draws


class Maze(NamedTuple):
    open: jax.Array
    in_order: jax.Array
    """The flat index of each cell as it was opened, with -1 for gaps between them."""


def most_draws(side: int) -> int:
    return 2 * (rooms := (side + 1) // 2) * (rooms - 1)


def carve(draws: Draws, size: Any, side: int) -> Maze:
    """Kruskal's maze of `size` cells, in the corner of a square of `side`.

    Walls come up in a random order, and each that parts two regions is removed.
    """
    rooms, most_rooms, turns = (size + 1) // 2, (side + 1) // 2, jnp.arange(most_draws(side))
    count = 2 * rooms * (rooms - 1)
    upward, number = jnp.divmod(dealt(draws, count, count, len(turns)), count // 2)
    x, y = jnp.divmod(number, rooms - (upward := upward > 0))
    first = jnp.where(turns < count, y * most_rooms + x, 0)
    second = jnp.where(turns < count, first + jnp.where(upward, most_rooms, 1), 0)

    def join(regions: jax.Array, pair: jax.Array) -> tuple[jax.Array, jax.Array]:
        one, other = regions.at[pair].get(mode="promise_in_bounds")
        return jnp.where(regions == one, other, regions), one != other

    regions = jnp.arange(most_rooms**2, dtype=jnp.int16)
    removed = jax.lax.scan(join, regions, jnp.stack([first, second], axis=1))[1]
    # A removal opens a room, the wall and the other room.
    cells = (2 * (y * side + x))[:, None] + jnp.where(upward, side, 1)[:, None] * np.arange(3)
    cells, times = jnp.where(removed[:, None], cells, side**2).ravel(), jnp.arange(3 * len(turns))
    opened_at = jnp.full(side**2 + 1, len(times)).at[cells].min(times)
    is_first = (opened_at[cells] == times) & (cells < side**2)
    return Maze((opened_at[:-1] < len(times)).reshape(side, side), jnp.where(is_first, cells, -1))


def exits(open_: jax.Array) -> jax.Array:
    return neighbours(open_, False).sum(axis=0, dtype=jnp.int8)


def without_dead_ends(draws: Draws, side: int) -> jax.Array:
    """In the order of their indices, each dead end has one of its walls removed."""
    index = indices_of((side, side))

    def next_dead_end(open_: jax.Array, after: Any) -> jax.Array:
        ends = open_ & (exits(open_) == 1) & neighbours(~open_, False).any(axis=0)
        return jnp.where(ends & (index > after), index, index.size).min()

    def break_through(carry: Any) -> Any:
        open_, cell = carry
        walls = neighbours(~open_, False).reshape(len(STEPS), -1)[:, cell]
        open_ |= index == cell + jnp.array(STEPS @ [1, side])[one_of(draws, walls)]
        return open_, next_dead_end(open_, cell)

    tree = carve(draws, side, side).open
    first = tree, next_dead_end(tree, -1)
    return draws.while_loop(lambda carry: carry[1] < index.size, break_through, first)[0]


def any_cell_but_the_first(draws: Draws, maze: Maze) -> jax.Array:
    def draw(_: jax.Array) -> jax.Array:
        return maze.in_order[nth(maze.in_order >= 0, draws.below(maze.open.sum()))]

    return draws.while_loop(lambda cell: cell == 0, draw, jnp.int32(0))
