"""What PLR, DrAC and DCPG do to the test return and the gap, on 200 of Procgen's levels."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import envs
from benchmarks.learning.runs import KEPT, finished_run, named_like
from envs.procgen.published import method_curves
from jaxrl.core.environment import Split
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json
from train.markdown import table

COMMAND = "python -m benchmarks.learning procgen-methods"
METHODS, FAST_GAMES, SEEDS = ("ppo", "plr", "drac", "dcpg"), ("bigfish", "maze"), (1, 2, 3)
EPISODES = 100
NAMES = [
    *(f"generalisation-bigfish-{method}-1" for method in ("plr", "drac")),
    *(
        f"fast-{game}-{method}-{seed}"
        for seed in SEEDS
        for game in FAST_GAMES
        for method in METHODS
    ),
]
COLOURS = {"PPO": "grey", "PLR": "C0", "DrAC": "C1", "UCB-DrAC": "C1"}
SETTINGS: dict[str, dict[str, Any]] = {
    "generalisation": {"total_steps": 3_000_000, "eval_episodes": EPISODES},
    "fast": {"eval_levels": "both", "eval_episodes": EPISODES},
}


def check(only: str, runs: Path, out: Path) -> None:
    """Runs are named like fast-maze-plr-1. Those that the results already hold are not repeated."""
    (folder := out / "procgen-methods").mkdir(exist_ok=True)
    for name in named_like(only, NAMES):
        if not (path := folder / f"{name}.json").exists():
            write_json(path, {"command": f"{COMMAND} --only {name}", **_run(name, runs / name)})
    results = {path.stem: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}
    _draw(results, folder / "bigfish.png")
    print(*table(("Game", "Method", "Seeds", "Train", "Test", "Gap"), _rows(results)), sep="\n")


def _run(name: str, folder: Path) -> dict[str, Any]:
    preset, game, method, seed = name.split("-")
    env = envs.make(game, preset=preset, engine="jax", num_levels=200)
    summary = finished_run(folder, env, method, seed=int(seed), **SETTINGS[preset])
    evaluations = read_rows(RunFolder(folder).eval_log)
    columns = {"steps": "timesteps", "test": "eval_mean", "test_std": "eval_std"}
    columns["train"] = "eval_train_mean"
    curves = {title: [row[column] for row in evaluations] for title, column in columns.items()}
    return curves | {key: summary[key] for key in KEPT if key != "steps_per_sec"}


def _rows(results: dict[str, Any]) -> Iterator[list[str]]:
    """Each cell is the mean, and then each seed's value."""

    def cell(values: np.ndarray) -> str:
        each = f" ({', '.join(f'{x:.1f}' for x in values)})" * (len(values) > 1)
        return f"{values.mean():.1f}{each}"

    for game, method in itertools.product(FAST_GAMES, METHODS):
        if seeds := [x for name, x in results.items() if name.startswith(f"fast-{game}-{method}-")]:
            train, test = np.array([(x["train"][-1], x["test"][-1]) for x in seeds]).T
            yield [game, method, str(len(seeds)), *map(cell, (train, test, train - test))]


def _draw(results: dict[str, Any], path: Path) -> None:
    """Ours as lines, with two standard errors of the test episodes, and published points."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    splits: tuple[Split, ...] = "test", "train"
    for axes, split in zip(figure.subplots(1, 2, sharey=True), splits, strict=True):
        labelled = set()
        for curve in method_curves("bigfish", split):
            if (colour := COLOURS.get(curve.method)) and (shown := curve.steps <= 5.1e6).any():
                label = None if curve.method in labelled else f"{curve.method}, published"
                style = {"color": colour, "label": label, "marker": "x" if shown.sum() < 5 else ""}
                axes.plot(curve.steps[shown] / 1e6, curve.returns[shown], ":", **style)
                labelled.add(curve.method)
        for method, title in (("plr", "PLR"), ("drac", "DrAC")):
            if run := results.get(f"generalisation-bigfish-{method}-1"):
                error = 2 * np.array(run["test_std"]) / EPISODES**0.5 if split == "test" else None
                style = {"color": COLOURS[title], "label": f"{title}, ours", "marker": "o"}
                axes.errorbar(np.array(run["steps"]) / 1e6, run[split], error, **style)
        axes.set(title=f"bigfish, {split} levels", xlabel="million steps", ylabel="return")
        axes.legend(frameon=False)
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)
