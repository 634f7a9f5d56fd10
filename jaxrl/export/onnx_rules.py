"""JAX's primitives as ONNX's operators. A rule takes the builder, the equation and its operands."""

import functools
import string
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.lax import GatherScatterMode, RoundingMethod
from onnx import helper

from jaxrl.support.errors import UserError

type Rule = Callable[..., Any]

SAME_OPERANDS = {
    **{"add": "Add", "add_any": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg"},
    **{"max": "Max", "min": "Min", "abs": "Abs", "sign": "Sign", "pow": "Pow", "sqrt": "Sqrt"},
    **{"exp": "Exp", "log": "Log", "tanh": "Tanh", "logistic": "Sigmoid", "erf": "Erf"},
    **{"sin": "Sin", "cos": "Cos", "tan": "Tan", "asin": "Asin", "acos": "Acos", "atan": "Atan"},
    **{"sinh": "Sinh", "cosh": "Cosh", "asinh": "Asinh", "acosh": "Acosh", "atanh": "Atanh"},
    **{"floor": "Floor", "ceil": "Ceil", "eq": "Equal", "lt": "Less", "le": "LessOrEqual"},
    **{"gt": "Greater", "ge": "GreaterOrEqual"},
}
REDUCTIONS = {
    **{"reduce_sum": "ReduceSum", "reduce_prod": "ReduceProd"},
    **{"reduce_max": "ReduceMax", "reduce_min": "ReduceMin"},
}
# onnxruntime lacks most operators for these types, so they are computed in wider ones.
WIDER = dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32") | {"uint32": "int64"}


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
    if "new_sizes" in equation.params and equation.params["dimensions"]:
        x = _transposed(graph, x, equation.params["dimensions"])
    return graph.add("Reshape", x, graph.integers(_result(equation).shape), allowzero=1)


def _transposed(graph: Any, x: Any, order: Any) -> Any:
    if list(order) == sorted(order):
        return x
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
    count = graph.add("Squeeze", graph.integers([shape[axis]]))
    line = _cast(graph, equation, graph.add("Range", np.int64(0), count, np.int64(1)))
    line = graph.add("Reshape", line, np.array([-1] + [1] * (len(shape) - axis - 1)))
    return graph.add("Expand", line, graph.integers(shape))


def _widened(rule: Rule, graph: Any, equation: Any, *operands: Any) -> Any:
    types = [WIDER.get(variable.aval.dtype.name) for variable in equation.invars]
    if not any(types):
        return rule(graph, equation, *operands)
    wide = [
        graph.add("Cast", x, to=onnx_type(dtype)) if dtype else x
        for x, dtype in zip(operands, types, strict=True)
    ]
    return _cast(graph, equation, rule(graph, equation, *wide))


def _logical(operator: str, graph: Any, equation: Any, *operands: Any) -> Any:
    prefix = "" if _result(equation).dtype == bool else "Bitwise"
    return graph.add(prefix + operator, *operands)


def _select(graph: Any, equation: Any, which: Any, *cases: Any) -> Any:
    _require(equation.invars[0].aval.dtype == bool, equation)
    if not (wide := WIDER.get(_result(equation).dtype.name)):
        return graph.add("Where", which, cases[1], cases[0])
    otherwise, then = (graph.add("Cast", case, to=onnx_type(wide)) for case in cases)
    return _cast(graph, equation, graph.add("Where", which, then, otherwise))


def _power(graph: Any, equation: Any, x: Any) -> Any:
    return graph.add("Pow", x, np.float32(equation.params["y"]))


def _round(graph: Any, equation: Any, x: Any) -> Any:
    _require(equation.params["rounding_method"] == RoundingMethod.TO_NEAREST_EVEN, equation)
    return graph.add("Round", x)


def _reduce(operator: str, graph: Any, equation: Any, x: Any) -> Any:
    axes = graph.integers(equation.params["axes"])
    return graph.add(operator, x, axes, keepdims=0, noop_with_empty_axes=1)


def _reduce_flags(operator: str, graph: Any, equation: Any, x: Any) -> Any:
    _require(_result(equation).dtype == bool, equation)
    return _widened(functools.partial(_reduce, operator), graph, equation, x)


def _cumulative_sum(graph: Any, equation: Any, x: Any) -> Any:
    axis, reverse = equation.params["axis"], equation.params["reverse"]
    return graph.add("CumSum", x, np.int64(axis), reverse=int(reverse))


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


def _unstack(graph: Any, equation: Any, x: Any) -> Any:
    axis = int(equation.params["axis"])
    return [graph.add("Gather", x, np.int64(i), axis=axis) for i in range(len(equation.outvars))]


def _padded(graph: Any, x: Any, shape: Any, margins: Any, value: Any) -> Any:
    """`margins` has the counts before, after and between the elements of each axis."""
    shape, edges = list(shape), []
    for axis, (before, after, between) in enumerate(margins):
        if between:  # Every element gets a gap behind it, and the last gap is cut off below.
            x = graph.add("Unsqueeze", x, np.array([axis + 1]))
            x = graph.add("Pad", x, np.array([0, between]), value, np.array([axis + 1]))
            shape[axis] *= between + 1
            x = graph.add("Reshape", x, graph.integers(shape))
        edges.append((before, after - between))
    if np.min(edges, initial=0) < 0:  # Runtimes mishandle a negative pad when they fuse it.
        starts = [max(0, -before) for before, _ in edges]
        ends = [after if after < 0 else 2**62 for _, after in edges]
        x = _sliced(graph, x, starts, ends, range(len(edges)))
    pads = np.maximum(_pads(edges), 0)
    return graph.add("Pad", x, pads, value) if pads.any() else x


def _pad(graph: Any, equation: Any, x: Any, value: Any) -> Any:
    shape = equation.invars[0].aval.shape
    return _padded(graph, x, shape, equation.params["padding_config"], value)


def _dot(graph: Any, equation: Any, left: Any, right: Any) -> Any:
    summed, shared = equation.params["dimension_numbers"]
    ranks = [x.aval.ndim for x in equation.invars]
    if not shared[0] and ranks[1] == 2 and list(map(list, summed)) == [[ranks[0] - 1], [0]]:
        return graph.add("MatMul", left, right)
    first, second = (
        list(string.ascii_lowercase[: ranks[0]]),
        list(string.ascii_lowercase[ranks[0] : sum(ranks)]),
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
    params, padding = equation.params, equation.params["padding"]
    _require(params["batch_group_count"] == 1, equation)
    of_input, of_kernel, of_result = params["dimension_numbers"]
    x = _transposed(graph, x, of_input)
    if set(params["lhs_dilation"]) != {1} or np.min(padding) < 0:  # A transposed convolution.
        shape = [equation.invars[0].aval.shape[axis] for axis in of_input]
        gaps = [(*pair, n - 1) for pair, n in zip(padding, params["lhs_dilation"], strict=True)]
        x = _padded(graph, x, shape, [(0, 0, 0)] * 2 + gaps, _number(equation, 0))
        padding = np.zeros_like(padding)
    result = graph.add(
        "Conv",
        x,
        _transposed(graph, kernel, of_kernel),
        strides=list(params["window_strides"]),
        pads=_pads(padding),
        dilations=list(params["rhs_dilation"]),
        group=params["feature_group_count"],
    )
    return _transposed(graph, result, np.argsort(of_result))


def _pooled(operator: str, margin: float, graph: Any, equation: Any, x: Any) -> Any:
    """In float32, over the axes that the window moves along. `margin` is what it is padded with."""
    params, shape = equation.params, equation.invars[0].aval.shape
    window, strides, padding = map(params.get, ("window_dimensions", "window_strides", "padding"))
    axes = range(len(shape))
    grid = [a for a in axes if (window[a], strides[a], *padding[a]) != (1, 1, 0, 0)] or [axes[-1]]
    dilations = {*params["base_dilation"], *params["window_dilation"]}
    _require(len(grid) <= 3 and dilations == {1}, equation)
    others = [a for a in axes if a not in grid]
    sizes = [-1, shape[others[-1]] if len(others) > 1 else 1, *(shape[a] for a in grid)]
    x = _transposed(graph, graph.add("Cast", x, to=onnx_type(np.float32)), others + grid)
    x = graph.add("Reshape", x, graph.integers(sizes))
    margins = [(0, 0, 0)] * 2 + [(*padding[a], 0) for a in grid]
    x = _padded(graph, x, sizes, margins, np.float32(margin))
    x = graph.add(
        operator, x, kernel_shape=[window[a] for a in grid], strides=[strides[a] for a in grid]
    )
    x = graph.add("Reshape", x, graph.integers([_result(equation).shape[a] for a in others + grid]))
    return _transposed(graph, x, np.argsort(others + grid))


def _window_max(graph: Any, equation: Any, x: Any) -> Any:
    return _cast(graph, equation, _pooled("MaxPool", -np.inf, graph, equation, x))


def _window_min(graph: Any, equation: Any, x: Any) -> Any:
    return graph.add("Neg", _window_max(graph, equation, graph.add("Neg", x)))


def _window_sum(graph: Any, equation: Any, x: Any) -> Any:
    _require(_result(equation).dtype.kind == "f", equation)
    mean = _cast(graph, equation, _pooled("AveragePool", 0, graph, equation, x))
    return graph.add("Mul", mean, _number(equation, np.prod(equation.params["window_dimensions"])))


def _pads(pairs: Any) -> list[int]:
    return [int(size) for side in zip(*pairs, strict=True) for size in side]


def _gather(graph: Any, equation: Any, x: Any, indices: Any) -> Any:
    """As indexing with arrays does it: one element along each axis that is indexed."""
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    shape, places = (variable.aval.shape for variable in equation.invars[:2])
    paired, named = list(numbers.operand_batching_dims), numbers.start_index_map
    # An axis that is taken whole can only start at 0.
    indexed = [axis for axis in named if sizes[axis] != shape[axis]] or list(named)
    _require(bool(indexed) and all(sizes[axis] == 1 for axis in indexed), equation)
    others = [axis for axis in range(len(shape)) if axis not in paired + indexed]
    if cut := [axis for axis in others if sizes[axis] != shape[axis]]:
        x = _sliced(graph, x, [0] * len(cut), [sizes[axis] for axis in cut], cut)

    indices = graph.add("Cast", indices, to=onnx_type(np.int64))
    indices = graph.add("Gather", indices, np.array(list(map(named.index, indexed))), axis=-1)
    if equation.params["mode"] != GatherScatterMode.FILL_OR_DROP:  # There, an error replaces NaN.
        last = graph.integers([shape[axis] - 1 for axis in indexed])
        indices = graph.add("Min", graph.add("Max", indices, np.int64(0)), last)
    rows = list(numbers.start_indices_batching_dims)
    rows += [axis for axis in range(len(places) - 1) if axis not in rows]
    x = graph.add(
        "GatherND",
        _transposed(graph, x, paired + indexed + others),
        _transposed(graph, indices, [*rows, len(rows)]),
        batch_dims=len(paired),
    )

    # ONNX puts the indices' axes first and the slices' last, where JAX may interleave them.
    result = _result(equation).shape
    of_rows = [axis for axis in range(len(result)) if axis not in numbers.offset_dims]
    order = [of_rows[row] for row in rows] + list(numbers.offset_dims)
    x = graph.add("Reshape", x, graph.integers([result[axis] for axis in order]), allowzero=1)
    return _transposed(graph, x, np.argsort(order))


ARITHMETIC: dict[str, Rule] = {
    **{name: functools.partial(_plain, operator) for name, operator in SAME_OPERANDS.items()},
    **{name: functools.partial(_reduce, operator) for name, operator in REDUCTIONS.items()},
    "ne": lambda g, e, x, y: g.add("Not", g.add("Equal", x, y)),
    "rem": lambda g, e, x, y: g.add("Mod", x, y, fmod=1),
    "square": lambda g, e, x: g.add("Mul", x, x),
    "clamp": lambda g, e, low, x, high: g.add("Min", g.add("Max", x, low), high),
    "argmax": functools.partial(_arg, "ArgMax"),
    "argmin": functools.partial(_arg, "ArgMin"),
    "integer_pow": _power,
    "cumsum": _cumulative_sum,
    "pad": _pad,
}
RULES: dict[str, Rule] = {
    **{name: functools.partial(_widened, rule) for name, rule in ARITHMETIC.items()},
    **{name: functools.partial(_logical, name.title()) for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(("stop_gradient", "copy", "name"), lambda g, e, x: x),
    "rsqrt": lambda g, e, x: g.add("Reciprocal", g.add("Sqrt", x)),
    "log1p": lambda g, e, x: g.add("Log", g.add("Add", x, _number(e, 1))),
    "expm1": lambda g, e, x: g.add("Sub", g.add("Exp", x), _number(e, 1)),
    "exp2": lambda g, e, x: g.add("Pow", _number(e, 2), x),
    "erfc": lambda g, e, x: g.add("Sub", _number(e, 1), g.add("Erf", x)),
    "is_finite": lambda g, e, x: g.add("Not", g.add("Or", g.add("IsInf", x), g.add("IsNaN", x))),
    "transpose": lambda g, e, x: _transposed(g, x, e.params["permutation"]),
    "tile": lambda g, e, x: g.add("Tile", x, g.integers(e.params["reps"])),
    "concatenate": lambda g, e, *parts: g.add("Concat", *parts, axis=int(e.params["dimension"])),
    "optimization_barrier": lambda g, e, *operands: operands,
    "reduce_or": functools.partial(_reduce_flags, "ReduceMax"),
    "reduce_and": functools.partial(_reduce_flags, "ReduceMin"),
    "reduce_window_max": _window_max,
    "reduce_window_min": _window_min,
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
    "unstack": _unstack,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "gather": _gather,
}
