"""Turns what earlier releases stored into today's settings and arrays. No file is changed."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.networks.options import NetworkSettings
from jaxrl.parts import packing
from jaxrl.parts.priorities import block_sums
from jaxrl.support.settings import values_of

type Arrays = dict[str, np.ndarray]

CHECKPOINT_VERSION = 3
RENAMED_IN_2 = {"env:seat": "env:curriculum", "curriculum:lesson": "curriculum:state"}
ONE_VECTOR_IN_1 = ("agent:optimiser:1:mu", "agent:optimiser:1:nu")
# What SAC computed before it had this setting.
FIRST_SAC = {"sac_form": "stable-baselines3"}
# By a setting that marks a method: what it computed before it had these others.
BEFORE_THEIR_TIME: dict[str, dict[str, Any]] = {
    "learn_temperature": FIRST_SAC,
    "advantage_norm": {"forecast_coef": None},
    "lambda_slow": {"resampled_targets": False},
}
# Presets set these, and the first release did not have them.
LATER_SETTINGS = frozenset(
    [
        *("layer_norm", "pool_padding", "adam_form", "kl_estimate"),
        *("reward_norm_gamma", "reward_norm_every"),
    ]
)


def written_by_a_run(values: Mapping[str, Any]) -> bool:
    return {"channels", "keep_checkpoints", "wandb_id"} <= values.keys()


def brought_up_to_date(values: dict[str, Any]) -> dict[str, Any]:
    """A run's own config.yaml keeps its method: no default or preset that came later changes it."""
    if not written_by_a_run(values):
        return values
    before = {
        k: x for name, own in BEFORE_THEIR_TIME.items() if name in values for k, x in own.items()
    }
    return values_of(NetworkSettings()) | before | values


def predates_later_settings(stored: Mapping[str, Any]) -> bool:
    return written_by_a_run(stored) and not LATER_SETTINGS & stored.keys()


def as_known_to(stored: Mapping[str, Any], preset: Mapping[str, Any]) -> dict[str, Any]:
    """`preset` as it was for the run that wrote `stored`, so that its method stays the same."""
    if not predates_later_settings(stored):
        return dict(preset)
    return {
        name: as_known_to(stored, value) if isinstance(value, Mapping) else value
        for name, value in preset.items()
        if name not in LATER_SETTINGS
    }


def up_to_date(arrays: Arrays, note: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    if "env:episode_length" in arrays:  # Episodes that began before tasks were kept have none.
        arrays = {"env:task": np.full_like(arrays["env:episode_length"], -1)} | arrays
    note.get("kernels", {}).pop("runs", None)  # It was 1 in every run that had a folder.
    return _from_format_1(arrays, note) if note["format_version"] == 1 else (arrays, note)


def unlisted_files(state: Path) -> dict[str, Path]:
    """Under a name with brackets, format 1's arrays were written but never listed in a manifest.

    The writing process's own manifest is whole, and stands in for it. Empty if none is missing.
    """
    processes = sorted(state.glob("ocdbt.process_*"))
    if (state / "manifest.ocdbt").exists() or len(processes) != 1:
        return {}
    return {path.name: path for path in (*state.iterdir(), *processes[0].iterdir())}


def whole_replay_file(folder: Path, step: int) -> Path:
    """Formats 1 and 2 saved all of a replay each time."""
    return folder / f"replay-{step}.npz"


def read_whole_replay(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Format 1 kept no sums of the priorities."""
    with np.load(path) as arrays:
        yield from arrays.items()
        if "priority" in arrays and "block_sums" not in arrays:
            yield "block_sums", np.asarray(block_sums(arrays["priority"]))


def _from_format_1(arrays: Arrays, note: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    note = {("counters" if name == "standing" else name): x for name, x in note.items()}
    for old, new in RENAMED_IN_2.items():
        arrays = _renamed(arrays, old, new)
    seed_axis = arrays["key"].shape[:-1]
    arrays["updates"] = np.full(seed_axis, note["counters"]["update"], np.int32)
    for name in arrays.keys() & ONE_VECTOR_IN_1:
        vectors = _as_packed(arrays.pop(name), arrays, len(seed_axis))
        arrays |= {f"{name}:{index}": vector for index, vector in enumerate(vectors)}
    if note["actions"] and any(name.startswith("env:params:") for name in arrays):
        # An overlapped run kept only the lagging policy, which is all that its agents act on.
        agent = {name: x for name, x in arrays.items() if name.startswith("agent:")}
        arrays = _renamed(agent, "agent", "lagging") | _renamed(arrays, "env", "lagging:policy")
    return arrays, note


def _renamed(arrays: Arrays, old: str, new: str) -> Arrays:
    """Renames an array, or all that lie beneath it."""
    return {
        new + name.removeprefix(old) if f"{name}:".startswith(f"{old}:") else name: array
        for name, array in arrays.items()
    }


def _as_packed(moment: np.ndarray, arrays: Arrays, seed_axes: int) -> list[np.ndarray]:
    """A checkpoint lists the weights in the order in which they were joined."""
    weights = [x for name, x in arrays.items() if name.startswith("agent:policy:params:")]
    sizes = [int(np.prod(x.shape[seed_axes:])) for x in weights]
    lengths = [sum(sizes[index] for index in group) for group in packing.groups(sizes)]
    return [part.copy() for part in np.split(moment, np.cumsum(lengths)[:-1], axis=-1)]
