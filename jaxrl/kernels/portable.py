"""Layers in pure JAX, with gradients that XLA's CPU back end runs well.

Inside `lax.scan`, XLA's own convolution gradients run over ten times slower than outside it. Its
max-pool gradient costs more than all the convolutions together, and a matrix product with a
transposed left side misses its fast library.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.kernels import xla

NHWC = xla.NHWC


@jax.custom_vjp
def matmul(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


def _matmul_backward(
    saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Really transposes whichever operand is cheaper to move, then multiplies plainly."""
    x, kernel = saved
    if cotangent.size + kernel.size < x.size:
        kernel_gradient = lax.optimization_barrier(lax.optimization_barrier(cotangent.T) @ x).T
    else:
        kernel_gradient = lax.optimization_barrier(x.T) @ cotangent
    return cotangent @ kernel.T, kernel_gradient


matmul.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _matmul_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """An NHWC image convolved with an HWIO kernel, of any size, stride and padding."""
    return xla.conv(x, kernel, stride, padding)


def _conv_forward(
    x: jax.Array, kernel: jax.Array, stride: int, padding: int
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return xla.conv(x, kernel, stride, padding), (x, kernel)


def _conv_backward(
    stride: int, padding: int, saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Both gradients as plain NHWC convolutions; barriers stop XLA folding the transposes in."""
    x, kernel = saved
    taps = kernel.shape[:2]
    # Rows and columns at the far edge that no window of the forward pass reached.
    unused = [(side + 2 * padding - k) % stride for side, k in zip(x.shape[1:3], taps, strict=True)]

    mirrored = lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    full = [(k - 1 - padding, k - 1 - padding + n) for k, n in zip(taps, unused, strict=True)]
    x_gradient = lax.conv_general_dilated(
        cotangent, mirrored, (1, 1), full, lhs_dilation=(stride, stride), dimension_numbers=NHWC
    )

    # With batch and channels swapped, the cotangent is a kernel that slides over the input.
    image, window = lax.optimization_barrier((x.swapaxes(0, 3), cotangent.transpose(1, 2, 0, 3)))
    trimmed = [(padding, padding - n) for n in unused]
    swapped = lax.conv_general_dilated(
        image, window, (1, 1), trimmed, rhs_dilation=(stride, stride), dimension_numbers=NHWC
    )
    return x_gradient, lax.optimization_barrier(swapped).transpose(1, 2, 0, 3)


conv.defvjp(_conv_forward, _conv_backward)


def max_pool(x: jax.Array) -> jax.Array:
    """The 3 x 3 max-pool of stride 2, padded by 1. The first of equal values wins."""
    return _pool_axis(_pool_axis(x, 2, x.shape[2]), 1, x.shape[1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _pool_axis(x: jax.Array, axis: int, size: int) -> jax.Array:
    return _pool_forward(x, axis, size)[0]


def _pool_forward(x: jax.Array, axis: int, size: int) -> tuple[jax.Array, jax.Array]:
    before, centre, after = xla.taps_along(x, axis)
    best = jnp.maximum(jnp.maximum(before, centre), after)
    winner = jnp.where(before == best, 0, jnp.where(centre == best, 1, 2)).astype(jnp.int8)
    return best, winner


def _pool_backward(
    axis: int, size: int, winner: jax.Array, cotangent: jax.Array
) -> tuple[jax.Array]:
    before, centre, after = (jnp.where(winner == tap, cotangent, 0) for tap in range(3))
    interleaved = jnp.stack([centre, after + xla.pad(before, axis, -1, 1, 0)], axis + 1)
    return (lax.slice_in_dim(lax.collapse(interleaved, axis, axis + 2), 0, size, 1, axis),)


_pool_axis.defvjp(_pool_forward, _pool_backward)
