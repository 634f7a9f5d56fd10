"""Float32 convolutions and dense layers of any shape, with their gradients, on one C++ product."""

import functools
import math

import jax
import jax.numpy as jnp

from jaxrl.kernels.native import build

WIDEST_VECTOR = 16
type Axes = list[tuple[int, int]]
"""The length and stride of each axis that a table of offsets runs over."""


def load() -> str:
    return build.register(build.library((), False, "product.cc"), "product", ("forward",))[1][0]


def fits(x: jax.Array) -> bool:
    """Offsets are int32, and padding may add to them."""
    return x.size < 2**28


def _product(values: jax.Array, rows: Axes, terms: Axes, matrix: jax.Array) -> jax.Array:
    """[row, column]: the sum over terms of `values.flat[row + term] * matrix[term, column]`."""

    def offsets(axes: Axes) -> jax.Array:
        steps = [jnp.arange(length, dtype=jnp.int32) * stride for length, stride in axes]
        return functools.reduce(lambda outer, inner: (outer[:, None] + inner).ravel(), steps)

    columns, tables = matrix.shape[-1], (offsets(rows), offsets(terms))
    matrix = jnp.pad(matrix.reshape(-1, columns), ((0, 0), (0, -columns % WIDEST_VECTOR)))
    result = jax.ShapeDtypeStruct((len(tables[0]), matrix.shape[1]), jnp.float32)
    call = jax.ffi.ffi_call(load(), result, vmap_method="sequential")
    return call(values, *tables, matrix)[:, :columns]


def _windows(x: jax.Array, side: int, stride: int) -> tuple[Axes, Axes]:
    """Where each window of NHWC `x` starts, and where each of a window's values lies from there."""
    count, height, width, depth = x.shape
    down, across = ((length - side) // stride + 1 for length in (height, width))
    line = width * depth
    starts = [(count, height * line), (down, stride * line), (across, stride * depth)]
    return starts, [(side, line), (side * depth, 1)]


def _padded(x: jax.Array, margins: list[tuple[int, int]]) -> jax.Array:
    """A margin below zero crops."""
    return jax.lax.pad(x, jnp.float32(0), [(*ends, 0) for ends in [(0, 0), *margins, (0, 0)]])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """An NHWC image convolved with a square HWIO kernel."""
    x = _padded(x, [(padding, padding)] * 2)
    starts, taps = _windows(x, len(kernel), stride)
    return _product(x, starts, taps, kernel).reshape(*(length for length, _ in starts), -1)


def _conv_backward(
    stride: int, padding: int, saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    (side, _, inputs, outputs), (count, height, width, _) = kernel.shape, x.shape
    x = _padded(x, [(padding, padding)] * 2)
    starts, taps = _windows(x, side, stride)
    kernel_gradient = _product(x, taps, starts, cotangent).reshape(kernel.shape)

    # One convolution of stride 1 gives the gradient of each stride x stride block of the input.
    skipped, offset = divmod(padding, stride)
    reach, down, across = (math.ceil(n / stride) for n in (side, offset + height, offset + width))
    blocks = jnp.pad(kernel, [(0, reach * stride - side)] * 2 + [(0, 0)] * 2)
    blocks = blocks.reshape(reach, stride, reach, stride, inputs, outputs)[::-1, :, ::-1]
    blocks = blocks.transpose(0, 2, 5, 1, 3, 4).reshape(reach, reach, outputs, -1)
    sides = zip((down, across), cotangent.shape[1:3], strict=True)
    margins = [(reach - 1 - skipped, skipped + wanted - given) for wanted, given in sides]
    spread = conv(_padded(cotangent, margins), blocks, 1, 0)
    spread = spread.reshape(count, down, across, stride, -1).swapaxes(2, 3)
    spread = spread.reshape(count, down * stride, -1, inputs)
    return spread[:, offset : offset + height, offset : offset + width], kernel_gradient


conv.defvjp(lambda x, kernel, *sizes: (conv(x, kernel, *sizes), (x, kernel)), _conv_backward)


@jax.custom_vjp
def matmul(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _product(x, [(len(x), len(kernel))], [(len(kernel), 1)], kernel)


def _matmul_backward(
    saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Transposes whichever is smaller: the kernel, or the cotangent and the result."""
    x, kernel = saved
    if cotangent.size + x.size < kernel.size:
        x_gradient = matmul(kernel, cotangent.T).T
    else:
        x_gradient = matmul(cotangent, kernel.T)
    return x_gradient, _product(x, [(len(kernel), 1)], [(len(x), len(kernel))], cotangent)


matmul.defvjp(lambda x, kernel: (matmul(x, kernel), (x, kernel)), _matmul_backward)
