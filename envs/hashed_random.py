"""Many random numbers from one key, for a fraction of what Threefry costs on a CPU."""

import math

import jax
import jax.numpy as jnp


def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """In (0, 1). Each is its own index, hashed once with each half of the key."""
    first, second = jax.random.key_data(key)[-2:]
    index = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    bits = _mix(_mix(index * jnp.uint32(0x9E3779B9) + first) ^ second)
    return ((bits >> 9).astype(jnp.int32) + 0.5) / 2**23


def whole(share: jax.Array, low: jax.Array | int, high: jax.Array | int) -> jax.Array:
    """A uniform number as an integer from `low` to `high`, both included."""
    return jnp.minimum(low + (share * (high - low + 1)).astype(jnp.int32), high)


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
