"""A policy as StableHLO, ONNX and safetensors, each as the bytes of its file."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.spaces import Box, Space, Spec
from jaxrl.core.translation import Keys, nested
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.policy import PolicyState
from jaxrl.networks.transformer import DecisionTransformer
from jaxrl.runners.play.policy import Policy
from jaxrl.support.errors import UserError
from jaxrl.support.files import as_json

PLATFORMS = ("cpu", "cuda", "tpu")


@dataclasses.dataclass(frozen=True)
class Graph:
    """The greedy policy as a function of named arrays, whose first axis is a batch of any size.

    Trace it with 64-bit types off, so that a file does not depend on the process that wrote it.
    """

    function: Callable[..., dict[str, jax.Array]]
    inputs: dict[str, jax.ShapeDtypeStruct]

    @classmethod
    def of(cls, policy: Policy) -> "Graph":
        if isinstance(policy.network, DecisionTransformer):
            raise UserError("a Decision Transformer needs each step's reward, and its own history")
        network, spec = policy.network.clone(kernels=Kernels("xla")), policy.spec
        state = jax.tree.map(_as_32_bits, policy.state)
        policy = dataclasses.replace(policy, network=network, state=state)
        batch: Any = jax.export.symbolic_shape("batch")[0]
        paths, inputs = _observation_inputs(spec, batch)
        if (mask := spec.mask_shape(batch)) is not None:
            inputs["mask"] = mask
        if (memory := policy.initial_memory(1)) is not None:
            inputs["memory"] = jax.ShapeDtypeStruct((batch, *memory.shape[1:]), jnp.float32)

        def act(**arrays: jax.Array) -> dict[str, jax.Array]:
            obs = nested({keys: arrays[name] for name, keys in paths.items()})
            action, outputs = policy.decide(obs, arrays.get("mask"), None, arrays.get("memory"))
            results = {"action": action, "next_memory": outputs.memory}
            if hasattr(outputs.policy, "logits"):
                logits = outputs.policy.logits[0]
                results["logits"] = jnp.where(arrays.get("mask", True), logits, -jnp.inf)
            return {name: x for name, x in results.items() if x is not None}

        # Written for one observation, so that a network may ask for the length of its batch.
        return cls(jax.vmap(act), inputs)

    def describe(self) -> dict[str, Any]:
        def shapes(arrays: Any) -> dict[str, Any]:
            return {
                name: {"dtype": x.dtype.name, "shape": ["batch", *x.shape[1:]]}
                for name, x in arrays.items()
            }

        with jax.enable_x64(False):
            outputs = jax.eval_shape(self.function, **self.inputs)
        return {"inputs": shapes(self.inputs), "outputs": shapes(outputs)}


def stablehlo(policy: Policy) -> bytes:
    graph = Graph.of(policy)
    with jax.enable_x64(False):
        exported = jax.export.export(jax.jit(graph.function), platforms=PLATFORMS)(**graph.inputs)
    return bytes(exported.serialize())


def onnx(policy: Policy) -> bytes:
    from jaxrl.export.onnx_graph import to_onnx

    graph = Graph.of(policy)
    with jax.enable_x64(False):
        return to_onnx(graph.function, graph.inputs).SerializeToString()


def safetensors(policy: Policy) -> bytes:
    """The weights and the normalisers' statistics. The metadata has the spaces and translation."""
    from safetensors.numpy import save

    state: PolicyState = policy.state
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.array(x, order="C")
        for path, x in jax.tree.leaves_with_path(state)
    }
    network = dataclasses.asdict(policy.network.options)
    return save(arrays, {"spec": as_json(policy.spec.to_json()), "network": as_json(network)})


FORMATS = {"stablehlo": stablehlo, "onnx": onnx, "safetensors": safetensors}


def _as_32_bits(array: jax.Array) -> jax.Array:
    return array.astype(array.dtype.name.replace("64", "32"))


def _observation_inputs(spec: Spec, batch: Any) -> tuple[dict[str, Keys], dict[str, Any]]:
    """By the input's name, its way into an observation and its shape, in the library's spaces."""
    paths, inputs = {}, {}
    theirs = {part.name: part for part in spec.translation.parts} if spec.translation else {}
    for name, space in spec.parts.items():
        key = f"obs.{name}" if name else "obs"
        paths[key], shape, dtype = (name,) if name else (), space.shape, space.dtype
        if part := theirs.get(name):
            paths[key], shape = part.keys, part.their_shape
            dtype = part.their_dtype or ("float32" if part.factor else part.dtype)
        inputs[key] = jax.ShapeDtypeStruct((batch, *shape), _input_type(dtype, space))
    return paths, inputs


def _input_type(dtype: str, space: Space) -> str:
    """The environment's own, except that a graph has no floats but float32, and no 64 bits."""
    if dtype not in ("int64", "uint64"):
        return "float32" if jnp.issubdtype(dtype, jnp.floating) else dtype
    bounds = np.abs(np.append(space.low, space.high)) if isinstance(space, Box) else np.zeros(1)
    declared = bounds[bounds < 2.0**62]  # The type's own limits say nothing of its values.
    return "float32" if (declared > 2**31).any() and space.dtype == "float32" else "int32"
