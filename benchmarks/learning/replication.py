"""Trains the runs that are held against published and reference curves, and keeps their logs.

Together they take many hours, so each is kept as it ends, and only the missing ones are trained.
"""

import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import envs
from benchmarks.learning import replication_figures, ugtc_curves
from benchmarks.learning.published_logs import STEPS_PER_UPDATE
from benchmarks.learning.runs import KEPT, finished_run, named_like
from jaxrl.run.storage.folder import RunFolder, write_json
from jaxrl.support.progress import say

# Each undoes one detail that the published PPO takes from its libraries.
DETAILS_UNDONE: dict[str, dict[str, Any]] = {
    "normaliser-gamma": {"reward_norm_gamma": None},
    "normaliser-timing": {"reward_norm_every": "rollout"},
    "adam": {"adam_form": "pytorch"},
    "pooling": {"pool_padding": "both"},
}
VARIANTS: dict[str, dict[str, Any]] = {"float32": {}} | DETAILS_UNDONE

type Trial = Callable[[Path], dict[str, Any]]
"""Leaves `train.csv` in a folder, and returns the facts of the run."""


def _ppo(
    game: str, updates: int, folder: Path, engine: str = "envpool", **settings: Any
) -> dict[str, Any]:
    """In the precision that is quickest here, unless `settings` name one. The facts say which."""
    settings["total_steps"] = updates * STEPS_PER_UPDATE["easy"]
    env = envs.make(game, preset="easy", engine=engine)
    summary = finished_run(folder, env, "ppo", eval_interval=0, **settings)
    return {name: summary[name] for name in KEPT}


def _fast(algo: str, folder: Path) -> dict[str, Any]:
    env, steps = envs.make("starpilot", preset="fast"), 128 * STEPS_PER_UPDATE["easy"]
    summary = finished_run(folder, env, algo, total_steps=steps, seed=1)
    return {name: summary[name] for name in KEPT}


def trials(peer_python: str | None) -> dict[str, Trial]:
    ppo = functools.partial(functools.partial, _ppo)
    return {
        **{f"starpilot-seed{seed}": ppo("starpilot", 64, seed=seed) for seed in (1, 2, 3)},
        **{f"starpilot-jax-seed{n}": ppo("starpilot", 64, engine="jax", seed=n) for n in (1, 2, 3)},
        **{
            f"variant-{name}": ppo("starpilot", 10, precision="float32", **change)
            for name, change in VARIANTS.items()
        },
        "bigfish-seed1": ppo("bigfish", 128),
        "coinrun-seed1": ppo("coinrun", 64),
        **{f"fast-{algo}": functools.partial(_fast, algo) for algo in ("ppg", "ppo")},
        "ugtc-jaxrl": ugtc_curves.ours,
        "ugtc-pytorch": functools.partial(ugtc_curves.pytorch, peer_python),
    }


def check(only: str, peer_python: str | None, runs: Path, out: Path) -> None:
    (out := out / "replication").mkdir(exist_ok=True)
    known = trials(peer_python)
    for name in named_like(only, known):
        if not (log := out / f"{name}.csv").exists():
            say(f"\nThe run {name}.")
            facts = known[name](folder := runs / name)
            command = f"python -m benchmarks.learning replication --only {name}"
            write_json(out / f"{name}.json", {"command": command, **facts})
            shutil.copy(RunFolder(folder).train_log, log)
    for name, figure in replication_figures.figures(out).items():
        figure.savefig(out / f"{name}.png", dpi=100)
    print(json.dumps(replication_figures.means(out), indent=2))
