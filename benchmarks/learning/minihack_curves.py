"""The first steps of MiniHack's `reference` presets, by us and by Stable-Baselines3.

Both play games that our workers step, and draw their own weights and actions.
"""

import contextlib
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import envs
from benchmarks.learning.runs import finished_run
from benchmarks.speed.minihack_training import PEER
from benchmarks.speed.timing import PEERS, Contender, ContenderFailed, Running
from jaxrl.run.logging.machine import provenance
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json
from jaxrl.run.training import make_request
from jaxrl.runners.pools import open_pool
from jaxrl.support.errors import RunFailed, UserError
from jaxrl.support.progress import say

type Rows = list[dict[str, float]]

SEEDS = (1, 2)
# Each method's steps, and the points of its curve. One rollout of PPO is 16,384 steps.
BUDGETS = {"ppo": (49_152, 3), "ppo-rnn": (8192, 4), "a2c": (20_000, 5), "dqn": (20_000, 5)}
TITLES = {
    "episode_return": "Training return",
    "entropy": "Entropy",
    "value_loss": "Value loss",
    "loss": "Q loss",
}


def check(peer_python: str | None, runs: Path, out: Path) -> None:
    if peer_python is None:
        raise UserError("minihack-reference needs --peer-python, an interpreter with sb3-contrib.")
    theirs = functools.partial(_theirs, peer_python)
    players: dict[str, Callable[..., Rows]] = {"jaxrl": _ours, PEER: theirs}
    curves = {
        algo: {
            name: [_curve(play(runs, algo, seed), algo) for seed in SEEDS]
            for name, play in players.items()
        }
        for algo in BUDGETS
    }
    command = "python -m benchmarks.learning minihack-reference --peer-python PYTHON"
    results = {"command": command, **provenance(), "seeds": SEEDS, "curves": curves}
    write_json(out / "minihack-reference.json", results)
    draw(curves, out / "minihack-reference.png")


def draw(curves: dict[str, dict[str, list[Any]]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(12, 7), layout="constrained")
    for panels, algo in zip(figure.subplots(3, len(curves)).T, curves, strict=True):
        for axes in panels[len(columns := _columns(algo)) :]:
            axes.remove()
        for axes, column in zip(panels, columns, strict=False):
            for number, (name, seeds) in enumerate(curves[algo].items()):
                for curve in seeds:
                    style = {"color": f"C{number}", "label": name if curve is seeds[0] else None}
                    axes.plot(curve["timesteps"], curve[column], marker=".", **style)
            axes.set(title=f"{algo}: {TITLES[column]}", xlabel="environment steps", xlim=(0, None))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="lower right", frameon=False)
    figure.savefig(path, dpi=80)


def _columns(algo: str) -> tuple[str, ...]:
    return "episode_return", *(("loss",) if algo == "dqn" else ("entropy", "value_loss"))


def _settings(algo: str, seed: int) -> dict[str, int]:
    return {"total_steps": BUDGETS[algo][0], "seed": seed, "log_interval": 0, "eval_interval": 0}


def _ours(runs: Path, algo: str, seed: int) -> Rows:
    env = envs.make("minihack", preset="reference", final_episodes=1)
    folder = RunFolder(runs / f"minihack-reference-{algo}-{seed}")
    finished_run(folder.path, env, algo, eval_episodes=4, **_settings(algo, seed))
    return read_rows(folder.train_log)


def _theirs(python: str, runs: Path, algo: str, seed: int) -> Rows:
    if not (kept := runs / f"minihack-sb3-{algo}-{seed}.json").exists():
        say(f"{PEER}'s {algo}, seed {seed}")
        env = envs.make("minihack", preset="reference")
        job = make_request(env, algo, _settings(algo, seed)).values()
        job |= {"algo": algo, "torch_device": "cpu", "logs": True}
        pool = functools.partial(open_pool, env, job["num_envs"], seed)
        contender = Contender(PEER, [python, str(PEERS / "sb3_minihack.py")], job, pool)
        try:
            with contextlib.ExitStack() as stack:
                (peer := Running(contender, stack)).one_round()
        except ContenderFailed as error:
            raise RunFailed(f"{PEER} failed: {error}") from None
        write_json(kept, peer.answers[0]["parts"])
    return json.loads(kept.read_bytes())["rows"]


def _curve(rows: Rows, algo: str) -> dict[str, list[float]]:
    """Means over equal spans of steps: of episodes for the return, and otherwise of updates."""
    steps, points = BUDGETS[algo]
    curve: dict[str, list[float]] = {name: [] for name in ("timesteps", *_columns(algo))}
    for end in range(span := steps // points, steps + 1, span):
        curve["timesteps"].append(end)
        within = [row for row in rows if end - span < row["timesteps"] <= end]
        for name in _columns(algo):
            known = [row for row in within if np.isfinite(row.get(name, np.nan))]
            weights = [row["episodes"] if name == "episode_return" else 1 for row in known]
            mean = np.average([row[name] for row in known], weights=weights)
            curve[name].append(float(f"{mean:.4g}"))
    return curve
