"""Runs each part in a process of its own, which frees the device and can be ended on time."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.accelerator.jobs import PARTS
from benchmarks.failures import last_line
from benchmarks.speed.our_contender import Job

WORKER = [sys.executable, "-m", "benchmarks.accelerator.worker"]
# A part may overrun its share by this factor, since most leave some of theirs unused.
OVERRUN = 1.6


def run_waves(
    waves: dict[str, dict[str, Job]], deadline: float
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields a part, a name and a row for every job, measured or not."""
    possible = {
        part: {name: job for name, job in jobs.items() if "absent" not in job}
        for part, jobs in waves.items()
    }
    weights = [PARTS[part] * bool(jobs) for part, jobs in possible.items()]
    for index, (part, jobs) in enumerate(possible.items()):
        if jobs:
            share = min(1, OVERRUN * weights[index] / sum(weights[index:]))
            for name, row in _run_wave(jobs, share * (deadline - time.monotonic())):
                yield part, name, row
        for name, job in waves[part].items():
            if name not in jobs:
                yield part, name, {"absent": job["absent"]}


def _run_wave(jobs: dict[str, Job], seconds: float) -> Iterator[tuple[str, dict[str, Any]]]:
    waiting, late = list(jobs), threading.Event()
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "stderr").open("w+") as errors:
        worker = subprocess.Popen(
            [*WORKER, json.dumps(jobs)],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=os.environ | {"TMPDIR": scratch},
            process_group=0,  # With whatever it starts.
        )

        def end() -> None:
            late.set()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.pid, signal.SIGKILL)

        timer = threading.Timer(seconds, end)
        with worker:
            try:
                timer.start()
                for line in filter(lambda line: line.startswith('["'), worker.stdout or ()):
                    name, row = json.loads(line)
                    waiting.remove(name)
                    yield name, row
                timed_out = late.is_set()
            finally:
                timer.cancel()
                end()
        errors.seek(0)
        crash = last_line(errors.read(), worker.returncode)
    for name in waiting:
        yield name, {"skipped": "out of time; raise --minutes" if timed_out else crash}
