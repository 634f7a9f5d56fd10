"""Seconds and steps from the shell to a return that the published PPO reached on Procgen.

Each run is a training command with empty caches and a constant learning rate. It is stopped at the
goal, or at three times the published steps, and then plays levels that it has not seen.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.failures import last_line
from benchmarks.learning.runs import evaluated
from benchmarks.speed.options import writable
from benchmarks.speed.timing import cold_environment
from envs.procgen import GAMES, published
from envs.registry import find
from jaxrl.config.methods import ALGORITHMS
from jaxrl.core.errors import RunFailed, UserError, suggestion
from jaxrl.core.progress import say
from jaxrl.core.settings import Count, Index, read_value, settings
from jaxrl.run.logging.machine import provenance
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json
from train.markdown import table

# The published returns are means over five updates of this many steps, and so are ours.
ROW_STEPS, WINDOW_ROWS = 16_384, 5
PATIENCE = 3  # A run gives up at this many times the published steps.
POLL_SEC = 0.2


@settings
class TimeToScoreOptions:
    """The benchmark."""

    json: str | None = None
    """A file for the results. Runs that it already holds are not repeated."""
    goals: tuple[str, ...] = ("starpilot:1M", "bigfish:2M")
    """Each is a game, and the step at which the published mean return is read."""
    contenders: tuple[str, ...] = ("ppo:fast", "ppo:easy")
    """Each is a command and its preset."""
    seeds: tuple[Index, ...] = (1, 2, 3)
    """A run of each contender for each goal."""
    test_episodes: Count = 200
    """Played at the goal, with sampled actions."""


class Goal(NamedTuple):
    game: str
    published_steps: int
    score: float

    @classmethod
    def read(cls, text: str) -> "Goal":
        game, when = _halves(text, "starpilot:1M")
        if (curves := published.returns(game, "easy", num_levels=0)) is None:
            raise UserError(f"{game!r} is no Procgen game.{suggestion(game, GAMES)}")
        _, marks, returns = curves
        try:
            steps = read_value(when, Count)
        except ValueError as error:
            raise UserError(f"In the goal {text}, the step {error}.") from None
        if not marks[0] <= steps <= marks[-1]:
            raise UserError(f"The published returns run from step {marks[0]:,} to {marks[-1]:,}.")
        return cls(game, steps, round(float(np.interp(steps, marks, returns.mean(axis=0))), 2))


def benchmark(options: TimeToScoreOptions) -> None:
    goals, output = {text: Goal.read(text) for text in options.goals}, writable(options.json)
    contenders = {text: _contender(text) for text in options.contenders}
    if not (goals and contenders and options.seeds):
        raise UserError("goals, contenders and seeds each need at least one value.")
    runs = json.loads(output.read_bytes())["runs"] if output and output.exists() else []
    # The contenders take turns, so that a machine whose speed drifts slows them alike.
    for seed, goal, contender in itertools.product(options.seeds, goals, contenders):
        name = {"goal": goal, "contender": contender, "seed": seed}
        if any(name.items() <= run.items() for run in runs):
            continue
        say(f"{contender} to {goals[goal].score} on {goals[goal].game}, seed {seed}.")
        result = _race(goals[goal], *contenders[contender], seed, options.test_episodes)
        runs.append(name | {"score": goals[goal].score} | result | provenance())
        if output:
            command = "python -m benchmarks.throughput time-to-score"
            write_json(output, {"command": command, "runs": runs})
    header = "Goal", "Contender", "Seed", "Seconds", "Steps", "Test return"
    print(*table(header, list(_rows(runs))), sep="\n")


def steps_to(score: float, rows: list[dict[str, float]]) -> int | None:
    """When the mean return of a whole window's episodes first reached `score`."""
    for end in range(WINDOW_ROWS, len(rows) + 1):
        played = [row for row in rows[end - WINDOW_ROWS : end] if row["episodes"]]
        total = sum(row["episode_return"] * row["episodes"] for row in played)
        if played and total >= score * sum(row["episodes"] for row in played):
            return int(rows[end - 1]["timesteps"])
    return None


def _race(goal: Goal, algo: str, preset: str, seed: int, episodes: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, errors = RunFolder(Path(scratch, "run")), Path(scratch, "stderr")
        flags = {"env": goal.game, "preset": preset, "seed": seed, "run-dir": folder.path}
        flags |= {"total-steps": PATIENCE * goal.published_steps, "no-anneal-lr": None}
        flags |= {"log-interval": ROW_STEPS, "eval-interval": 0}
        words = [f"--{name}" if x is None else f"--{name}={x}" for name, x in flags.items()]
        command, started = [sys.executable, "-m", f"train.{algo}", *words], time.perf_counter()
        with (
            errors.open("w") as log,
            subprocess.Popen(command, stdout=log, stderr=log, env=cold_environment(scratch)) as run,
        ):
            try:
                steps = _watch(run, folder, goal.score)
                seconds = time.perf_counter() - started
            finally:
                run.terminate()
        if steps is None and run.returncode:
            raise RunFailed(f"train.{algo}: {last_line(errors.read_text(), run.returncode)}")
        test = evaluated(folder.path, f"--episodes {episodes} --actions sampled --levels test")
        return {
            "seconds": round(seconds, 1),
            "steps": steps,
            "test_return": {name: round(test[name], 2) for name in ("mean", "low", "high")},
        }


def _watch(run: subprocess.Popen[bytes], folder: RunFolder, score: float) -> int | None:
    while True:
        ended = run.poll() is not None
        if (steps := steps_to(score, read_rows(folder.train_log))) or ended:
            return steps
        time.sleep(POLL_SEC)


def _contender(text: str) -> tuple[str, str]:
    """Checked now, and not after the hours that the others take."""
    algo, preset = _halves(text, "ppo:fast")
    if algo not in ALGORITHMS:
        raise UserError(f"{algo!r} is none of {', '.join(ALGORITHMS)}.")
    find(next(iter(GAMES))).preset(preset)
    return algo, preset


def _halves(text: str, example: str) -> tuple[str, str]:
    first, _, second = text.partition(":")
    if not (first and second):
        raise UserError(f"{text!r} needs two parts, as in {example}.")
    return first, second


def _rows(runs: list[dict[str, Any]]) -> Iterator[list[str]]:
    for run in sorted(runs, key=lambda run: (run["goal"], run["contender"], run["seed"])):
        reached = [f"{run['seconds']:.0f}", f"{run['steps']:,}"] if run["steps"] else ["never"] * 2
        test = "{mean:.2f} ({low:.2f}-{high:.2f})".format(**run["test_return"])
        yield [f"{run['goal']}, {run['score']}", run["contender"], str(run["seed"]), *reached, test]
