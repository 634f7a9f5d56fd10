"""The `model.pt` of UGTC's PyTorch reference, as a policy."""

from pathlib import Path
from typing import Any

import numpy as np

from envs.procgen import GAMES, SPEC
from jaxrl.networks.reference_weights import count, from_reference
from jaxrl.run.storage.loading import build_policy
from jaxrl.run.storage.torch_file import read_torch_file
from jaxrl.runners.play.policy import Policy
from jaxrl.support.errors import UserError

KEPT_SETTINGS = ("env_name", "distribution_mode", "num_levels", "start_level")


def read_model(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Its tensors, and those of its settings that choose the environment."""
    content = read_torch_file(path)
    if not isinstance(content, dict) or not isinstance(content.get("state_dict"), dict):
        raise UserError(f"{path} has no state_dict, so it is not the reference's model.pt.")
    config = content["config"] if isinstance(content.get("config"), dict) else {}
    kept = {name: config[name] for name in KEPT_SETTINGS if isinstance(config.get(name), str | int)}
    if kept.get("env_name") not in GAMES:  # Any other name could be that of code to import.
        kept.pop("env_name", None)
    return content["state_dict"], kept


def as_policy(tensors: dict[str, np.ndarray], path: Path, precision: str) -> Policy:
    try:
        blocks = count(tensors, "encoder.net.{}.conv.weight")
        network = {
            "channels": [
                len(tensors[f"encoder.net.{block}.conv.weight"]) for block in range(blocks)
            ],
            "image_features": len(tensors["encoder.proj.0.weight"]),
            "head_sizes": [len(tensors["policy_head.0.weight"])],
            "activation": "tanh",
        }
        heads, arrays = 1 + count(tensors, "slow_values.{}.net.0.weight"), from_reference(tensors)
    except (KeyError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} does not hold the reference's network: {error!r}.") from None
    description = {
        "spec": SPEC.to_json(),
        "network": network,
        "value_heads": heads,
        "obs_norm": False,
    }
    return build_policy(description, arrays, precision=precision)
