"""Holds a kernel to XLA's result and times both. `verdicts` runs this in a child process."""

import json
import pickle
import pkgutil
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

ROUNDS, CALLS_IN_A_ROUND = 9, 10
LEAST_SPEEDUP = 1.1
# Between the quartiles of the rounds' times. An idle GPU's are within a few percent.
MOST_SPREAD = 1.25


class Trial(NamedTuple):
    """Whether a kernel's result is XLA's, and the same work done each way."""

    agrees: bool
    ours: Callable[[], Any]
    xla: Callable[[], Any]


class Verdict(NamedTuple):
    agrees: bool
    wins: bool = False
    """It agrees, and is clearly faster."""
    reason: str = ""
    """Why it does not win."""
    speedup: float | None = None
    settled: bool = True
    """Not so after a trouble that may pass."""

    @classmethod
    def trouble(cls, reason: str) -> "Verdict":
        return cls(agrees=False, reason=reason, settled=False)


def judge(trial: Trial) -> Verdict:
    if not trial.agrees:
        return Verdict(False, reason="its result differs from XLA's")
    # In turns, so that both meet the same load. The first round compiles and warms up.
    rounds = [(seconds(trial.ours), seconds(trial.xla)) for _ in range(1 + ROUNDS)][1:]
    quick, median, slow = np.quantile(rounds, [0.25, 0.5, 0.75], axis=0)
    speedup = float(median[1] / median[0])
    if slow[0] * LEAST_SPEEDUP <= quick[1]:
        return Verdict(True, wins=True, speedup=speedup)
    if (slow > MOST_SPREAD * quick).any():
        return Verdict(True, reason="the GPU is too busy to time it", settled=False)
    return Verdict(True, reason=f"it has {speedup:.2f} times XLA's speed", speedup=speedup)


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready([work() for _ in range(CALLS_IN_A_ROUND)])
    return time.perf_counter() - started


def main() -> None:
    name, arguments, answer, time_limit = pickle.load(sys.stdin.buffer)
    signal.alarm(2 * time_limit)  # A kernel that hangs must not outlive a parent that is killed.
    try:
        verdict = judge(pkgutil.resolve_name(name)(*arguments))
    except Exception as error:
        line = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        full = "RESOURCE_EXHAUSTED" in line or "out of memory" in line.lower()
        verdict = Verdict.trouble("the GPU has no memory left to check it" if full else line)
    Path(answer).write_text(json.dumps(verdict._asdict()))
