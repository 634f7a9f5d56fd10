"""Many random numbers from one key, for a fraction of what Threefry costs on a CPU."""

import math

import jax
import jax.extend
import jax.numpy as jnp


def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """In (0, 1). Each is its own index, hashed once with each half of the key."""
    bits = _hashes(jax.random.key_data(key)[-2:], shape)
    return ((bits >> 9).astype(jnp.int32) + 0.5) / 2**23


def whole(share: jax.Array, low: jax.Array | int, high: jax.Array | int) -> jax.Array:
    """A uniform number as an integer from `low` to `high`, both included."""
    return jnp.minimum(low + (share * (high - low + 1)).astype(jnp.int32), high)


def hashing_key(key: jax.Array) -> jax.Array:
    """A key with which `jax.random` hashes in the same way, for code that is not ours."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[-2:], impl=_HASHING)


def _hashes(words: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    index = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return mix(mix(index * jnp.uint32(0x9E3779B9) + words[0]) ^ words[1])


def _split(words: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """With the halves swapped, so that no new key is made of the old one's own draws."""
    return _hashes(~words[::-1], (*shape, 2))


def _bits(words: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    if width <= 32:
        return _hashes(words, shape).astype(f"uint{width}")
    return jax.lax.bitcast_convert_type(_hashes(words, (*shape, 2)), jnp.uint64)


def mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


_HASHING = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed))[-2:],
    split=_split,
    random_bits=_bits,
    fold_in=lambda words, data: _split(words ^ mix(data + jnp.uint32(1)), ()),
    name="hashed",
    tag="hash",
)
