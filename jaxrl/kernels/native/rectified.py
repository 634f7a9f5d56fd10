"""Wide layers of relus and then a linear one, on a C++ product that skips their zeros."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.kernels.native import build
from jaxrl.kernels.native.mlp import Design, Layers
from jaxrl.kernels.native.product import WIDEST_VECTOR

FEWEST_ROWS = 16  # The product first copies the weights, which fewer would not repay.


def load() -> str:
    return build.register(build.library((), False, "rectified.cc"), "rectified", ("forward",))[1][0]


def suits(widths: Iterable[int]) -> bool:
    return not any(width % WIDEST_VECTOR for width in widths)


def fits(x: jax.Array, layers: Layers, design: Design) -> bool:
    return (
        design == Design(jax.nn.relu, linear_end=True)
        and len(layers) > 1
        and x.ndim == 2
        and len(x) >= FEWEST_ROWS
        and all(a.dtype == jnp.float32 and a.size for a in jax.tree.leaves((x, layers)))
        and suits(len(bias) for _, bias in layers[:-1])
    )


@jax.custom_vjp
def apply(x: jax.Array, layers: Layers) -> jax.Array:
    return _forward(x, layers)[0]


def _forward(x: jax.Array, layers: Layers) -> tuple[jax.Array, Any]:
    inputs = [x]
    for kernel, bias in layers[:-1]:
        inputs.append(_product(inputs[-1], kernel, bias=bias))
    return inputs[-1] @ layers[-1][0] + layers[-1][1], (inputs, layers)


def _backward(saved: Any, cotangent: jax.Array) -> tuple[jax.Array, Layers]:
    """Each product is a call of its own, so the compiler drops those that nobody wants."""
    inputs, layers = saved
    gradients = [(_product(cotangent.T, inputs[-1]).T, cotangent.sum(axis=0))]
    for index in reversed(range(len(layers) - 1)):
        cotangent = _product(cotangent, layers[index + 1][0].T, gate=inputs[index + 1])
        kernel_gradient = _product(inputs[index].T, cotangent)
        gradients.append((kernel_gradient, jnp.ones(len(cotangent)) @ cotangent))
    return cotangent @ layers[0][0].T, gradients[::-1]


apply.defvjp(_forward, _backward)


def _product(left: jax.Array, right: jax.Array, bias: Any = None, gate: Any = None) -> jax.Array:
    """With a bias, a relu follows."""
    result = jax.ShapeDtypeStruct((len(left), right.shape[1]), jnp.float32)
    start = jnp.zeros(right.shape[1]) if bias is None else bias
    operands = left, right, start, jnp.zeros(0) if gate is None else gate
    call = jax.ffi.ffi_call(load(), result, vmap_method="sequential")
    return call(*operands, relu=bias is not None)
