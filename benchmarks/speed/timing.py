"""Times contenders against each other.

Each runs in its own process. They take turns, one round each, so that a machine whose speed drifts
slows them all alike, and ratios are taken round by round.
"""

import contextlib
import dataclasses
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.failures import last_line
from benchmarks.speed.hardware import hardware
from jaxrl.core.environment import Pool
from jaxrl.support.progress import say

PEERS = Path(__file__).parents[1] / "peers"


@dataclasses.dataclass
class Contender:
    name: str
    command: list[str]
    job: dict[str, Any]
    """Holds at least `total_steps`, the steps in one round."""
    pool: Callable[[], Pool] | None = None
    """Opens environments that this process steps for the contender."""
    environment: dict[str, str] = dataclasses.field(default_factory=dict)


class ContenderFailed(RuntimeError):
    pass


class Running:
    """A contender's process, with empty compilation caches so that compile times are cold."""

    def __init__(self, contender: Contender, stack: contextlib.ExitStack) -> None:
        self.contender = contender
        self.answers: list[dict[str, Any]] = []
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        self._errors = Path(scratch, "stderr")
        ours, theirs = multiprocessing.Pipe()
        with theirs, self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                [*contender.command, json.dumps({**contender.job, "pool": theirs.fileno()})],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                bufsize=1,
                pass_fds=[theirs.fileno()],
                env=cold_environment(scratch) | contender.environment,
            )
        stack.callback(self._process.communicate)
        stack.callback(self._process.kill)
        if contender.pool:
            threading.Thread(target=_step_for, args=(ours, contender.pool()), daemon=True).start()

    def one_round(self) -> None:
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"\n")
        line = next((line for line in self._process.stdout if line.startswith("{")), None)
        if line is None:
            raise ContenderFailed(last_line(self._errors.read_text(), self._process.wait()))
        self.answers.append(json.loads(line))

    def result(self) -> dict[str, Any]:
        warm_up, *timed = self.answers
        seconds = [answer["seconds"] for answer in timed]
        rates = [self.contender.job["total_steps"] / value for value in seconds]
        # PyTorch compiles during its first round.
        compile_sec = warm_up.get(
            "compile_sec", max(0, warm_up["seconds"] - statistics.median(seconds))
        )
        shares = {
            part.removesuffix("_sec"): sum(answer["parts"][part] for answer in timed) / sum(seconds)
            for part in warm_up["parts"]
        }
        return {
            "steps_per_sec": spread(rates),
            "rounds": rates,
            "compile_sec": compile_sec,
            "peak_gb": timed[-1]["peak_bytes"] / 1e9,
            "time_shares": shares,
            "version": warm_up["version"],
            **{name: warm_up[name] for name in warm_up.keys() & {"program_bytes"}},
        }


def cold_environment(scratch: str) -> dict[str, str]:
    return os.environ | {
        "JAXRL_CACHE": scratch,
        "JAX_COMPILATION_CACHE_DIR": f"{scratch}/xla",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/inductor",
        "MPLBACKEND": "agg",  # A notebook names one that the peers' environments lack.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The contenders share one GPU.
    }


def _step_for(connection: Any, pool: Pool) -> None:
    with contextlib.suppress(EOFError, OSError), connection, contextlib.closing(pool):
        while True:
            actions, started = connection.recv(), time.perf_counter()
            if actions is None:
                answer = pool.reset()[0]
            else:
                step = pool.step(actions)
                answer = step.obs, step.reward, step.ended
            connection.send((answer, time.perf_counter() - started))


def race(contenders: list[Contender], rounds: int) -> dict[str, dict[str, Any]]:
    """Results by name. The first round of each warms up and is not counted."""
    if len(contenders) > 1 and hardware().platform == "tpu":  # Two processes cannot share one.
        return {c.name: race([c], rounds)[c.name] for c in contenders}
    results: dict[str, dict[str, Any]] = {contender.name: {} for contender in contenders}
    with contextlib.ExitStack() as stack:
        running: dict[str, Running] = {}
        for index in range(rounds + 1):
            for contender in contenders:
                if results[name := contender.name]:
                    continue
                say(f"{f'Round {index} of {rounds}' if index else 'Warming up'}: {name}")
                try:
                    running[name] = running.get(name) or Running(contender, stack)
                    running[name].one_round()
                except ContenderFailed as error:
                    results[name] = {"skipped": str(error)}
        return {name: result or running[name].result() for name, result in results.items()}


def spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def ratios(results: dict[str, dict[str, Any]], pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """For each pair that ran, the first's speed over the second's."""
    rounds = {name: result["rounds"] for name, result in results.items() if "rounds" in result}
    return {
        f"{ours} / {theirs}": spread(
            [a / b for a, b in zip(rounds[ours], rounds[theirs], strict=True)]
        )
        for ours, theirs in pairs
        if ours in rounds and theirs in rounds
    }
