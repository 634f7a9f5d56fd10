"""The C++ trunk as a differentiable JAX function."""

import ctypes
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from jaxrl.kernels.native import build
from jaxrl.support.errors import UserError, counted

CHANNEL_MULTIPLE = 16
# Images whose gradients one thread adds up in a row: fewer balance better, more add up less.
IMAGES_PER_SHARE = 8


@dataclasses.dataclass(frozen=True)
class Design:
    """All that a trunk's machine code depends on, precision aside."""

    shape: tuple[int, ...]
    """The image's height, width and channels, then each block's channels."""
    units: tuple[int, ...] = ()
    """Residual units in each block; by default two."""
    normalised: bool = False

    @classmethod
    def of(
        cls,
        image: Sequence[int],
        channels: Sequence[int],
        units: Sequence[int],
        normalised: bool,
        patch: int,
    ) -> Self:
        """For an image that is first cut into squares of side `patch`."""
        if units and len(units) != len(channels):
            raise UserError(
                f"The trunk's channels make {counted(len(channels), 'block')}, and its residual "
                f"units are given for {len(units)}. Give a number of units for each block."
            )
        height, width = (math.ceil(side / patch) for side in image[:2])
        return cls((height, width, image[2] * patch**2, *channels), tuple(units), normalised)

    @property
    def block_units(self) -> tuple[int, ...]:
        return self.units or (2,) * len(self.shape[3:])

    @property
    def defines(self) -> list[str]:
        units = ",".join(map(str, self.block_units))
        return [f"-DUNITS={units}", f"-DNORMALISED={int(self.normalised)}"]


class Kernel(NamedTuple):
    forward: str
    backward: str
    tape_bytes: int
    output_shape: tuple[int, int, int]


def load(design: Design, bfloat16: bool) -> Kernel:
    """Builds and registers a trunk."""
    shape = design.shape
    if any(channels % CHANNEL_MULTIPLE for channels in shape[3:]):
        raise build.BuildError(f"channels must be multiples of {CHANNEL_MULTIPLE}")
    library, names = build.register(build.library(shape, bfloat16, more=design.defines), "trunk")
    library.tape_bytes.restype = ctypes.c_int64
    height, width = (math.ceil(side / 2 ** len(shape[3:])) for side in shape[:2])
    return Kernel(names[0], names[1], library.tape_bytes(), (height, width, shape[-1]))


def trunk(
    layers: Sequence[tuple[jax.Array, jax.Array]], images: jax.Array, bfloat16: bool, design: Design
) -> jax.Array:
    """Runs uint8 NHWC `images` through (HWIO kernel, bias) `layers`."""
    chex.assert_rank(images, 4)
    chex.assert_type(images, jnp.uint8)
    kernel = load(design, bfloat16)
    weights = jnp.concatenate([array.ravel() for layer in layers for array in layer])
    return _trunk(kernel, weights, images)


def _call_forward(
    kernel: Kernel, weights: jax.Array, images: jax.Array, tape_bytes: int
) -> Sequence[jax.Array]:
    results = (
        jax.ShapeDtypeStruct((len(images), *kernel.output_shape), jnp.float32),
        jax.ShapeDtypeStruct((len(images), tape_bytes), jnp.uint8),
    )
    return jax.ffi.ffi_call(kernel.forward, results, vmap_method="broadcast_all")(weights, images)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _trunk(kernel: Kernel, weights: jax.Array, images: jax.Array) -> jax.Array:
    return _call_forward(kernel, weights, images, tape_bytes=0)[0]


def _forward(
    kernel: Kernel, weights: jax.Array, images: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    outputs, tapes = _call_forward(kernel, weights, images, kernel.tape_bytes)
    return outputs, (weights, tapes)


def _backward(
    kernel: Kernel, saved: tuple[jax.Array, jax.Array], cotangents: jax.Array
) -> tuple[jax.Array, None]:
    weights, tapes = saved
    shares = math.ceil(len(tapes) / IMAGES_PER_SHARE)
    results = (
        jax.ShapeDtypeStruct(weights.shape, jnp.float32),
        jax.ShapeDtypeStruct((shares, weights.size), jnp.float32),
    )
    call = jax.ffi.ffi_call(kernel.backward, results, vmap_method="broadcast_all")
    return call(weights, tapes, cotangents)[0], None


_trunk.defvjp(_forward, _backward)
