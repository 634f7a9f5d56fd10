"""Seconds and steps from the shell to a return that the published PPO reached on Procgen.

Each run is a training command with empty caches and a constant learning rate. It is stopped at the
goal, or at three times the published steps, and then plays levels that it has not seen.
"""

import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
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
from jaxrl.run.logging.machine import provenance
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json
from jaxrl.support.errors import RunFailed, UserError, suggestion
from jaxrl.support.progress import say
from jaxrl.support.settings import Count, Index, read_value, settings
from train.markdown import table

# The published returns are means over five updates of this many steps, and so are ours.
ROW_STEPS, WINDOW_ROWS = 16_384, 5
PATIENCE = 3  # A run gives up at this many times the published steps.
PACED_ROWS = 4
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
    paced: tuple[str, ...] = ()
    """Contenders too slow to race. Each is timed briefly, and credited with the published steps."""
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


class Pace(NamedTuple):
    paced_on: str
    first_row_sec: float
    """From the shell, so with the start and the compiling."""
    steps_per_sec: float

    def seconds_for(self, steps: int) -> float:
        return round(self.first_row_sec + (steps - ROW_STEPS) / self.steps_per_sec, 1)


def benchmark(options: TimeToScoreOptions) -> None:
    goals, output = {text: Goal.read(text) for text in options.goals}, writable(options.json)
    contenders = {text: _contender(text) for text in options.contenders}
    paced = {text: _contender(text) for text in options.paced}
    if not (goals and contenders and options.seeds):
        raise UserError("goals, contenders and seeds each need at least one value.")
    runs = json.loads(output.read_bytes())["runs"] if output and output.exists() else []

    def known(goal: str, contender: str, seed: int | None) -> bool:
        return (goal, contender, seed) in [(r["goal"], r["contender"], r["seed"]) for r in runs]

    def keep(goal: str, contender: str, seed: int | None, result: dict[str, Any]) -> None:
        name = {"goal": goal, "contender": contender, "seed": seed, "score": goals[goal].score}
        runs.append(name | result | provenance())
        if output:
            command = "python -m benchmarks.throughput time-to-score"
            write_json(output, {"command": command, "runs": runs})

    for contender in paced:
        if missing := [goal for goal in goals if not known(goal, contender, None)]:
            say(f"The pace of {contender}.")
            pace = _pace(goals[missing[0]], *paced[contender])
            for goal in missing:
                steps = goals[goal].published_steps
                estimate = {"seconds": pace.seconds_for(steps), "steps": steps}
                keep(goal, contender, None, estimate | pace._asdict())
    # The contenders take turns, so that a machine whose speed drifts slows them alike.
    for seed, goal, contender in itertools.product(options.seeds, goals, contenders):
        if not known(goal, contender, seed):
            say(f"{contender} to {goals[goal].score} on {goals[goal].game}, seed {seed}.")
            result = _race(goals[goal], *contenders[contender], seed, options.test_episodes)
            keep(goal, contender, seed, result)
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
        with contextlib.closing(_progress(goal, algo, preset, seed, scratch)) as progress:
            for elapsed, rows in progress:
                seconds, steps = round(elapsed, 1), steps_to(goal.score, rows)
                if steps:
                    break
        words = f"--episodes {episodes} --actions sampled --levels test"
        test = evaluated(Path(scratch, "run"), words)
    test_return = {name: round(test[name], 2) for name in ("mean", "low", "high")}
    return {"seconds": seconds, "steps": steps, "test_return": test_return}


def _pace(goal: Goal, algo: str, preset: str) -> Pace:
    logged_at: dict[int, float] = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(_progress(goal, algo, preset, 1, scratch)) as progress,
    ):
        for elapsed, rows in progress:
            if rows:
                logged_at.setdefault(int(rows[-1]["timesteps"]), elapsed)
            if len(rows) >= PACED_ROWS:
                break
    (first, started), *_, (last, ended) = logged_at.items()
    return Pace(goal.game, round(started, 1), round((last - first) / (ended - started), 1))


def _progress(
    goal: Goal, algo: str, preset: str, seed: int, scratch: str
) -> Generator[tuple[float, list[dict[str, float]]]]:
    """Trains in `scratch`/run until it is closed, and gives the seconds and the log so far."""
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
            while run.returncode is None:
                time.sleep(POLL_SEC)
                run.poll()
                yield time.perf_counter() - started, read_rows(folder.train_log)
        finally:
            run.terminate()
    if run.returncode:
        raise RunFailed(f"train.{algo}: {last_line(errors.read_text(), run.returncode)}")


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
    for run in sorted(runs, key=lambda run: (run["goal"], run["contender"], run["seed"] or 0)):
        reached = [f"{run['seconds']:.0f}", f"{run['steps']:,}"] if run["steps"] else ["never"] * 2
        seed, test = "paced", ""
        if run["seed"] is not None:
            seed = str(run["seed"])
            test = "{mean:.2f} ({low:.2f}-{high:.2f})".format(**run["test_return"])
        yield [f"{run['goal']}, {run['score']}", run["contender"], seed, *reached, test]
