"""What holds the racer's `reference` preset back, found by shrinking and removing its image.

Whatever an arm does not name is the preset's.
"""

import fnmatch
import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import envs
from benchmarks.learning.runs import KEPT, finished_run
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json

EARLY_UPDATES = 6
EARLY_STEPS = EARLY_UPDATES * 8192
EARLY_COLUMNS = ("approx_kl", "epochs_run", "grad_norm", "value_loss", "episode_return")


class Arm(NamedTuple):
    camera: str
    settings: dict[str, Any]
    total_steps: int = 2_000_000


# A whole image would take nine hours of a core for 2M steps, so those arms stop early.
ARMS = {
    "no-image": Arm("off", {"num_seeds": 8}),
    "small-image": Arm("reference", {"patch_size": 4}),
    "whole-image": Arm("reference", {}, EARLY_STEPS),
    "whole-image-gentle": Arm("reference", {"learning_rate": 3e-5}, EARLY_STEPS),
}


def check(only: str, runs: Path, out: Path) -> None:
    """Arms that the results already hold are not repeated."""
    (out := out / "racer-image").mkdir(exist_ok=True)
    path = out / "arms.json"
    results = json.loads(path.read_bytes())["arms"] if path.exists() else {}
    for name in fnmatch.filter(ARMS, only):
        if name not in results:
            folder = RunFolder(runs / f"racer-{name}")
            results[name] = _train(ARMS[name], folder)
            if ARMS[name].camera != "off":
                shutil.copy(folder.train_log, out / f"{name}.csv")
            command = "python -m benchmarks.learning racer-image"
            write_json(path, {"command": command, "arms": results})
    for name, arm in results.items():
        print(name, arm["completed_at"], json.dumps(arm["first_updates"]), sep="\n  ")


def _train(arm: Arm, folder: RunFolder) -> dict[str, Any]:
    env = envs.make("racer", preset="reference", camera=arm.camera)
    settings = {"total_steps": arm.total_steps, "video_interval": 0, **arm.settings}
    summary = finished_run(folder.path, env, "ppo", **settings)
    rows = read_rows(folder.train_log)
    first_seed = [row for row in rows if row["seed"] == rows[0]["seed"]]
    return {
        "completed_at": [seed.get("completed_at") for seed in summary["seeds"]],
        "first_updates": {
            column: [_rounded(row[column]) for row in first_seed[:EARLY_UPDATES]]
            for column in EARLY_COLUMNS
        },
        **{name: summary[name] for name in KEPT},
    }


def _rounded(value: float) -> float | None:
    return None if np.isnan(value) else float(f"{value:.3g}")
