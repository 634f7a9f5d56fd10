"""What each of the `fast` preset's changes gives, found by undoing one at a time."""

import json
from pathlib import Path
from typing import Any

import envs
from benchmarks.learning.runs import KEPT, finished_run, named_like
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json

GAMES, SEED, STEPS, LAST_ROWS = ("starpilot", "bigfish"), 101, 409_600, 5
UNDONE: dict[str, dict[str, Any]] = {
    "nothing": {},
    "soap": {"optimiser": "adam", "learning_rate": 5e-4, "adam_eps": 1e-5},
    "contrast": {"contrast_filters": False},
    "pooling": {"image_pooling": False},
    "normalisation": {"block_norm": False},
    "horizon": {"gamma": 0.999, "gae_lambda": 0.95},
    "critic": {"value_coef": 0.5},
}


def check(only: str, runs: Path, out: Path) -> None:
    """Runs are named like starpilot-soap. Those that the results already hold are not repeated."""
    path = out / "fast-ablations.json"
    results = json.loads(path.read_bytes())["runs"] if path.exists() else {}
    for name in named_like(only, [f"{game}-{change}" for game in GAMES for change in UNDONE]):
        if name in results:
            continue
        game, change = name.split("-")
        folder, env = runs / f"fast-{name}", envs.make(game, preset="fast")
        summary = finished_run(folder, env, "ppo", total_steps=STEPS, seed=SEED, **UNDONE[change])
        rows = read_rows(RunFolder(folder).train_log)[-LAST_ROWS:]
        total = sum(row["episode_return"] * row["episodes"] for row in rows)
        mean = round(total / sum(row["episodes"] for row in rows), 2)
        results[name] = {"episode_return": mean} | {key: summary[key] for key in KEPT}
        command = "python -m benchmarks.learning fast-ablations"
        write_json(path, {"command": command, "runs": results})
    print({name: run["episode_return"] for name, run in results.items()})
