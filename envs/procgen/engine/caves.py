"""Caves, as masks of open cells: smoothing them, and finding the way through."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine.grid import STEPS, indices_of, neighbours

FAR = np.int16(2**14)
SPREADS_AT_ONCE = 2
# A pruned cave keeps what lies within this many moves of the way to the goal.
REACH = 4


def smoothed(open_: jax.Array) -> jax.Array:
    """A cell is open if most of the nine around it are. Outside is rock."""
    return _around(open_) >= 5


def largest_room(open_: jax.Array) -> jax.Array:
    """Of equals, the one with the lowest cell."""
    rooms = _spread(indices_of(open_.shape).astype(jnp.int16), open_, cost=0)
    sizes = jnp.zeros(open_.size, jnp.int32).at[rooms.ravel()].add(1, mode="drop")
    return rooms == sizes.argmax()


def distances(open_: jax.Array, sources: jax.Array) -> jax.Array:
    """Moves from the nearest source through open cells, or FAR."""
    return _spread(jnp.where(sources, 0, FAR), open_ | sources, cost=1)


def way(open_: jax.Array, start: jax.Array, goal: jax.Array) -> jax.Array:
    """The cells of a shortest path. At each it takes the first of `STEPS` that leads closer."""
    index, moves = indices_of(open_.shape), jnp.array(STEPS @ [1, open_.shape[1]])
    closer = neighbours(distances(open_, index == goal), FAR).argmin(axis=0).ravel()

    def advance(carry: Any) -> Any:
        cell, path = carry
        return cell + moves[closer[cell]], path | (index == cell)

    # The second test ends the walk of a level that has no way.
    def going(carry: Any) -> jax.Array:
        cell, path = carry
        return (cell != goal) & ~path.ravel().at[cell].get(mode="fill", fill_value=True)

    return jax.lax.while_loop(going, advance, (start, index == goal))[1]


def pruned(open_: jax.Array, path: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, REACH, lambda _, kept: open_ & (_around(kept) > 0), path)


def _around(mask: jax.Array) -> jax.Array:
    padded = jnp.pad(mask.astype(jnp.int8), 1)
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


def _spread(values: jax.Array, open_: jax.Array, cost: int) -> jax.Array:
    """Each open cell's least value, where a neighbour's counts with `cost` added."""

    def spread(carry: Any) -> Any:
        before = values = carry[0]
        for _ in range(SPREADS_AT_ONCE):
            offered = neighbours(values, FAR).min(axis=0) + cost
            values = jnp.where(open_, jnp.minimum(values, offered), FAR)
        return values, (values != before).any()

    first = jnp.where(open_, values, FAR).astype(jnp.int16), jnp.bool(True)
    return jax.lax.while_loop(lambda carry: carry[1], spread, first)[0]
