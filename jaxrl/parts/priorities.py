"""Proportional prioritisation (Schaul et al., 2016)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.backend.layout import pmax
from jaxrl.backend.platforms import cpu_barrier

FAN_OUT = 32
PLACES = np.arange(FAN_OUT, dtype=np.int32)
LEAST_ERROR = 1e-5


def block_sums(priority: Any) -> jax.Array:
    """The sum of each `FAN_OUT` slots along the last axis."""
    return _sums(_in_blocks(priority))


def resum(sums: jax.Array, priority: jax.Array, rings: Any, slots: jax.Array) -> jax.Array:
    """Adds the blocks that hold these slots afresh, which lets no rounding build up."""
    blocks = slots // FAN_OUT
    fresh = _sums(_read_blocks(priority, rings, blocks))
    return sums.at[rings, blocks].set(fresh, mode="promise_in_bounds")


def draw(
    priority: jax.Array, shares: jax.Array, sums: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """An index from each of `len(shares)` equal slices of the total priority, and its probability.

    Given the `block_sums` of [ring, slot] priorities, it reads only the blocks that it draws from.
    """
    priority = jnp.atleast_2d(priority)
    sums = block_sums(priority) if sums is None else sums
    levels, above = [], sums.ravel()
    while len(above) > 1:
        levels.append(_in_blocks(above))
        above = _sums(levels[-1])
    total, index = above[0], jnp.zeros(len(shares), int)
    rest: Any = (np.arange(len(shares)) + shares) / len(shares) * total
    for level in reversed(levels):
        child, rest = _descend(level.at[index].get(mode="promise_in_bounds"), rest)
        index = index * FAN_OUT + child
    ring, block = jnp.divmod(index, sums.shape[1])
    # Read once. XLA might put a second read after the new priorities' write, and so copy them all.
    slots = cpu_barrier(_read_blocks(priority, ring, block))
    child = _descend(slots, rest)[0]
    drawn = jnp.take_along_axis(slots, child[:, None], axis=1)[:, 0]
    return ring * priority.shape[1] + block * FAN_OUT + child, drawn / total


def _descend(children: jax.Array, rest: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each row, the child in which `rest` falls, and how far into it."""
    before = jnp.matmul(children, np.float32(PLACES[:, None] < PLACES), precision="highest")
    # The last that starts in time and has any priority, so rounding never picks one without.
    child = jnp.where((before <= rest[:, None]) & (children > 0), PLACES, 0).max(axis=1)
    return child, rest - jnp.take_along_axis(before, child[:, None], axis=1)[:, 0]


def _in_blocks(values: Any) -> jax.Array:
    *rings, slots = values.shape
    padded = jnp.pad(values, [(0, 0)] * len(rings) + [(0, -slots % FAN_OUT)])
    return padded.reshape(*rings, -1, FAN_OUT)


def _read_blocks(priority: jax.Array, rings: Any, blocks: jax.Array) -> jax.Array:
    slots = blocks[..., None] * FAN_OUT + PLACES
    return priority.at[rings[..., None], slots].get(mode="fill", fill_value=0)


def _sums(blocks: jax.Array) -> jax.Array:
    return jnp.matmul(blocks, np.ones(FAN_OUT, np.float32), precision="highest")


def importance_weights(probability: jax.Array, beta: Any) -> jax.Array:
    weight = probability**-beta
    return weight / pmax(weight.max())


def from_errors(error: jax.Array, alpha: Any) -> jax.Array:
    return (abs(error) + LEAST_ERROR) ** alpha
