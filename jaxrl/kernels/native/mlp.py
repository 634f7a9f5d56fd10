"""A stack of small dense layers as one C++ call, and its gradient as another.

Derivatives of that gradient, such as Hessian-vector products, are left to plain JAX.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.kernels.native import build

ACTIVATIONS = (jax.nn.tanh, jax.nn.relu, jax.nn.leaky_relu)
# Past these the weights leave the cache, and XLA's products are as fast.
WIDEST, MOST_WEIGHTS = 128, 2**17

type Layers = Sequence[tuple[jax.Array, jax.Array]]
"""Kernels and biases."""


class Design(NamedTuple):
    activation: Callable[[jax.Array], jax.Array]
    linear_end: bool
    """The last layer has no activation."""


def load() -> tuple[str, ...]:
    return build.register(build.library((WIDEST,), False, "mlp.cc"), "mlp")[1]


def fits(x: jax.Array, layers: Layers, design: Design) -> bool:
    return (
        len(layers) > design.linear_end
        and design.activation in ACTIVATIONS
        and x.ndim == 2
        and all(a.dtype == jnp.float32 and a.size for a in jax.tree.leaves((x, layers)))
        and all(len(bias) <= WIDEST for _, bias in layers)
        and sum(kernel.size for kernel, _ in layers) <= MOST_WEIGHTS
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def apply(x: jax.Array, layers: Layers, design: Design) -> jax.Array:
    return _outputs(x, layers, design)[-1]


def _forward(x: Any, layers: Any, design: Design) -> Any:
    wants_input = () if x.perturbed else None  # As structure, which stays static.
    x, layers = jax.custom_derivatives.custom_vjp_primal_tree_values((x, layers))
    outputs = _outputs(x, layers, design)
    return outputs[-1], (x, layers, outputs, wants_input)


def _backward(design: Design, saved: Any, cotangent: Any) -> tuple[Any, Any]:
    x, layers, outputs, wants_input = saved
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return None, None

    def native(x: jax.Array, layers: Layers, outputs: Any, cotangent: jax.Array) -> Any:
        pairs = [(kernel, y) for (kernel, _), y in zip(layers, outputs, strict=True)]
        like = layers, None if wants_input is None else outputs[0]
        gradients, first_sums = _call(1, design, like, x, pairs, cotangent)
        return None if wants_input is None else first_sums @ layers[0][0].T, gradients

    def plain(x: jax.Array, layers: Layers, outputs: Any, cotangent: jax.Array) -> Any:
        pull_back = jax.vjp(lambda *both: _plain_outputs(design, *both)[-1], x, layers)[1]
        x_gradient, gradients = pull_back(cotangent)
        return None if wants_input is None else x_gradient, gradients

    return _with_derivative_of(plain, native)(x, layers, outputs, cotangent)


apply.defvjp(_forward, _backward, symbolic_zeros=True)


def _outputs(x: jax.Array, layers: Layers, design: Design) -> list[jax.Array]:
    def native(x: jax.Array, layers: Layers) -> Any:
        like = [jax.ShapeDtypeStruct((len(x), len(bias)), x.dtype) for _, bias in layers]
        return _call(0, design, like, x, layers)

    return _with_derivative_of(functools.partial(_plain_outputs, design), native)(x, layers)


def _plain_outputs(design: Design, x: jax.Array, layers: Layers) -> list[jax.Array]:
    outputs = []
    for count, (kernel, bias) in enumerate(layers, 1):
        x = x @ kernel + bias
        if count < len(layers) or not design.linear_end:
            x = design.activation(x)
        outputs.append(x)
    return outputs


def _with_derivative_of(plain: Callable[..., Any], native: Callable[..., Any]) -> Any:
    function = jax.custom_jvp(native)
    function.defjvp(functools.partial(jax.jvp, plain))
    return function


def _call(way: int, design: Design, like: Any, *arguments: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves]
    results = jax.ffi.ffi_call(load()[way], shapes, vmap_method="broadcast_all")(
        *jax.tree.leaves(arguments),
        activation=np.int32(ACTIVATIONS.index(design.activation)),
        linear_end=design.linear_end,
    )
    return jax.tree.unflatten(structure, results)
