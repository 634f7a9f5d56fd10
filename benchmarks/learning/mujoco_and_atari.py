"""The standard baselines: PPO, SAC and TD3 on MuJoCo, and PPO on Pong."""

import json
from pathlib import Path
from typing import Any

import numpy as np

import envs
from benchmarks.learning.runs import KEPT, finished_run, named_like
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json

PARTS = 10  # Of the budget, for each of which the mean training return is kept.
RUNS: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    **{
        f"ppo-{task.lower()}-seed{seed}": ("ppo", f"{task}-v4", "mujoco", {"seed": seed})
        for task in ("Hopper", "Walker2d")
        for seed in (1, 2)
    },
    # Shorter than the preset's 1M steps, which take one core over two hours each.
    "sac-halfcheetah": ("sac", "HalfCheetah-v4", "mujoco", {"total_steps": 300_000}),
    "td3-halfcheetah": ("td3", "HalfCheetah-v4", "mujoco", {"total_steps": 700_000}),
    "sac-racer": ("sac", "racer", "quick", {}),
    "td3-racer": ("td3", "racer", "quick", {}),
    "ppo-pong": ("ppo", "Pong-v5", "atari", {"total_steps": 900_000, "anneal_lr": False}),
}


def check(only: str, runs: Path, out: Path) -> None:
    """Those that the results already hold are not repeated."""
    path = out / "baselines.json"

    def stored() -> dict[str, Any]:
        return json.loads(path.read_bytes())["runs"] if path.exists() else {}

    for name in named_like(only, RUNS):
        if name in stored():
            continue
        algo, task, preset, settings = RUNS[name]
        summary = finished_run(runs / name, envs.make(task, preset=preset), algo, **settings)
        rows = [row for row in read_rows(RunFolder(runs / name).train_log) if row["episodes"]]
        result = {"steps": summary["total_timesteps"], "returns": _by_part(rows)}
        result |= {key: summary[key] for key in KEPT}
        command = "python -m benchmarks.learning baselines"
        write_json(path, {"command": command, "runs": stored() | {name: result}})
    print({name: run["returns"][-1] for name, run in stored().items()})


def _by_part(rows: list[dict[str, float]]) -> list[float]:
    table = np.array([(row["episode_return"], row["episodes"]) for row in rows])
    parts = np.array_split(table, min(PARTS, len(table)))
    return [round(float(np.average(part[:, 0], weights=part[:, 1])), 2) for part in parts]
