"""A process that steps some of a pool's environments, and answers requests over a pipe.

Between the run and each worker stands a keeper, which runs no environment and so is never stuck.
When the worker ends, the pipe closes or the run dies, it ends every process beneath it.
"""

import contextlib
import ctypes
import itertools
import multiprocessing
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import psutil

type Serve = Callable[[Connection], None]

EXIT_SECONDS = 5
KILL_SECONDS = 10  # A large process takes a while to free its memory.
POLL_SECONDS = 0.1
PR_SET_CHILD_SUBREAPER = 36
# A scheduler sends these to every process, and the run needs its games to save itself.
STOP_SIGNALS = (
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU),
)


class WorkerEnded(Exception):
    """Its argument is the exit status."""


class WorkerProcess:
    """The run's side. `process` is the keeper, which has called `run_worker`."""

    def __init__(
        self, connection: Connection, process: psutil.Process, scratch: Any = None
    ) -> None:
        self.connection, self.process = connection, process
        self.close = weakref.finalize(self, _end, os.getpid(), connection, process, scratch)

    def ask(self, *request: Any) -> None:
        with contextlib.suppress(OSError):  # `answer` says why.
            self.connection.send(request)

    def answer(self, while_waiting: Callable[[psutil.Process], None] = lambda _: None) -> Any:
        with contextlib.suppress(EOFError, OSError):
            while _status(self.process) is None:
                if self.connection.poll(POLL_SECONDS):
                    return self.connection.recv()
                while_waiting(self.process)
        self.close()
        raise WorkerEnded(_status(self.process))


def spawn(module: str) -> tuple[Connection, psutil.Process, Any]:
    """Runs `module` afresh, with its pipe's descriptor as its argument. For a `WorkerProcess`."""
    ours, theirs = multiprocessing.Pipe()
    # Its temporary files go in here, so that those of a worker that was killed are removed too.
    scratch = tempfile.TemporaryDirectory(prefix=f"jaxrl-{module.split('.')[1]}-")
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {"PYTHONPATH": os.pathsep.join(paths), "TMPDIR": scratch.name}
    variables |= {"OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    with theirs:
        process = psutil.Popen(
            [sys.executable, "-P", "-m", module, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | variables,
        )
    return ours, process, scratch


def close_all(workers: Sequence[WorkerProcess]) -> None:
    """All at once, since each may take its time."""
    for worker in workers:
        _hang_up(worker.connection)
    for worker in workers:
        worker.close()


def shares(num_envs: int, workers: int) -> list[slice]:
    count = min(workers, num_envs)
    edges = [num_envs * index // count for index in range(count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def run_worker(serve: Serve, connection: Connection, fork: Callable[[], int] = os.fork) -> NoReturn:
    """Makes this process the keeper of a worker, which serves until the pipe closes."""
    status = 1
    try:
        os.setsid()  # Out of the terminal's reach, as is all that an environment starts.
        os.set_inheritable(connection.fileno(), False)
        _outlast_stop_signals()
        if sys.platform == "linux":  # Orphans come to the keeper, even from another session.
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        if worker := fork():
            status = _keep(worker, connection)
        else:
            _spare_forks_the_handlers()
            with contextlib.suppress(EOFError, ConnectionError):
                serve(connection)
            status = 0
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # A fork must not return to the run's code, or call its exit handlers.


def _outlast_stop_signals() -> None:
    """With a handler: programs that an environment starts would inherit SIG_IGN."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in STOP_SIGNALS:
        signal.signal(number, _carry_on)
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _carry_on(*_: object) -> None:
    pass


def _spare_forks_the_handlers() -> None:
    """For an environment's `multiprocessing` children. A signal waits until they are ready."""

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def restore() -> None:
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is _carry_on:
                signal.signal(number, signal.SIG_DFL)
        unblock()

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS),
        after_in_parent=unblock,
        after_in_child=restore,
    )


def _keep(worker: int, connection: Connection) -> int:
    """Returns the worker's status as a shell would, once nothing is left beneath this process."""
    run, statuses, hang_ups = os.getppid(), dict[int, int](), select.poll()
    hang_ups.register(connection, select.POLLHUP)

    def reap() -> bool:
        """Says whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == worker:
                    statuses[worker] = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    while reap() and not statuses and os.getppid() == run:
        if hang_ups.poll(1000 * POLL_SECONDS):
            break
    _hang_up(connection)
    deadline = time.monotonic() + EXIT_SECONDS  # For the environments' own `close`.
    while reap():
        if statuses or time.monotonic() > deadline:
            _kill(psutil.Process().children(recursive=True))
        time.sleep(0.002)
    return statuses[worker] if statuses[worker] >= 0 else 128 - statuses[worker]


def _status(keeper: psutil.Process, seconds: float = 0) -> int | None:
    """The worker's, with a signal's number negated. None if the keeper still runs."""
    try:
        status = int(keeper.wait(seconds) or 0)
    except psutil.TimeoutExpired:
        return None
    return 128 - status if status > 128 else status


def _end(owner: int, connection: Connection, keeper: psutil.Process, scratch: Any) -> None:
    if os.getpid() != owner:
        return
    if _status(keeper) is None:
        _hang_up(connection)
        _status(keeper, 2 * EXIT_SECONDS)
    _kill(_session(keeper.pid))  # Empty, unless the keeper itself was killed or stopped.
    _status(keeper, KILL_SECONDS)
    connection.close()
    if scratch:
        scratch.cleanup()


def _hang_up(connection: Connection) -> None:
    """Unlike closing, this works while a fork holds the same end."""
    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(connection.fileno())) as end:
        end.shutdown(socket.SHUT_RDWR)


def _session(leader: int) -> list[psutil.Process]:
    """Its members, and their descendants."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                found += [member := psutil.Process(pid), *member.children(recursive=True)]
    return found


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
