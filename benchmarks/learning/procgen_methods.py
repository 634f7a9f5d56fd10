"""What PLR, DrAC and DCPG do to the test return and the gap, on 200 of Procgen's levels."""

from pathlib import Path
from typing import Any

import envs
from benchmarks.learning.runs import KEPT, finished_run, named_like
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json

COMMAND = "python -m benchmarks.learning procgen-methods"
METHODS, FAST_GAMES, SEEDS = ("ppo", "plr", "drac", "dcpg"), ("bigfish", "maze"), (1, 2, 3)
NAMES = [
    *(f"generalisation-bigfish-{method}-1" for method in ("plr", "drac")),
    *(
        f"fast-{game}-{method}-{seed}"
        for seed in SEEDS
        for game in FAST_GAMES
        for method in METHODS
    ),
]
SETTINGS: dict[str, dict[str, Any]] = {
    "generalisation": {"total_steps": 3_000_000},
    "fast": {"eval_levels": "both", "eval_episodes": 100},
}


def check(only: str, runs: Path, out: Path) -> None:
    """Runs are named like fast-maze-plr-1. Those that the results already hold are not repeated."""
    (folder := out / "procgen-methods").mkdir(exist_ok=True)
    for name in named_like(only, NAMES):
        if not (path := folder / f"{name}.json").exists():
            write_json(path, {"command": f"{COMMAND} --only {name}", **_run(name, runs / name)})


def _run(name: str, folder: Path) -> dict[str, Any]:
    preset, game, method, seed = name.split("-")
    env = envs.make(game, preset=preset, engine="jax", num_levels=200)
    summary = finished_run(folder, env, method, seed=int(seed), **SETTINGS[preset])
    evaluations = read_rows(RunFolder(folder).eval_log)
    columns = {"steps": "timesteps", "test": "eval_mean", "test_std": "eval_std"}
    columns["train"] = "eval_train_mean"
    curves = {title: [row[column] for row in evaluations] for title, column in columns.items()}
    return curves | {key: summary[key] for key in KEPT if key != "steps_per_sec"}
