"""The order in which GNU's `std::sort` leaves equal keys, on which some levels depend.

It partitions around a median of three until no run is longer than 16, and then sorts stably. It
turns to a heap where partitions nest too deeply, which the games' nearly sorted keys never do.
"""

from typing import Any

import jax
import jax.numpy as jnp

from envs.procgen.engine.entities import first_rows

LONGEST_RUN = 16


def argsort(keys: jax.Array, count: jax.Array) -> jax.Array:
    """Sorts the first `count` of the int32 `keys`. The other indices follow."""
    places = jnp.arange(len(keys), dtype=jnp.int32)
    keys = jnp.where(places < count, keys, jnp.iinfo(jnp.int32).max)

    def too_long(run_end: jax.Array) -> jax.Array:
        return run_end - places > LONGEST_RUN

    def split_a_run(carry: Any) -> Any:
        order, run_end = carry
        start = too_long(run_end).argmax().astype(jnp.int32)
        order = _swapped(order, start, _median_of_three(keys[order], start, run_end[start]))
        moves, cut = _partition(keys[order], start, run_end[start])
        return order[moves], jnp.where((start <= places) & (places < cut), cut, run_end)

    first = places, jnp.full_like(places, count)
    order, _ = jax.lax.while_loop(lambda carry: too_long(carry[1]).any(), split_a_run, first)
    return order[jnp.argsort(keys[order], stable=True)]


def _median_of_three(keys: jax.Array, start: jax.Array, end: jax.Array) -> jax.Array:
    low, middle, high = start + 1, (start + end) // 2, end - 1
    a, b, c = keys[low], keys[middle], keys[high]
    rising = jnp.where(b < c, middle, jnp.where(a < c, high, low))
    return jnp.where(a < b, rising, jnp.where(a < c, low, jnp.where(b < c, high, middle)))


def _partition(keys: jax.Array, start: jax.Array, end: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Hoare's, around the run's first key: where each place takes its key from, and the cut.

    The nth key from the left that is not smaller swaps with the nth from the right that is not
    larger, until they cross.
    """
    size, pivot = len(keys), keys[start]
    places = jnp.arange(size, dtype=jnp.int32)
    inside = (start < places) & (places < end)
    left = first_rows(inside & (keys >= pivot), size // 2 + 1)[0]
    right = size - 1 - first_rows((inside & (keys <= pivot))[::-1], size // 2 + 1)[0]
    swaps = left < right
    moves = places.at[jnp.where(swaps, left, size)].set(right, mode="drop")
    moves = moves.at[jnp.where(swaps, right, size)].set(left, mode="drop")
    return moves, jnp.minimum(left[swaps.sum()], jnp.where(swaps, right, end).min())


def _swapped(order: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return order.at[a].set(order[b]).at[b].set(order[a])
