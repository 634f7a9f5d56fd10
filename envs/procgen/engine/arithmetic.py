"""Arithmetic that rounds as the original's does, whatever the compiler would like to do.

The original is float32 with no fused multiply-add, and takes some expressions in float64. One
different last bit can move a pixel, or end an episode a step later. It also compares with
float64 constants, so its `x > 0.05` is our `x >= 0.05`: that float32 is a little over 0.05.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

WIDEST = "float64"
"""What `in_float64` computes in, except on a TPU. A benchmark lowers it to measure that."""
HALF_TURN, QUARTER_TURN = np.float32(np.pi), np.float32(np.pi / 2)


def rounded(x: Any) -> jax.Array:
    """`x` itself. No compiler fuses, regroups or widens an operation across this."""
    return jnp.minimum(x, 3e38)


def mul(a: Any, b: Any) -> jax.Array:
    """A product that is rounded before anything is added to it."""
    return rounded(a * b)


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Evaluates an elementwise `function` in float64, and rounds its results to 32 bits.

    Arrays go in as positional arguments, and Python's own numbers as keywords. JAX's 64-bit mode
    is on only while this one function is lowered, so no other code sees it.
    """

    def call(*arrays: Any, **constants: Any) -> Any:
        bound = functools.partial(function, **constants)
        arrays = tuple(jnp.broadcast_arrays(*(jnp.asarray(x, jnp.float32) for x in arrays)))
        structure = jax.tree.structure(jax.eval_shape(bound, *arrays))
        results = _wide.bind(*arrays, function=bound, dtype=WIDEST)
        return jax.tree.unflatten(structure, results)

    return functools.wraps(function)(call)


@in_float64
def divide(a: jax.Array, b: jax.Array) -> jax.Array:
    """Rounded correctly. In float32, XLA multiplies by a reciprocal where it can."""
    return a / b


@in_float64
def plus(x: jax.Array, *, offset: float) -> jax.Array:
    return x + offset


@in_float64
def times(x: jax.Array, *, factor: float, offset: float = 0.0) -> jax.Array:
    return mul(x, factor) + offset


@in_float64
def heading(angle: jax.Array, speed: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The velocity at an angle that is anticlockwise from the right."""
    return jnp.cos(angle) * speed, jnp.sin(angle) * speed


def _evaluate(*arrays: jax.Array, function: Callable[..., Any], dtype: str) -> list[jax.Array]:
    def narrow(x: jax.Array) -> jax.Array:
        x = jnp.broadcast_to(x, arrays[0].shape)
        return rounded(x.astype(jnp.float32)) if x.dtype.kind == "f" else x

    return [narrow(x) for x in jax.tree.leaves(function(*(x.astype(dtype) for x in arrays)))]


def _shapes(*arrays: Any, function: Callable[..., Any], dtype: str) -> list[Any]:
    scalars = [jax.ShapeDtypeStruct((), jnp.float32)] * len(arrays)
    evaluate = functools.partial(_evaluate, function=function, dtype="float32")
    return [arrays[0].update(dtype=x.dtype) for x in jax.eval_shape(evaluate, *scalars)]


def _batched(arrays: Any, axes: Any, **params: Any) -> Any:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    results = _wide.bind(*(batching.bdim_at_front(x, axis, size) for x, axis in pairs), **params)
    return results, [0] * len(results)


def _lower(context: Any, *values: Any, **params: Any) -> Any:
    with jax.enable_x64():
        return mlir.lower_fun(_evaluate)(context, *values, **params)


_wide = Primitive("in_float64")
_wide.multiple_results = True
_wide.def_abstract_eval(_shapes)
_wide.def_impl(lambda *arrays, **params: jax.jit(functools.partial(_wide.bind, **params))(*arrays))
batching.primitive_batchers[_wide] = _batched
mlir.register_lowering(_wide, _lower)
mlir.register_lowering(
    _wide, lambda *args, function, dtype: _lower(*args, function=function, dtype="float32"), "tpu"
)
