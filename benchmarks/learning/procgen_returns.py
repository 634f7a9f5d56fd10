"""PPO's and UGTC's training returns on a Procgen game, beside the published ones."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import envs
from benchmarks.learning.replication import DETAILS_UNDONE
from benchmarks.learning.runs import KEPT, finished_run
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json

# Three runs of PPO by Cobbe et al. (arXiv:1912.01588) in easy mode on all levels, from the logs in
# github.com/openai/train-procgen at 1a2ae21: the mean of the five updates around each step count.
PUBLISHED = {
    "starpilot": {500_000: [5.43, 4.64, 4.56], 1_000_000: [8.92, 8.78, 9.16]},
    "bigfish": {500_000: [1.18, 1.07, 0.96], 1_000_000: [2.92, 1.30, 1.32]},
}
WINDOW = 5
STEPS = 2**20  # The window around 1M steps ends two updates after it.
SHARED = {name: value for undone in DETAILS_UNDONE.values() for name, value in undone.items()}
ARMS: dict[str, tuple[str, dict[str, Any]]] = {
    "ppo": ("ppo", {}),
    "ugtc": ("ugtc", {}),
    "ugtc-first-rollout": ("ugtc", {"uncertainty_start": "first-rollout"}),
}


def check(game: str, runs: Path, out: Path, reuse: bool) -> None:
    path = out / f"{game}.json"
    results = json.loads(path.read_bytes()) if reuse and path.exists() else {}
    results |= {"command": f"python -m benchmarks.learning {game}", "published": PUBLISHED[game]}
    for arm, (algo, settings) in ARMS.items():
        if arm in results:
            continue
        folder, env = RunFolder(runs / f"{game}-{arm}"), envs.make(game, preset="easy")
        summary = finished_run(folder.path, env, algo, total_steps=STEPS, **SHARED, **settings)
        steps, returns = _curve(shutil.copy(folder.train_log, out / f"{game}-{arm}.csv"))
        at = {n: returns[np.argsort(np.abs(steps - n))[:WINDOW]].mean() for n in PUBLISHED[game]}
        results[arm] = {"training_return": at, **{name: summary[name] for name in KEPT}}
        print(arm, {n: round(float(value), 2) for n, value in at.items()})
        write_json(path, results)
    _draw(game, out)


def _curve(log: Path | str) -> np.ndarray:
    return np.array([(row["timesteps"], row["episode_return"]) for row in read_rows(Path(log))]).T


def _draw(game: str, out: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(title=f"{game}, easy, all levels: one seed each, so only a check")
    for arm in ARMS:
        axes.plot(*_curve(out / f"{game}-{arm}.csv"), label=f"jaxrl {arm}")
    points = [(n, value) for n, values in PUBLISHED[game].items() for value in values]
    axes.plot(*zip(*points, strict=True), "kx", label="PPO, Cobbe et al. (three runs)")
    axes.set(xlabel="environment steps", ylabel="training return", xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
    axes.grid(alpha=0.3)
    figure.savefig(out / f"{game}.png", dpi=110)
