"""Traces a function, and builds an ONNX model of it, equation by equation.

jax2onnx would do this, but requires an older Orbax than our checkpoints do.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

from jaxrl.export.onnx_rules import RULES, Tensor, onnx_type
from jaxrl.support.errors import UserError

OPSET, IR_VERSION = 18, 8  # Those of onnxruntime 1.14, so that old runtimes can load it.
# These only wrap a function, which is the parameter named here.
CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
}


class Builder:
    """A value is a `Tensor` of the graph, or else an array that is already known."""

    def __init__(self, inputs: dict[str, jax.ShapeDtypeStruct]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._numbers = itertools.count()
        name, first = next(iter(inputs.items()))
        self._batch, self._batch_size = first.shape[0], self.add("Shape", Tensor(name), end=1)

    def add(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        result = Tensor(f"{operator}_{next(self._numbers)}")
        names = [self.name_of(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, names, [result.name], **attributes))
        return result

    def name_of(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return value.name
        name = f"constant_{next(self._numbers)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def integers(self, sizes: Any) -> Any:
        """A vector of int64, of which some may be multiples of the batch's size."""
        multiples = [size // self._batch if _varies(size) else 0 for size in sizes]
        rests = [size - count * self._batch for size, count in zip(sizes, multiples, strict=True)]
        if any(map(_varies, multiples + rests)):
            raise UserError(f"it has an array of {list(sizes)}, which is no multiple of the batch")
        fixed = np.array(rests, np.int64)
        if not any(multiples):
            return fixed
        varying = self.add("Mul", self._batch_size, np.array(multiples, np.int64))
        return self.add("Add", varying, fixed)

    def run(self, jaxpr: Any, *arguments: Any) -> list[Any]:
        constants = getattr(jaxpr, "consts", ())
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variable: Any) -> Any:
            known = hasattr(variable, "val")  # A literal.
            return np.asarray(variable.val, variable.aval.dtype) if known else values[variable]

        for equation in _needed(jaxpr):
            results = self._translate(equation, list(map(read, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _translate(self, equation: Any, operands: list[Any]) -> list[Any]:
        primitive, params = equation.primitive, equation.params
        if primitive.name in CALLS:
            return self.run(params[CALLS[primitive.name]], *operands)
        shapes = [size for result in equation.outvars for size in result.aval.shape]
        if primitive.name == "dim_as_value":
            size = self.add("Reshape", self.integers([params["dim"]]), np.zeros(0, np.int64))
            return [self.add("Cast", size, to=onnx_type(equation.outvars[0].aval.dtype))]
        if not any(isinstance(x, Tensor) for x in operands) and not any(map(_varies, shapes)):
            results = primitive.bind(*operands, **params)
        elif primitive.name in RULES:
            results = RULES[primitive.name](self, equation, *operands)
        else:
            raise UserError(f"it uses JAX's {primitive.name}, which has no translation")
        return list(results) if primitive.multiple_results else [results]


def to_onnx(
    function: Callable[..., dict[str, jax.Array]], inputs: dict[str, jax.ShapeDtypeStruct]
) -> onnx.ModelProto:
    """The first axis of every input is one symbolic size."""
    with jax.disable_jit():  # Which unrolls scans, such as an LSTM's.
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(**inputs)
    builder = Builder(inputs)
    results = builder.run(traced, *map(Tensor, sorted(inputs)))
    for name, result in zip(sorted(outputs), results, strict=True):
        builder.nodes.append(helper.make_node("Identity", [builder.name_of(result)], [name]))

    def declared(arrays: dict[str, Any]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, onnx_type(x.dtype), ["batch", *x.shape[1:]])
            for name, x in sorted(arrays.items())
        ]

    ends = declared(inputs), declared(outputs)
    model = helper.make_model(
        helper.make_graph(builder.nodes, "policy", *ends, builder.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="jaxrl",
    )
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UserError(" ".join(str(error).split()).rstrip(".")) from None
    return model


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the results depend on, which leaves out such things as value heads."""
    wanted, equations = {id(result) for result in jaxpr.outvars}, []
    for equation in reversed(jaxpr.eqns):
        if any(id(result) in wanted for result in equation.outvars):
            equations.append(equation)
            wanted.update(map(id, equation.invars))
    return equations[::-1]


def _varies(size: Any) -> bool:
    return jax.export.is_symbolic_dim(size)
