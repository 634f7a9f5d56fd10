"""The C++ first layers, which skip zero inputs, as JAX functions. Only weights get a gradient."""

import functools
import math

import jax
import jax.numpy as jnp

from jaxrl.kernels.native import build

IMAGES_PER_SHARE = 16


def load(shape: tuple[int, ...], layer: str = "conv") -> tuple[str, ...]:
    """Builds and registers it for a kernel's side, stride, and input and output channels."""
    return build.register(build.library(shape, False, "sparse.cc"), layer)[1]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv(images: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Unpadded, of NHWC images with a square HWIO kernel."""
    side, _, inputs, outputs = kernel.shape
    sides = ((length - side) // stride + 1 for length in images.shape[1:3])
    result = jax.ShapeDtypeStruct((len(images), *sides, outputs), jnp.float32)
    name = load((side, stride, inputs, outputs))[0]
    return jax.ffi.ffi_call(name, result, vmap_method="sequential")(images, kernel)


def _backward(
    stride: int, saved: tuple[jax.Array, jax.Array], cotangents: jax.Array
) -> tuple[None, jax.Array]:
    images, kernel = saved
    shares = math.ceil(len(images) / IMAGES_PER_SHARE)
    result = jax.ShapeDtypeStruct((shares, kernel.size), jnp.float32)
    name = load((len(kernel), stride, *kernel.shape[2:]))[1]
    partials = jax.ffi.ffi_call(name, result, vmap_method="sequential")(images, cotangents)
    return None, partials.sum(axis=0).reshape(kernel.shape)


conv.defvjp(
    lambda images, kernel, stride: (conv(images, kernel, stride), (images, kernel)), _backward
)


@jax.custom_vjp
def matmul(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    """`inputs` are float32 or bool."""
    name = load((1, 1, *kernel.shape), "dense")[0]
    result = jax.ShapeDtypeStruct((len(inputs), kernel.shape[1]), jnp.float32)
    return jax.ffi.ffi_call(name, result, vmap_method="broadcast_all")(inputs, kernel)


def _matmul_backward(inputs: jax.Array, cotangents: jax.Array) -> tuple[None, jax.Array]:
    result = jax.ShapeDtypeStruct((inputs.shape[1], cotangents.shape[1]), jnp.float32)
    name = load((1, 1, *result.shape), "dense")[1]
    return None, jax.ffi.ffi_call(name, result, vmap_method="broadcast_all")(inputs, cotangents)


matmul.defvjp(lambda inputs, kernel: (matmul(inputs, kernel), inputs), _matmul_backward)
