"""The convolutional trunk of IMPALA (Espeholt et al., 2018)."""

from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.kernels import xla
from jaxrl.kernels.cuda import trunk as cuda
from jaxrl.kernels.native import trunk as native
from jaxrl.kernels.paths import Kernels, choose
from jaxrl.networks.layers import Scheme, Weights
from jaxrl.networks.own_modules import as_fractions, current_call, kernel_needs
from jaxrl.support.errors import UserError

CONTRAST_GAIN, COLOUR_GAIN = 4.0, 0.4
type Layers = list[tuple[jax.Array, jax.Array]]


class ImpalaTrunk(nn.Module):
    """Maps NHWC images to a grid of features. A block is a convolution, a pool and residual units.

    The native kernel reads uint8, so it serves uint8 images and observations that come untouched.
    Any other floats go through ordinary convolutions, which are slower.
    """

    channels: Sequence[int] = (16, 32, 32)
    scheme: Scheme = "glorot"
    kernels: Kernels | None = None
    """By default those of the run."""
    pool_padding: Literal["both", "after"] = "both"
    units: Sequence[int] = ()
    """Residual units in each block; by default two."""
    normalised: bool = False
    """Standardise each image's features as a whole before every relu, and at the end."""
    patch: int = 1
    """Read squares of this side as single pixels with more channels."""
    contrast_filters: bool = False
    """The first convolution answers to contrast ten times as strongly as to flat colour."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        if call := current_call.get():
            images = call.original(images)
        if images.ndim != 4:
            raise UserError(f"ImpalaTrunk takes a batch of images, not the shape {images.shape}.")
        blocks = self.channels, self.units, self.normalised, self.patch
        design = native.Design.of(images.shape[1:], *blocks)
        if images.dtype == jnp.uint8:
            kernel_needs().trunk_shapes.append(design)
        else:
            kernel_needs().convolves = True
        kernels = self.kernels or (call.kernels if call else choose("auto", "auto", [design])[0])

        images = _as_patches(images, self.patch)
        layers, inputs = [], images.shape[-1]
        for block, outputs in enumerate(self.channels):
            for index in range(1 + 2 * design.block_units[block]):
                name = f"block_{block}_conv_{index}"
                layers.append(Weights((3, 3, inputs, outputs), self.scheme, name=name)())
                inputs = outputs
        if self.contrast_filters:
            kernel, bias = layers[0]
            layers[0] = _favouring_contrast(kernel, design.shape[2] // self.patch**2), bias
        if self.pool_padding == "both":
            features = _blocks(layers, images, kernels, design)
        else:  # Pooled from the far corner, the windows are those of padding only after.
            mirrored = [(kernel[::-1, ::-1], bias) for kernel, bias in layers]
            features = _blocks(mirrored, images[:, ::-1, ::-1], kernels, design)[:, ::-1, ::-1]
        return _standardised(features) if self.normalised else features


def _as_patches(images: jax.Array, side: int) -> jax.Array:
    """A side that `side` does not divide is padded with black."""
    if side == 1:
        return images
    padded = jnp.pad(images, [(0, 0), *((0, -size % side) for size in images.shape[1:3]), (0, 0)])
    batch, height, width, _ = padded.shape
    squares = padded.reshape(batch, height // side, side, width // side, -1).swapaxes(2, 3)
    return jax.lax.collapse(squares, 3)


def _favouring_contrast(kernel: jax.Array, colours: int) -> jax.Array:
    """Sprites are small and backgrounds large, so plain filters would mostly report the latter."""
    by_position = kernel.reshape(-1, colours, kernel.shape[-1])
    flat = by_position.mean(axis=0)
    return (CONTRAST_GAIN * (by_position - flat) + COLOUR_GAIN * flat).reshape(kernel.shape)


def _standardised(z: jax.Array) -> jax.Array:
    return jax.nn.standardize(z.astype(jnp.float32), axis=(1, 2, 3), epsilon=1e-5).astype(z.dtype)


def _blocks(
    layers: Layers, images: jax.Array, kernels: Kernels, design: native.Design
) -> jax.Array:
    if (kernels.path == "native" or kernels.cuda_trunk) and images.dtype == jnp.uint8:
        # Scaling the first kernel instead leaves the pixels exact in bfloat16.
        (kernel, bias), *rest = layers
        layers = [(kernel / 255, bias), *rest]
        if kernels.cuda_trunk:
            return cuda.trunk(layers, images, design)
        return native.trunk(layers, images, kernels.bfloat16, design)

    unused = iter(layers)

    def conv(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        kernel, bias = next(unused)
        return kernels.conv(x, kernel, stride=1, padding=1), bias

    def activate(z: jax.Array, positive: jax.Array | None = None) -> jax.Array:
        return xla.relu(_standardised(z)) if design.normalised else xla.relu(z, positive)

    z, units_before = as_fractions(images), None
    for units in design.block_units:
        z = activate(z) if units_before == 0 else z  # Or nothing would part two convolutions.
        z, positive = kernels.max_pool(*conv(z), signs=units > 0 and not design.normalised)
        for _ in range(units):
            hidden = kernels.add_bias(*conv(activate(z, positive)))
            z += kernels.add_bias(*conv(activate(hidden)))
            positive = xla.positive(z) if kernels.path == "xla" else None
        units_before = units
    return z.astype(jnp.float32)
