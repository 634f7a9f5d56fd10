"""Shuffling a rollout, and taking a minibatch's gradient in pieces that fit the cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def shuffled_indices(key: jax.Array, size: int, epochs: int, minibatches: int) -> jax.Array:
    """[epoch, minibatch, sample] indices; each epoch holds every sample once."""
    order = jax.vmap(lambda key: jax.random.permutation(key, size))(jax.random.split(key, epochs))
    return order.reshape(epochs, minibatches, -1)


def sum_in_pieces(function: Callable[[Any], Any], batch: Any, piece: int | None) -> Any:
    """Sums `function` over slices of `batch` of at most `piece` rows.

    The last slice is padded with rows of zeros, which must add nothing: give each row a weight.
    """
    size = len(jax.tree.leaves(batch)[0])
    if piece is None or size <= piece:
        return function(batch)
    count = math.ceil(size / piece)
    piece = math.ceil(size / count)

    def split(rows: jax.Array) -> jax.Array:
        padded = jnp.pad(rows, [(0, count * piece - size)] + [(0, 0)] * (rows.ndim - 1))
        return padded.reshape(count, piece, *rows.shape[1:])

    def add(total: Any, rows: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(rows)), None

    function = jax.jit(function)  # So that it is traced once, not once more for its shapes.
    pieces = jax.tree.map(split, batch)
    shapes = jax.eval_shape(function, jax.tree.map(lambda rows: rows[0], pieces))
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), pieces)[0]
