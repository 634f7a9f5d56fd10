"""Measures one part's jobs, and prints a line of JSON for each."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.accelerator import checks, timings
from benchmarks.peers.worker import read_job
from benchmarks.speed.our_contender import Job
from jaxrl.backend.cache import enable_compilation_cache

CHECKS = {
    "parity": checks.parity,
    "games": checks.games,
    "resume": checks.resume,
    "learning": checks.learning,
}
TIMINGS: dict[str, Callable[[Job], timings.Timing]] = {
    "peak": timings.peak,
    "network": timings.network,
    "training": timings.training,
}


def main() -> None:
    jobs, timed = read_job(), {}
    if any(job["kind"] == "pytorch" for job in jobs.values()):  # JAX must leave it the device.
        for name, job in jobs.items():
            with _skipping_on_error(name):
                _answer(name, timings.pytorch(job))
        return
    enable_compilation_cache()
    for name, job in jobs.items():
        with _skipping_on_error(name):
            if job["kind"] in CHECKS:
                _answer(name, CHECKS[job["kind"]](job))
            else:
                timed[name] = TIMINGS[job["kind"]](job)
    # They compile side by side, and nothing is timed until all have.
    for timing in timed.values():
        for program in timing.programs:
            with contextlib.suppress(Exception):  # Its measurement meets the same error.
                program.wait()
    for name in list(timed):
        with _skipping_on_error(name):
            _answer(name, timed.pop(name).measure())


@contextlib.contextmanager
def _skipping_on_error(name: str) -> Iterator[None]:
    """Such as a size that does not fit in memory."""
    try:
        yield
    except Exception as error:
        _answer(name, {"skipped": f"{type(error).__name__}: {error}".splitlines()[0][:200]})


def _answer(name: str, row: dict[str, Any]) -> None:
    print(f"\n{json.dumps([name, row])}", flush=True)


if __name__ == "__main__":
    main()
