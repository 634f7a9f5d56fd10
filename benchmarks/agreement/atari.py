"""Holds the `atari` preset against the usual wrappers: `python -m benchmarks.agreement.atari`.

Both play the same random actions, with one no-op at the start so that nothing is left to chance.
"""

import contextlib
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import envs
from benchmarks.failures import last_line
from benchmarks.outputs import writable
from benchmarks.speed.timing import PEERS
from jaxrl.run.storage.folder import write_json
from jaxrl.support.errors import RunFailed, UserError
from jaxrl.support.settings import Count, settings
from train import flags
from train.command import run

COMMAND = "python -m benchmarks.agreement.atari"


@settings
class AtariCheck:
    """The check."""

    peer_python: str = ""
    """An interpreter that has ale-py, stable-baselines3 and opencv-python-headless."""
    games: tuple[str, ...] = ("Pong", "Breakout", "SpaceInvaders", "MsPacman", "Seaquest")
    steps: Count = 2500
    json: str | None = None
    """A file for the results."""


def play(game: str, steps: int) -> dict[str, np.ndarray]:
    env: Any = envs.make(f"{game}-v5", preset="atari", noop_max=1)
    actions, rows = np.random.default_rng(0).integers(env.spec.action.n, size=steps), []
    with contextlib.closing(env.open(1, 0)) as pool:
        pool.reset()
        for action in actions:
            step = pool.step(action[None])
            score = np.where(step.game_over, step.episode_return, np.nan)
            rows.append((step.obs, step.reward, step.ended, score))
    columns = map(np.concatenate, zip(*rows, strict=True))
    return {
        "actions": actions,
        **dict(zip(("obs", "reward", "ended", "score"), columns, strict=True)),
    }


def compare(game: str, options: AtariCheck) -> dict[str, Any]:
    ours = play(game, options.steps)
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(path := Path(scratch, "steps.npz"), actions=ours["actions"])
        command = [options.peer_python, str(PEERS / "atari_wrappers.py"), game, str(path)]
        if (peer := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise RunFailed(f"The peer failed: {last_line(peer.stderr, peer.returncode)}")
        theirs = dict(np.load(path))
    error = abs(ours["obs"].astype(np.int16) - theirs["obs"])
    return {
        "lives": int(theirs["ended"].sum()),
        "scores": theirs["score"][~np.isnan(theirs["score"])].tolist(),
        **{
            f"same_{name}": np.array_equal(ours[name], theirs[name], equal_nan=True)
            for name in ("reward", "ended", "score")
        },
        "pixels_that_differ": float((error > 0).mean()),
        "pixels_that_differ_by_over_1": float((error > 1).mean()),
    }


def main(argv: list[str]) -> None:
    options = flags.parse(flags.group_words(argv), {"options": AtariCheck()}, COMMAND, __doc__)[
        "options"
    ]
    if not options.peer_python:
        raise UserError("--peer-python must name an interpreter with ale-py and stable-baselines3.")
    output, results = writable(options.json), {}
    for game in options.games:
        results[game] = compare(game, options)
        print(game, results[game], flush=True)
    if output:
        write_json(output, {"command": COMMAND, "steps": options.steps, "games": results})


if __name__ == "__main__":
    run(main)
