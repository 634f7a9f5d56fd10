"""Shuffling a rollout, and taking a minibatch's gradient in pieces that fit the cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def shuffled_indices(key: jax.Array, size: int, epochs: int, minibatches: int) -> jax.Array:
    """[epoch, minibatch, sample] indices; each epoch holds every sample once.

    The swap-or-not shuffle of Hoang, Morris and Rogaway (2012): each round pairs all positions off
    at random and swaps each pair on a coin toss. `jax.random.permutation` sorts, which on a CPU
    takes a sixth of a small network's update.
    """

    def swap_or_not(index: jax.Array, bits: jax.Array) -> tuple[jax.Array, None]:
        pivot = bits[0] % size
        partner = jnp.where(index <= pivot, pivot - index, pivot + size - index)
        heads = _scramble(jnp.maximum(index, partner) ^ bits[1]) >= jnp.uint32(2**31)
        return jnp.where(heads, partner, index), None

    rounds = jax.random.bits(key, (2 * size.bit_length() + 16, 2, epochs, 1), jnp.uint32)
    start = jnp.broadcast_to(jnp.arange(size, dtype=jnp.uint32), (epochs, size))
    order, _ = jax.lax.scan(swap_or_not, start, rounds)
    return order.astype(jnp.int32).reshape(epochs, minibatches, -1)


def real_first(order: jax.Array, valid: jax.Array, size: int) -> jax.Array:
    """Cuts each row of `order` into minibatches of `size` valid samples, and then of padding."""
    total, real = len(valid), valid[order] > 0
    room = math.ceil(total / size) * size
    places = jnp.where(real, real.cumsum(axis=1) - 1, room)
    empty = jnp.full((len(order), room), total)
    packed = empty.at[jnp.arange(len(order))[:, None], places].set(order, mode="drop")
    return packed.reshape(len(order), -1, size)


def _scramble(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser, as far as it affects the top bit."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    return (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)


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
