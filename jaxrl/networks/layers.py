"""Weights and their initialisation."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax

from jaxrl.kernels.native import mlp, rectified
from jaxrl.kernels.paths import Kernels

Scheme = Literal["orthogonal", "glorot", "torch", "glorot-normal", "he-fan-out", "fan-in"]
# These draw every layer alike, the output layers too.
NORMAL_SCHEMES: dict[str, Any] = {"glorot-normal": (1.0, "fan_avg"), "he-fan-out": (2.0, "fan_out")}
RELU_GAIN = math.sqrt(2)


class Weights(nn.Module):
    """The kernel and bias of a layer; the kernel's last axis is the output."""

    shape: tuple[int, ...]
    scheme: Scheme
    orthogonal_gain: float | None = None
    """Makes the kernel orthogonal with this gain, unless the scheme draws every layer alike."""

    @nn.compact
    def __call__(self) -> tuple[jax.Array, jax.Array]:
        bound = math.prod(self.shape[:-1]) ** -0.5

        def fan_in_uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
            return jax.random.uniform(key, shape, minval=-bound, maxval=bound)

        kernel_init: Callable[..., jax.Array]
        if self.scheme in NORMAL_SCHEMES:
            scale, fan = NORMAL_SCHEMES[self.scheme]
            kernel_init = nn.initializers.variance_scaling(scale, fan, "normal")
        elif self.scheme == "fan-in":
            kernel_init = fan_in_uniform
        elif self.orthogonal_gain is not None or self.scheme == "orthogonal":
            kernel_init = nn.initializers.orthogonal(self.orthogonal_gain or RELU_GAIN)
        else:
            kernel_init = (
                fan_in_uniform if self.scheme == "torch" else nn.initializers.glorot_uniform()
            )
        bias_init = fan_in_uniform if self.scheme in ("torch", "fan-in") else nn.initializers.zeros
        kernel = self.param("kernel", kernel_init, self.shape)
        bias = self.param("bias", bias_init, self.shape[-1:])
        # With 64-bit types on they are drawn as float64, which our kernels do not take.
        return kernel.astype("float32"), bias.astype("float32")


class MLP(nn.Module):
    """Dense layers, each followed by `activation`, then an optional linear output layer."""

    sizes: tuple[int, ...]
    activation: Callable[[jax.Array], jax.Array]
    scheme: Scheme
    kernels: Kernels
    outputs: int | None = None
    output_gain: float = 1.0
    sparse_input: bool = False
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        widths = x.shape[-1], *self.sizes
        layers = [
            Weights(shape, self.scheme, name=f"hidden_{index}")()
            for index, shape in enumerate(itertools.pairwise(widths))
        ]
        if self.outputs is not None:
            shape = widths[-1], self.outputs
            layers.append(Weights(shape, self.scheme, self.output_gain, name="output")())
        design = mlp.Design(self.activation, linear_end=self.outputs is not None)
        if self.kernels.native_mlp and not self.layer_norm and mlp.fits(x, layers, design):
            return mlp.apply(x, layers, design)
        if self.kernels.native_relus and not self.layer_norm and rectified.fits(x, layers, design):
            return rectified.apply(x, layers)
        for index, (kernel, bias) in enumerate(layers):
            x = self.kernels.matmul(x, kernel, self.sparse_input and not index) + bias
            if index < len(self.sizes):
                x = nn.LayerNorm(name=f"norm_{index}")(x) if self.layer_norm else x
                x = self.activation(x)
        return x
