"""Proportional prioritisation (Schaul et al., 2016)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

FAN_OUT = 32
LEAST_ERROR = 1e-5


def draw(priority: jax.Array, shares: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An index from each of `len(shares)` equal slices of the total priority, and its probability.

    The tree of sums is built afresh each time. That is one pass, and no rounding can build up.
    """
    levels: list[jax.Array] = []
    sums = priority.ravel()
    while not levels or len(sums) > 1:
        levels.append(jnp.pad(sums, (0, -len(sums) % FAN_OUT)).reshape(-1, FAN_OUT))
        sums = jnp.matmul(levels[-1], np.ones(FAN_OUT, np.float32), precision="highest")
    total, places = sums[0], np.arange(FAN_OUT, dtype=np.int32)
    rest, index = (
        (np.arange(len(shares)) + shares) / len(shares) * total,
        jnp.zeros(len(shares), int),
    )
    for level in reversed(levels):
        children = level.at[index].get(mode="promise_in_bounds")
        before = jnp.matmul(children, np.float32(places[:, None] < places), precision="highest")
        # The last that starts in time and has any priority, so rounding never picks one without.
        child = jnp.where((before <= rest[:, None]) & (children > 0), places, 0).max(axis=1)
        rest -= jnp.take_along_axis(before, child[:, None], axis=1)[:, 0]
        index = index * FAN_OUT + child
    return index, priority.ravel()[index] / total


def importance_weights(
    probability: jax.Array, beta: Any, largest: Callable[[jax.Array], jax.Array] = jnp.asarray
) -> jax.Array:
    """`largest` takes the maximum over all devices' parts of the batch."""
    weight = probability**-beta
    return weight / largest(weight.max())


def from_errors(error: jax.Array, alpha: Any) -> jax.Array:
    return (abs(error) + LEAST_ERROR) ** alpha
