"""Cutting a rollout into shuffled minibatches, and those into micro-batches that fit the cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.backend.hashed_random import mix
from jaxrl.backend.layout import psum, shards
from jaxrl.backend.platforms import by_platform
from jaxrl.networks.base import Network
from jaxrl.networks.kernel_choice import needs_of
from jaxrl.networks.policy import PolicyState, has_own_module
from jaxrl.parts.batch import Batch
from jaxrl.support.errors import UserError


def check_minibatches(
    agent: Any, count: int, size: int | None = None, sequence_length: int | None = None
) -> None:
    """Refuses what `fit` could not cut the agent's rollouts into."""
    steps = agent.num_envs * agent.num_steps
    if size is None and steps % count:
        nearest = next(n for n in range(min(count, steps, 10**6), 0, -1) if steps % n == 0)
        name = (
            "num_minibatches" if hasattr(agent, "num_minibatches") else "The number of minibatches"
        )
        raise UserError(
            f"{name} is {count}, which does not divide a rollout of {steps:,} steps "
            f"(num_envs {agent.num_envs} x num_steps {agent.num_steps}). Try {nearest}."
        )
    if not (sequence_length and agent.recurrent):
        return
    if agent.num_steps % sequence_length:
        raise UserError(
            f"sequence_length {sequence_length} does not divide num_steps {agent.num_steps}."
        )
    if (size := min(size or steps // count, steps)) % sequence_length:
        raise UserError(
            f"A minibatch of {size:,} steps is no whole number of sequences of {sequence_length}. "
            "Change sequence_length, or the size of the minibatch."
        )


def flatten_batch(tree: Any) -> Any:
    """Joins the first two axes, such as time and environment."""
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


def as_rows(data: Batch, minibatch: int, length: int | None) -> Batch:
    """A row is a step or, given a memory, a sequence: by default the longest that fits."""
    if data.memory is None:
        return flatten_batch(data)
    length = length or math.gcd(len(data.weight), minibatch)
    if len(data.weight) % length:
        raise UserError(f"sequence_length {length} does not divide num_steps {len(data.weight)}.")
    cut = jax.tree.map(lambda x: x.reshape(-1, length, *x.shape[1:]).swapaxes(1, 2), data)
    sequences = flatten_batch(cut)
    return sequences._replace(memory=sequences.memory[:, 0])


def take_rows(tree: Any, indices: jax.Array) -> Any:
    return jax.tree.map(lambda x: x.at[indices].get(mode="promise_in_bounds"), tree)


def by_count(key: jax.Array, rows: int, epochs: int, count: int) -> tuple[jax.Array, Any]:
    """[epoch, minibatch, row] indices, and `count`. An index past the last row is padding."""
    return shuffled_indices(key, math.ceil(rows / count) * count, epochs, count), count


def by_size(
    key: jax.Array, valid: jax.Array, epochs: int, size: int
) -> tuple[jax.Array, jax.Array]:
    """As `by_count`, with `size` real steps over all devices, in as many as that takes."""
    rows, steps_in_a_row = len(valid), math.prod(valid.shape[1:])
    share = min(math.ceil(size / steps_in_a_row / shards()), rows)
    shuffled = shuffled_indices(key, rows, epochs, 1)[:, 0]
    order = real_first(shuffled, valid.reshape(rows, -1)[:, 0], share)
    # Every device takes as many steps as the one with the most real samples.
    filled = (order[0, :, 0] < rows).astype(jnp.int32)
    return order, (psum(filled) > 0).sum()


def shuffled_indices(key: jax.Array, size: int, epochs: int, minibatches: int) -> jax.Array:
    """[epoch, minibatch, sample] indices; each epoch holds every sample once."""

    def by_sorting(key: jax.Array) -> jax.Array:
        rows = jnp.broadcast_to(jnp.arange(size, dtype=jnp.int32), (epochs, size))
        return jax.random.permutation(key, rows, axis=1, independent=True)

    order = by_platform(key, cpu=lambda key: _by_swaps(key, size, epochs), accelerator=by_sorting)
    return order.reshape(epochs, minibatches, -1)


def _by_swaps(key: jax.Array, size: int, epochs: int) -> jax.Array:
    """The swap-or-not shuffle of Hoang, Morris and Rogaway (2012).

    Each round pairs all positions off at random and swaps each pair on a coin toss. On a CPU, a
    sort would take a sixth of a small network's update.
    """

    def swap_or_not(index: jax.Array, bits: jax.Array) -> tuple[jax.Array, None]:
        pivot = bits[0] % size
        partner = jnp.where(index <= pivot, pivot - index, pivot + size - index)
        heads = mix(jnp.maximum(index, partner) ^ bits[1]) >= jnp.uint32(2**31)
        return jnp.where(heads, partner, index), None

    rounds = jax.random.bits(key, (2 * size.bit_length() + 16, 2, epochs, 1), jnp.uint32)
    start = jnp.broadcast_to(jnp.arange(size, dtype=jnp.uint32), (epochs, size))
    return jax.lax.scan(swap_or_not, start, rounds)[0].astype(jnp.int32)


def real_first(order: jax.Array, valid: jax.Array, size: int) -> jax.Array:
    """Cuts each row of `order` into minibatches of `size` valid samples, and then of padding."""
    total, real = len(valid), valid[order] > 0
    room = math.ceil(total / size) * size
    places = jnp.where(real, real.cumsum(axis=1) - 1, room)
    empty = jnp.full((len(order), room), total)
    packed = empty.at[jnp.arange(len(order))[:, None], places].set(order, mode="drop")
    return packed.reshape(len(order), -1, size)


def micro_batch_rows(network: Network, policy: PolicyState, steps_in_a_row: int) -> int | None:
    """The rows to take at once. BatchNorm's statistics need the whole minibatch."""
    kernels = network.kernels
    steps = kernels.micro_batch if network.spec.images else kernels.vector_batch
    if kernels.path == "native" and not has_own_module(network) and needs_of(network).trunk_shapes:
        steps = kernels.trunk_batch
    if steps is None or policy.collections:
        return None
    return max(1, steps // steps_in_a_row)


def in_micro_batches(function: Callable[[Any], Any], batch: Any, most: int | None) -> Any:
    """`function` gives a pair for slices of at most `most` rows: what to add up, and what to join.

    The last slice is padded with rows of zeros, which must add nothing: give each row a weight.
    """
    size = len(jax.tree.leaves(batch)[0])
    if most is None or size <= most:
        return function(batch)
    count = math.ceil(size / most)
    each = math.ceil(size / count)

    def split(rows: jax.Array) -> jax.Array:
        padded = jnp.pad(rows, [(0, count * each - size)] + [(0, 0)] * (rows.ndim - 1))
        return padded.reshape(count, each, *rows.shape[1:])

    def add(total: Any, rows: Any) -> tuple[Any, Any]:
        sums, by_row = function(rows)
        return jax.tree.map(jnp.add, total, sums), by_row

    function = jax.jit(function)  # So that it is traced once, not once more for its shapes.
    slices = jax.tree.map(split, batch)
    shapes = jax.eval_shape(function, jax.tree.map(lambda rows: rows[0], slices))[0]
    sums, by_row = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), slices)
    return sums, jax.tree.map(lambda x: x.ravel()[: size * x.shape[1] // each], by_row)
