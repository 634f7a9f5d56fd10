"""The `.npz` model of Pyre's NumPy reference, as a policy."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from envs import registry
from envs.pyre.frames import REFERENCE_FRAME
from envs.pyre.rules import NUM_ACTIONS
from jaxrl.core.spaces import Box, Discrete, Spec
from jaxrl.run.storage.loading import build_policy
from jaxrl.runners.play.policy import Policy
from jaxrl.support.errors import UserError

LAYERS = {
    "1": "encoder:dense:hidden_0",
    "2": "encoder:dense:hidden_1",
    "p": "policy:output",
    "v": "value_0:output",
}
TENSORS = [part + layer for layer in LAYERS for part in "wb"]


def read_model(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Its tensors, and the settings of the environment that it was trained on."""
    try:
        with np.load(path, allow_pickle=False) as file:
            if missing := [name for name in (*TENSORS, "metadata_json") if name not in file]:
                raise ValueError(f"it has no {', '.join(missing)}")
            tensors = {name: file[name].astype(np.float32) for name in TENSORS}
            metadata = json.loads(file["metadata_json"].item())
        settings = _flattened(metadata)
        _check_shapes(tensors)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is not a model of Pyre's reference: {error}.") from None
    return tensors, {
        **registry.find("pyre").preset("reference"),
        "env": "pyre",
        "observation_mode": settings.get("observation_mode", "visible"),
        "history_length": len(tensors["w1"]) // REFERENCE_FRAME,
    }


def as_policy(tensors: dict[str, np.ndarray], precision: str) -> Policy:
    sizes = [len(tensors["b1"]), len(tensors["b2"])]
    spec = Spec(Box((len(tensors["w1"]),)), Discrete(NUM_ACTIONS), masked=True)
    network = {"encoder_sizes": sizes, "encoder_activation": "tanh", "head_sizes": []}
    arrays = {
        f"params:{ours}:{name}": tensors[part + theirs]
        for theirs, ours in LAYERS.items()
        for part, name in (("w", "kernel"), ("b", "bias"))
    }
    description = {"spec": spec.to_json(), "network": network, "value_heads": 1, "obs_norm": False}
    return build_policy(description, arrays, precision=precision)


def _flattened(metadata: Any) -> dict[str, Any]:
    if not isinstance(metadata, dict):
        raise ValueError("its metadata_json is not an object")
    groups = [value for value in metadata.values() if isinstance(value, dict)]
    return {name: value for group in (*groups, metadata) for name, value in group.items()}


def _check_shapes(tensors: dict[str, np.ndarray]) -> None:
    first, second = tensors["b1"].size, tensors["b2"].size
    inputs = max(1, len(tensors["w1"]) // REFERENCE_FRAME) * REFERENCE_FRAME
    shapes = (inputs, first), (first, second), (second, NUM_ACTIONS), (second, 1)
    for layer, shape in zip(LAYERS, shapes, strict=True):
        for name, wanted in ((f"w{layer}", shape), (f"b{layer}", shape[1:])):
            if np.squeeze(tensors[name]).shape != tuple(n for n in wanted if n > 1):
                raise ValueError(f"{name} has shape {tensors[name].shape}, not {wanted}")
            tensors[name] = tensors[name].reshape(wanted)
