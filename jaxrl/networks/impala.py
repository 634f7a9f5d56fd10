"""The convolutional trunk of IMPALA (Espeholt et al., 2018)."""

from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.errors import UserError
from jaxrl.kernels.native import trunk as native
from jaxrl.kernels.paths import Kernels, choose
from jaxrl.networks.layers import Scheme, Weights
from jaxrl.networks.own_modules import current_call, kernel_needs

CONVS_PER_BLOCK = 5


class ImpalaTrunk(nn.Module):
    """Maps NHWC images to a grid of features. A block is a convolution, a pool and two residuals.

    The native kernel reads uint8, so it serves uint8 images and observations that come untouched.
    Any other floats go through ordinary convolutions, which are slower.
    """

    channels: Sequence[int] = (16, 32, 32)
    scheme: Scheme = "glorot"
    kernels: Kernels | None = None
    """By default those of the run."""
    pool_padding: Literal["both", "after"] = "both"

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        if call := current_call.get():
            images = call.original(images)
        if images.ndim != 4:
            raise UserError(f"ImpalaTrunk takes a batch of images, not the shape {images.shape}.")
        shape, is_uint8 = (*images.shape[1:], *self.channels), images.dtype == jnp.uint8
        if is_uint8:
            kernel_needs().trunk_shapes.append(shape)
        else:
            kernel_needs().convolves = True
        kernels = self.kernels or (call.kernels if call else choose("auto", "auto", [shape])[0])

        layers, inputs = [], images.shape[-1]
        for block, outputs in enumerate(self.channels):
            for index in range(CONVS_PER_BLOCK):
                name = f"block_{block}_conv_{index}"
                layers.append(Weights((3, 3, inputs, outputs), self.scheme, name=name)())
                inputs = outputs
        if self.pool_padding == "both":
            return _blocks(layers, images, kernels)
        # Pooled from the far corner, the windows are those of padding only after.
        mirrored = [(kernel[::-1, ::-1], bias) for kernel, bias in layers]
        return _blocks(mirrored, images[:, ::-1, ::-1], kernels)[:, ::-1, ::-1]


def _blocks(
    layers: list[tuple[jax.Array, jax.Array]], images: jax.Array, kernels: Kernels
) -> jax.Array:
    is_uint8 = images.dtype == jnp.uint8
    if kernels.path == "native" and is_uint8:
        # Scaling the first kernel instead leaves the pixels exact in bfloat16.
        (kernel, bias), *rest = layers
        return native.trunk([(kernel / 255, bias), *rest], images, kernels.bfloat16)

    def conv(x: jax.Array, index: int) -> jax.Array:
        """As in the native kernel, biases and the residual stream are added in float32."""
        kernel, bias = layers[index]
        return kernels.conv(x, kernel, stride=1, padding=1).astype(jnp.float32) + bias

    z = images / 255 if is_uint8 else images
    for entry in range(0, len(layers), CONVS_PER_BLOCK):
        # The largest activations are pooled at the narrower width.
        z = kernels.max_pool(conv(z, entry).astype(kernels.precision)).astype(jnp.float32)
        for unit in (entry + 1, entry + 3):
            z += conv(nn.relu(conv(nn.relu(z), unit)), unit + 1)
    return z
