"""Condenses the training logs that Cobbe et al. released in github.com/openai/train-procgen."""

import json
from pathlib import Path

import numpy as np

from envs.procgen import GAMES, published
from jaxrl.run.logging.tables import append_row, read_columns
from jaxrl.run.storage.folder import write_text
from jaxrl.support.errors import UserError

SOURCE = (
    "Cobbe et al., arXiv:1912.01588: train_procgen/results in github.com/openai/train-procgen at "
    "1a2ae21 (MIT). Each value is one run's eprewmean, averaged over the five updates around that "
    "step up to 5M steps, and over the twenty that end there beyond."
)
RUNS = (0, 1, 2)
PROTOCOLS = (("easy", 0), ("easy", 200), ("hard", 0), ("hard", 500))
EARLY = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10, 15, 20, 25)
MILLIONS = {"easy": EARLY, "hard": (*EARLY[2:], 37.5, 50, 75, 100, 150, 200)}
# Their logs count one worker's steps, and hard runs had four workers.
STEPS_PER_UPDATE = {"easy": 64 * 256, "hard": 4 * 64 * 256}
# Their columns under our names, for the games and updates that the replication compares.
COLUMNS = {
    "timesteps": "misc/total_timesteps",
    "episode_return": "eprewmean",
    "value_loss": "loss/value_loss",
    "entropy": "loss/policy_entropy",
    "approx_kl": "loss/approxkl",
    "clip_fraction": "loss/clipfrac",
}
COMPARED = {"starpilot": 64, "bigfish": 128, "coinrun": 64}


def condense(logs: str | None, _: Path, out: Path) -> None:
    if logs is None or not (root := Path(logs, "train_procgen", "results")).is_dir():
        raise UserError("--logs must name a checkout of github.com/openai/train-procgen.")
    lines = []
    for mode, levels in PROTOCOLS:
        for split in ("train", "test") if levels else ("train",):
            name = published.protocol_name(mode, levels, split)
            steps = [round(1e6 * millions) for millions in MILLIONS[mode]]
            curves = {
                game: [_at(_log(root, name, game, run), steps, mode) for run in RUNS]
                for game in GAMES
            }
            returns = ",\n".join(f'"{game}":{_compact(x)}' for game, x in curves.items())
            lines.append(f'"{name}":{{"steps":{_compact(steps)},"returns":{{\n{returns}}}}}')
    protocols = ",\n".join(lines)
    write_text(published.FILE, f'{{"source":"{SOURCE}",\n"protocols":{{\n{protocols}}}}}\n')

    (folder := out / "replication").mkdir(exist_ok=True)
    for game, updates in COMPARED.items():
        (path := folder / f"{game}-published.csv").unlink(missing_ok=True)
        for run in RUNS:
            log = _log(root, "easy-all", game, run)
            for update in range(updates):
                row = {name: float(f"{log[name][update]:.4g}") for name in COLUMNS}
                append_row(path, {"seed": run, **row, "timesteps": int(log["timesteps"][update])})


def _log(root: Path, protocol: str, game: str, run: int) -> dict[str, np.ndarray]:
    mode, levels, *split = protocol.split("-")
    path = root / f"{mode}-{levels}-run{run}" / f"{'-'.join(['progress', game, *split])}.csv"
    columns = read_columns(path)
    return {
        ours: np.array([cell or "nan" for cell in columns[theirs]], float)
        for ours, theirs in COLUMNS.items()
        if theirs in columns
    }


def _at(log: dict[str, np.ndarray], marks: list[int], mode: str) -> list[float]:
    returns, means = log["episode_return"], []
    for steps in marks:
        update = min(round(steps / STEPS_PER_UPDATE[mode]), len(returns))
        start, end = (update - 3, update + 2) if steps <= 5_000_000 else (update - 20, update)
        means.append(round(float(np.nanmean(returns[max(0, start) : end])), 2))
    return means


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)
