"""Weights in the names and layouts of UGTC's PyTorch reference, as ours."""

import math
from collections.abc import Mapping

import numpy as np

CONVS = ("conv", "res.0.block.1", "res.0.block.3", "res.1.block.1", "res.1.block.3")


def count(state_dict: Mapping[str, np.ndarray], pattern: str) -> int:
    """How many of the names `pattern.format(0)`, `pattern.format(1)`... there are."""
    return next(i for i in range(len(state_dict) + 1) if pattern.format(i) not in state_dict)


def from_reference(state_dict: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Named arrays of a `PolicyState`. Gradients convert the same way."""
    blocks = count(state_dict, "encoder.net.{}.conv.weight")
    layers = {
        f"encoder:trunk:block_{block}_conv_{index}": f"encoder.net.{block}.{conv}"
        for block in range(blocks)
        for index, conv in enumerate(CONVS)
    }
    layers["encoder:dense:hidden_0"] = "encoder.proj.0"
    heads = {"policy": "policy_head", "value_0": "fast_value.net"}
    for index in range(count(state_dict, "slow_values.{}.net.0.weight")):
        heads[f"value_{index + 1}"] = f"slow_values.{index}.net"
    for ours, theirs in heads.items():
        layers |= {f"{ours}:hidden_0": f"{theirs}.0", f"{ours}:output": f"{theirs}.2"}

    arrays = {}
    for ours, theirs in layers.items():
        weight = state_dict[f"{theirs}.weight"]
        if theirs == "encoder.proj.0":  # It flattens channels first, and we flatten them last.
            channels = len(state_dict[f"encoder.net.{blocks - 1}.conv.weight"])
            by_channel = weight.reshape(len(weight), channels, -1)
            weight = by_channel.swapaxes(1, 2).reshape(len(weight), math.prod(by_channel.shape[1:]))
        kernel = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
        arrays[f"params:{ours}:kernel"] = np.ascontiguousarray(kernel, np.float32)
        arrays[f"params:{ours}:bias"] = state_dict[f"{theirs}.bias"].astype(np.float32)
    return arrays
