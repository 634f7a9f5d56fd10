"""Layers in plain JAX for GPUs and TPUs, written to move as few bytes as they can."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

NHWC = ("NHWC", "HWIO", "NHWC")


def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """An NHWC image convolved with an HWIO kernel."""
    # Accelerators round float32 operands to fewer bits unless they are told not to.
    precision = lax.Precision.HIGHEST if x.dtype == jnp.float32 else lax.Precision.DEFAULT
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=NHWC, precision=precision
    )


@jax.custom_jvp
def add_bias(x: jax.Array, bias: jax.Array) -> jax.Array:
    """In the type of `x`, so that cuDNN does it within the convolution before."""
    return x + bias.astype(x.dtype)


@add_bias.defjvp
def _add_bias_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The bias's gradient is a sum of millions of terms, which needs float32."""
    of_x, of_bias = tangents
    return add_bias(*primals), (of_x.astype(jnp.float32) + of_bias).astype(of_x.dtype)


@jax.custom_jvp
def relu(x: jax.Array) -> jax.Array:
    """Its gradient reads its result, so its input need not be stored, or even written."""
    return jnp.maximum(x, 0)


# XLA would turn `result > 0` back into `x > 0`.
relu.defjvps(lambda tangent, result, x: jnp.where(result != 0, tangent, 0))


@jax.custom_jvp
def masked_relu(x: jax.Array) -> jax.Array:
    """For a relu that takes a pass of its own: that also writes a bit for each number."""
    return jnp.maximum(x, 0)


@masked_relu.defjvp
def _masked_relu_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (x,), (tangent,) = primals, tangents
    if x.shape[-1] % 16:
        return jax.jvp(relu, primals, tangents)
    bits = jnp.uint16(1) << jnp.arange(16, dtype=jnp.uint16)
    positive = (x > 0).reshape(*x.shape[:-1], -1, 16)
    mask = lax.optimization_barrier(jnp.where(positive, bits, 0).sum(-1, jnp.uint16))
    return masked_relu(x), jnp.where((mask[..., None] & bits != 0).reshape(x.shape), tangent, 0)


@jax.custom_jvp
def max_pool(x: jax.Array) -> jax.Array:
    """The 3 x 3 max-pool of stride 2, padded by 1 on both sides. The first of equal values wins."""
    return functools.reduce(jnp.maximum, _taps(x, -jnp.inf))


@max_pool.defjvp
def _max_pool_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Keeps a byte for each winner. XLA's own gradient searches the input again, and scatters."""
    (best, *others), winner = _taps(*primals, -jnp.inf), jnp.int8(0)
    for index, tap in enumerate(others, 1):
        best, winner = jnp.maximum(best, tap), jnp.where(tap > best, jnp.int8(index), winner)
    winner = lax.optimization_barrier(winner)
    won = (jnp.where(winner == index, tap, 0) for index, tap in enumerate(_taps(*tangents, 0)))
    return best, functools.reduce(jnp.add, won)


def _taps(x: jax.Array, outside: float) -> list[jax.Array]:
    """For each of the nine places in a window, what all the windows hold there."""
    taps = []
    for down, across in itertools.product((1, 0, -1), repeat=2):
        shifts = (0, 0, 0), (down, -down, 0), (across, -across, 0), (0, 0, 0)
        shifted = lax.pad(x, jnp.array(outside, x.dtype), shifts)
        taps.append(lax.slice(shifted, (0, 0, 0, 0), x.shape, (1, 2, 2, 1)))
    return taps
