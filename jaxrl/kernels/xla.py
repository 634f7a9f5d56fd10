"""Layers in plain JAX for GPUs and TPUs, written to move as few bytes as they can."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl.backend.platforms import by_platform

NHWC = ("NHWC", "HWIO", "NHWC")


def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """An NHWC image convolved with an HWIO kernel."""
    # Accelerators round float32 operands to fewer bits unless they are told not to.
    precision = lax.Precision.HIGHEST if x.dtype == jnp.float32 else lax.Precision.DEFAULT
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=NHWC, precision=precision
    )


def add_bias(x: jax.Array, bias: jax.Array) -> jax.Array:
    """In the type of `x`, so that cuDNN does it within the convolution before."""
    return _add_rounded(x, bias.astype(x.dtype), bias)


@jax.custom_jvp
def _add_rounded(x: jax.Array, rounded: jax.Array, bias: jax.Array) -> jax.Array:
    return x + rounded


@_add_rounded.defjvp
def _add_rounded_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The bias's gradient is a sum of millions of terms, which needs float32."""
    of_x, _, of_bias = tangents
    return _add_rounded(*primals), (of_x.astype(jnp.float32) + of_bias).astype(of_x.dtype)


@jax.custom_jvp
def relu(x: jax.Array, mask: jax.Array | None = None) -> jax.Array:
    """Its gradient reads `mask`, or else the result, so `x` need not even be written."""
    return jnp.maximum(x, 0)


@relu.defjvp
def _relu_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    result, mask = relu(*primals), primals[1]
    # XLA would turn `result > 0` back into `x > 0`.
    return result, jnp.where(result != 0 if mask is None else mask, tangents[0], 0)


@jax.custom_jvp
def positive(x: jax.Array) -> jax.Array:
    """`x > 0`, which a gradient keeps as one bit for each number."""
    return x > 0


@positive.defjvp
def _positive_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, Any]:
    # With AVX-512, LLVM crashes on packing the signs of bfloat16 numbers.
    mask = by_platform(primals[0] > 0, cpu=lambda mask: mask, accelerator=through_bits)
    return mask, np.zeros(mask.shape, jax.dtypes.float0)


def through_bits(mask: jax.Array) -> jax.Array:
    """The same mask, by way of a word for every 16 channels."""
    if mask.shape[-1] % 16:
        return mask
    bits = 1 << jnp.arange(16, dtype=jnp.uint16)
    words = jnp.where(mask.reshape(*mask.shape[:-1], -1, 16), bits, 0).sum(-1, jnp.uint16)
    return (lax.optimization_barrier(words)[..., None] & bits != 0).reshape(mask.shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def max_pool(x: jax.Array, bias: jax.Array, signs: bool) -> tuple[jax.Array, Any]:
    """The 3 x 3 max-pool of stride 2, padded by 1, plus `bias`; and with `signs`, where above 0."""
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    best = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    pooled = add_bias(best, bias)
    return pooled, pooled > 0 if signs else None


@max_pool.defjvp
def _max_pool_jvp(signs: bool, primals: Any, tangents: Any) -> Any:
    """A byte keeps each sign and winner, which is the first of equal values.

    XLA's own gradient searches the whole input again, and scatters.
    """
    (x, bias), (of_x, of_bias) = primals, tangents
    (best, *others), winner = _taps(x, -jnp.inf), jnp.uint8(0)
    for index, tap in enumerate(others, 1):
        best, winner = jnp.maximum(best, tap), jnp.where(tap > best, jnp.uint8(index), winner)
    kept = lax.optimization_barrier(2 * winner + (signs and add_bias(best, bias) > 0))
    won = (jnp.where(kept >> 1 == index, tap, 0) for index, tap in enumerate(_taps(of_x, 0)))
    pooled, tangent = jax.jvp(add_bias, (best, bias), (functools.reduce(jnp.add, won), of_bias))
    if not signs:
        return (pooled, None), (tangent, None)
    return (pooled, kept & 1 == 1), (tangent, np.zeros(kept.shape, jax.dtypes.float0))


def taps_along(x: jax.Array, axis: int, outside: float = -jnp.inf) -> list[jax.Array]:
    """The values before, at and after each window's centre."""
    x = pad(x, axis, 0, x.shape[axis] % 2, outside)
    centre, after = (lax.slice_in_dim(x, start, None, 2, axis) for start in (0, 1))
    return [pad(after, axis, 1, -1, outside), centre, after]


def pad(x: jax.Array, axis: int, before: int, after: int, value: Any) -> jax.Array:
    widths = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.asarray(value, x.dtype), widths) if before or after else x


def _taps(x: jax.Array, outside: float) -> list[jax.Array]:
    """For each of the nine places in a window, what all the windows hold there."""
    return [tap for row in taps_along(x, 1, outside) for tap in taps_along(row, 2, outside)]
