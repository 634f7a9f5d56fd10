"""The convolutional trunk of IMPALA (Espeholt et al., 2018)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.kernels.native import trunk as native
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.layers import Scheme, Weights

CONVS_PER_BLOCK = 5


class ImpalaTrunk(nn.Module):
    """Per block: a convolution, a max-pool and two residual units. Takes uint8 NHWC images."""

    channels: tuple[int, ...]
    scheme: Scheme
    kernels: Kernels

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        layers, inputs = [], images.shape[-1]
        for block, outputs in enumerate(self.channels):
            for index in range(CONVS_PER_BLOCK):
                name = f"block_{block}_conv_{index}"
                layers.append(Weights((3, 3, inputs, outputs), self.scheme, name=name)())
                inputs = outputs
        if self.kernels.path == "native":
            # Scaling the first kernel instead leaves the pixels exact in bfloat16.
            layers[0] = (layers[0][0] / 255, layers[0][1])
            return native.trunk(layers, images, self.kernels.bfloat16)

        def conv(x: jax.Array, index: int) -> jax.Array:
            kernel, bias = layers[index]
            y = self.kernels.conv(x, kernel, stride=1, padding=1)
            return y + bias.astype(y.dtype)

        z = images / 255
        for entry in range(0, len(layers), CONVS_PER_BLOCK):
            z = self.kernels.max_pool(conv(z, entry))
            for unit in (entry + 1, entry + 3):
                z += conv(nn.relu(conv(nn.relu(z), unit)), unit + 1)
        return z.astype(jnp.float32)
