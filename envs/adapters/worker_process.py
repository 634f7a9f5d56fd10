"""A process that steps some of a pool's environments, and answers requests over a pipe."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

EXIT_SECONDS = 5


class WorkerEnded(Exception):
    """Its argument is the exit status."""


class WorkerProcess:
    """Runs `module`, which calls `run_worker`. No fork: a child cannot use its parent's threads."""

    def __init__(self, module: str, stdout: int | None = None) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        # Its temporary files go in here, so that those of a worker that was killed are removed too.
        scratch = tempfile.TemporaryDirectory(prefix=f"jaxrl-{module.split('.')[1]}-")
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables = {"PYTHONPATH": os.pathsep.join(paths), "TMPDIR": scratch.name}
        variables |= {"OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                pass_fds=[theirs.fileno()],
                env=os.environ | variables,
            )
        self.close = weakref.finalize(self, _end, self._connection, self.process, scratch)

    def ask(self, *request: Any) -> None:
        with contextlib.suppress(OSError):  # `answer` says why.
            self._connection.send(request)

    def answer(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            self.close()
            raise WorkerEnded(self.process.returncode) from None


def _end(connection: Any, process: subprocess.Popen, scratch: Any) -> None:
    connection.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_SECONDS)
    process.kill()
    process.wait()
    scratch.cleanup()


def shares(num_envs: int, workers: int) -> list[slice]:
    count = min(workers, num_envs)
    edges = [num_envs * index // count for index in range(count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def run_worker(serve: Callable[[Connection], None]) -> None:
    """Serves until the pipe closes."""
    # A terminal or a scheduler signals every process, and the run needs its games to save itself.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
