"""What holds the racer's `reference` preset back, found by shrinking and removing its image.

Whatever an arm does not name is the preset's.
"""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import envs
from benchmarks.learning.replication_figures import TITLES
from benchmarks.learning.runs import KEPT, finished_run, named_like
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    for name in named_like(only, ARMS):
        if name not in results:
            folder = RunFolder(runs / f"racer-{name}")
            results[name] = _train(ARMS[name], folder)
            if ARMS[name].camera != "off":
                shutil.copy(folder.train_log, out / f"{name}.csv")
            command = "python -m benchmarks.learning racer-image"
            write_json(path, {"command": command, "arms": results})
    figure(out).savefig(out / "first-updates.png", dpi=100)
    print({name: arm["completed_at"] for name, arm in results.items()})


def figure(folder: Path) -> "Figure":
    from matplotlib.figure import Figure

    arms = json.loads((folder / "arms.json").read_bytes())["arms"]
    drawn = Figure(figsize=(9.6, 3.5), layout="constrained")
    drawn.suptitle("The first updates of the racer's reference preset")
    scales = {"approx_kl": "log", "value_loss": "log", "episode_return": "linear"}
    for axes, (column, scale) in zip(drawn.subplots(1, 3), scales.items(), strict=True):
        for name, arm in arms.items():
            values = np.array(arm["first_updates"][column], float)
            axes.plot(range(1, len(values) + 1), values, ".-", label=name)
        axes.set(title=TITLES[column], xlabel="update", yscale=scale)
        axes.grid(alpha=0.3)
    legend = drawn.axes[0].get_legend_handles_labels()
    drawn.legend(*legend, loc="outside lower center", ncols=len(arms), frameon=False)
    return drawn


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
