"""A plain stack of convolutions, as in DQN."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.kernels.paths import Kernels
from jaxrl.networks.layers import Scheme, Weights
from jaxrl.networks.own_modules import kernel_needs
from jaxrl.support.errors import UserError


class Convolutions(nn.Module):
    """Takes NHWC grids. A uint8 one is an image, whose 255 stands for 1."""

    layers: tuple[tuple[int, ...], ...]
    """Each one's channels, size, stride and, if it has any, padding."""
    activation: Callable[[jax.Array], jax.Array]
    scheme: Scheme
    kernels: Kernels
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel_needs().convolves = True
        for index, (channels, size, stride, *rest) in enumerate(self.layers):
            padding = sum(rest)
            if size > min(x.shape[1:3]) + 2 * padding:
                raise UserError(
                    f"Convolution {index + 1} is {size} x {size}, and only {x.shape[1]} x "
                    f"{x.shape[2]} is left of the observation. Change conv_sizes or conv_strides."
                )
            shape = (size, size, x.shape[-1], channels)
            kernel, bias = Weights(shape, self.scheme, name=f"conv_{index}")()
            kernel = kernel / 255 if x.dtype == jnp.uint8 else kernel
            y = self.kernels.conv(x, kernel, stride, padding)
            y += bias.astype(y.dtype)
            if self.layer_norm:
                y = nn.LayerNorm(name=f"norm_{index}")(y)
            x = self.activation(y)
        return x
