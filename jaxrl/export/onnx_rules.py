"""JAX's primitives as ONNX's operators. A rule takes the builder, the equation and its operands."""

import functools
import string
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.lax import GatherScatterMode, RoundingMethod
from onnx import helper

from jaxrl.core.errors import UserError

type Rule = Callable[..., Any]

SAME_OPERANDS = {
    **{"add": "Add", "add_any": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg"},
    **{"max": "Max", "min": "Min", "abs": "Abs", "sign": "Sign", "pow": "Pow", "sqrt": "Sqrt"},
    **{"exp": "Exp", "log": "Log", "tanh": "Tanh", "logistic": "Sigmoid", "erf": "Erf"},
    **{"sin": "Sin", "cos": "Cos", "floor": "Floor", "ceil": "Ceil", "and": "And", "or": "Or"},
    **{"not": "Not", "eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater"},
    **{"ge": "GreaterOrEqual", "stop_gradient": "Identity", "copy": "Identity"},
}
REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class Tensor(NamedTuple):
    name: str


def onnx_type(dtype: Any) -> int:
    if np.dtype(dtype).name == "bfloat16":
        raise UserError("it computes in bfloat16, which few runtimes do")
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _result(equation: Any) -> Any:
    return equation.outvars[0].aval


def _number(equation: Any, value: float) -> np.ndarray:
    return np.asarray(value, _result(equation).dtype)


def _require(condition: bool, equation: Any) -> None:
    if not condition:
        raise UserError(f"it uses a form of JAX's {equation.primitive.name} with no translation")


def _plain(operator: str, graph: Any, _: Any, *operands: Any) -> Any:
    return graph.add(operator, *operands)


def _cast(graph: Any, equation: Any, x: Any) -> Any:
    return graph.add("Cast", x, to=onnx_type(_result(equation).dtype))


def _reshape(graph: Any, equation: Any, x: Any) -> Any:
    _require(
        equation.params.get("dimensions") is None or "new_sizes" not in equation.params, equation
    )
    return graph.add("Reshape", x, graph.integers(_result(equation).shape), allowzero=1)


def _transposed(graph: Any, x: Any, order: Any) -> Any:
    if not isinstance(x, Tensor):  # Runtimes prepare constant weights once.
        return np.transpose(x, order)
    return graph.add("Transpose", x, perm=[int(axis) for axis in order])


def _broadcast(graph: Any, equation: Any, x: Any) -> Any:
    shape = _result(equation).shape
    sizes = dict(
        zip(equation.params["broadcast_dimensions"], equation.invars[0].aval.shape, strict=True)
    )
    x = graph.add(
        "Reshape", x, graph.integers([sizes.get(i, 1) for i in range(len(shape))]), allowzero=1
    )
    return graph.add("Expand", x, graph.integers(shape))


def _iota(graph: Any, equation: Any) -> Any:
    shape, axis = _result(equation).shape, equation.params["dimension"]
    _require(isinstance(shape[axis], int), equation)
    line = np.arange(shape[axis], dtype=_result(equation).dtype)
    line = line.reshape(-1, *[1] * (len(shape) - axis - 1))
    return graph.add("Expand", line, graph.integers(shape))


def _select(graph: Any, equation: Any, which: Any, *cases: Any) -> Any:
    _require(equation.invars[0].aval.dtype == bool, equation)
    if _result(equation).dtype.itemsize >= 4:
        return graph.add("Where", which, cases[1], cases[0])
    # onnxruntime has no Where for most narrow types.
    wide = [graph.add("Cast", case, to=onnx_type(np.float32)) for case in cases]
    return _cast(graph, equation, graph.add("Where", which, wide[1], wide[0]))


def _round(graph: Any, equation: Any, x: Any) -> Any:
    _require(equation.params["rounding_method"] == RoundingMethod.TO_NEAREST_EVEN, equation)
    return graph.add("Round", x)


def _reduce(operator: str, graph: Any, equation: Any, x: Any) -> Any:
    axes = graph.integers(equation.params["axes"])
    return graph.add(operator, x, axes, keepdims=0, noop_with_empty_axes=1)


def _arg(operator: str, graph: Any, equation: Any, x: Any) -> Any:
    index = graph.add(operator, x, axis=int(equation.params["axes"][0]), keepdims=0)
    return _cast(graph, equation, index)


def _sliced(graph: Any, x: Any, starts: Any, ends: Any, axes: Any, strides: Any = None) -> Any:
    bounds = starts, ends, axes, strides or [1] * len(axes)
    return graph.add("Slice", x, *map(graph.integers, bounds))


def _slice(graph: Any, equation: Any, x: Any) -> Any:
    starts, ends, strides = map(equation.params.get, ("start_indices", "limit_indices", "strides"))
    return _sliced(graph, x, starts, ends, range(len(starts)), strides)


def _split(graph: Any, equation: Any, x: Any) -> Any:
    ends, axis = np.cumsum([0, *equation.params["sizes"]]), equation.params["axis"]
    return [_sliced(graph, x, [ends[i]], [ends[i + 1]], [axis]) for i in range(len(ends) - 1)]


def _reverse(graph: Any, equation: Any, x: Any) -> Any:
    count = len(axes := equation.params["dimensions"])
    return _sliced(graph, x, [-1] * count, [-(2**62)] * count, axes, [-1] * count)


def _stack(graph: Any, equation: Any, *parts: Any) -> Any:
    axis = int(equation.params["axis"])
    return graph.add(
        "Concat", *(graph.add("Unsqueeze", x, np.array([axis])) for x in parts), axis=axis
    )


def _pad(graph: Any, equation: Any, x: Any, value: Any) -> Any:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    _require(not any(between), equation)
    return graph.add("Pad", x, graph.integers(before + after), value)


def _dot(graph: Any, equation: Any, left: Any, right: Any) -> Any:
    summed, shared = equation.params["dimension_numbers"]
    ranks = [x.aval.ndim for x in equation.invars]
    if not shared[0] and ranks[1] == 2 and list(map(list, summed)) == [[ranks[0] - 1], [0]]:
        return graph.add("MatMul", left, right)
    first, second = (
        list(string.ascii_lowercase[: ranks[0]]),
        list(string.ascii_lowercase[-ranks[1] :]),
    )
    for a, b in [*zip(*summed, strict=True), *zip(*shared, strict=True)]:
        second[b] = first[a]
    kept = [first[a] for a in shared[0]] + [
        x for x in first + second if (x in first) != (x in second)
    ]
    return graph.add(
        "Einsum", left, right, equation="{},{}->{}".format(*map("".join, (first, second, kept)))
    )


def _convolve(graph: Any, equation: Any, x: Any, kernel: Any) -> Any:
    params = equation.params
    _require(set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1, equation)
    of_input, of_kernel, of_result = params["dimension_numbers"]
    result = graph.add(
        "Conv",
        _transposed(graph, x, of_input),
        _transposed(graph, kernel, of_kernel),
        strides=list(params["window_strides"]),
        pads=_pads(params["padding"]),
        dilations=list(params["rhs_dilation"]),
        group=params["feature_group_count"],
    )
    return _transposed(graph, result, np.argsort(of_result))


def _pooled(operator: str, graph: Any, equation: Any, x: Any, **attributes: Any) -> Any:
    params = equation.params
    window, strides, padding = map(params.get, ("window_dimensions", "window_strides", "padding"))
    plain = {
        *params["base_dilation"],
        *params["window_dilation"],
        *window[:-3],
        window[-1],
        *strides[:-3],
        strides[-1],
    }
    _require(
        len(window) > 3 and plain == {1} and not np.any([*padding[:-3], padding[-1]]), equation
    )
    grid = slice(-3, -1)
    attributes |= {
        "kernel_shape": window[grid],
        "strides": strides[grid],
        "pads": _pads(padding[grid]),
    }
    images = graph.add("Reshape", x, graph.integers([-1, *equation.invars[0].aval.shape[-3:]]))
    pooled = graph.add(operator, _transposed(graph, images, TO_CHANNELS_FIRST), **attributes)
    pooled = _transposed(graph, pooled, TO_CHANNELS_LAST)
    return graph.add("Reshape", pooled, graph.integers(_result(equation).shape))


def _window_sum(graph: Any, equation: Any, x: Any) -> Any:
    mean = _pooled("AveragePool", graph, equation, x, count_include_pad=1)
    return graph.add("Mul", mean, _number(equation, np.prod(equation.params["window_dimensions"])))


def _pads(pairs: Any) -> list[int]:
    return [int(size) for side in zip(*pairs, strict=True) for size in side]


def _gather(graph: Any, equation: Any, x: Any, indices: Any) -> Any:
    """Only as `jnp.take` does it: whole slices, along one axis."""
    numbers, (source, places) = equation.params["dimension_numbers"], equation.invars
    shape, rank = source.aval.shape, places.aval.ndim - 1
    _require(len(numbers.start_index_map) == 1 and not numbers.operand_batching_dims, equation)
    (axis,) = numbers.start_index_map
    others = (*range(axis), *range(axis + rank, _result(equation).ndim))
    whole = tuple(equation.params["slice_sizes"]) == (*shape[:axis], 1, *shape[axis + 1 :])
    _require(
        whole and numbers.collapsed_slice_dims == (axis,) and numbers.offset_dims == others,
        equation,
    )
    indices = graph.add(
        "Squeeze", graph.add("Cast", indices, to=onnx_type(np.int64)), np.array([-1])
    )
    if equation.params["mode"] == GatherScatterMode.CLIP:
        indices = graph.add("Clip", indices, np.int64(0), np.int64(shape[axis] - 1))
    return graph.add("Gather", x, indices, axis=int(axis))


RULES: dict[str, Rule] = {
    **{name: functools.partial(_plain, operator) for name, operator in SAME_OPERANDS.items()},
    **{name: functools.partial(_reduce, operator) for name, operator in REDUCTIONS.items()},
    "ne": lambda g, e, x, y: g.add("Not", g.add("Equal", x, y)),
    "square": lambda g, e, x: g.add("Mul", x, x),
    "integer_pow": lambda g, e, x: g.add("Pow", x, _number(e, e.params["y"])),
    "rsqrt": lambda g, e, x: g.add("Reciprocal", g.add("Sqrt", x)),
    "log1p": lambda g, e, x: g.add("Log", g.add("Add", x, _number(e, 1))),
    "expm1": lambda g, e, x: g.add("Sub", g.add("Exp", x), _number(e, 1)),
    "erfc": lambda g, e, x: g.add("Sub", _number(e, 1), g.add("Erf", x)),
    "clamp": lambda g, e, low, x, high: g.add("Min", g.add("Max", x, low), high),
    "transpose": lambda g, e, x: _transposed(g, x, e.params["permutation"]),
    "concatenate": lambda g, e, *parts: g.add("Concat", *parts, axis=int(e.params["dimension"])),
    "optimization_barrier": lambda g, e, *operands: operands,
    "argmax": functools.partial(_arg, "ArgMax"),
    "argmin": functools.partial(_arg, "ArgMin"),
    "reduce_window_max": functools.partial(_pooled, "MaxPool"),
    "reduce_window_sum": _window_sum,
    "convert_element_type": _cast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "broadcast_in_dim": _broadcast,
    "iota": _iota,
    "select_n": _select,
    "round": _round,
    "slice": _slice,
    "split": _split,
    "rev": _reverse,
    "stack": _stack,
    "pad": _pad,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "gather": _gather,
}
