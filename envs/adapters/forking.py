"""A worker as a fork of this process, so that it has all that the user's script has set up.

A fork lacks this process's threads, and must not share its connections or its accelerator. Code
that needs any of those is found out: by `explain` if it raises, and by `is_deadlocked` if it waits.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import gc
import multiprocessing
import os
import platform
import signal
import stat
import sys
import threading
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path

import jax
import numpy as np
import psutil

from envs.adapters.gymnasium_state import global_generators
from envs.adapters.worker_process import STOP_SIGNALS, Serve, WorkerProcess, run_worker

FUTEX_CALL = {"x86_64": "202", "aarch64": "98", "ppc64le": "221"}.get(platform.machine())
FUTEX_PRIVATE_FLAG = 128
QUIET_SECONDS = 10


def fork_workers(serves: list[Serve]) -> list[WorkerProcess]:
    for stream in (sys.stdout, sys.stderr):  # A logging handler would write their text again.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    # The lock halts other seeds' threads at their next step, and none is halfway through one.
    with global_generators:
        deadline, workers = time.monotonic() + QUIET_SECONDS, []
        for serve in serves:
            _wait_for_other_threads(deadline)
            workers.append(_fork_worker(serve))
    return workers


def explain(error: Exception) -> str | None:
    """What the fork lacks, if that is why it raised `error`."""
    if isinstance(error, jax.errors.JaxRuntimeError) or "no_tracing" in str(error):
        return "it calls JAX, which works only in the main process."
    if isinstance(error, OSError) and error.errno in (errno.EBADF, errno.ENOTSOCK):
        return "it uses a pipe or a socket that the main process opened."
    return None


def is_deadlocked(keeper: psutil.Process) -> bool:
    """Whether each of the worker's threads waits, with no time limit, for another to wake it."""
    try:
        worker = min(keeper.children(), key=psutil.Process.create_time)
        switches = _context_switches(worker.pid)
        for thread in switches:
            call, *arguments = (thread / "syscall").read_text().split()
            if call != FUTEX_CALL:
                return False
            _, operation, _, timeout = (int(argument, 16) for argument in arguments[:4])
            if timeout or not operation & FUTEX_PRIVATE_FLAG:
                return False
        # They are read one by one, so none may have woken meanwhile.
        return bool(switches) and switches == _context_switches(worker.pid)
    except (OSError, ValueError, psutil.Error):
        return False


def _context_switches(pid: int) -> dict[Path, list[str]]:
    return {
        thread: [
            line
            for line in (thread / "status").read_text().splitlines()
            if line.startswith("State") or "ctxt_switches" in line
        ]
        for thread in Path(f"/proc/{pid}/task").iterdir()
    }


def _wait_for_other_threads(deadline: float) -> None:
    """A fork stops OpenBLAS's threads, which hangs whatever they are computing, such as a QR."""
    quiet = 0
    while quiet < 3 and time.monotonic() < deadline:
        time.sleep(0.002)
        others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
        quiet = 0 if any(map(_is_running, others)) else quiet + 1


def _is_running(thread: str) -> bool:
    try:
        return b") R " in Path("/proc/self/task", thread, "stat").read_bytes()
    except OSError:
        return False


def _fork_worker(serve: Serve) -> WorkerProcess:
    ours, theirs = multiprocessing.Pipe()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # Until it has its own handlers.
    try:
        if not (pid := _fork()):
            try:
                _separate_descriptors(keep=theirs.fileno())
                run_worker(functools.partial(_serve_apart, serve), theirs, _fork)
            finally:
                os._exit(1)
        return WorkerProcess(ours, psutil.Process(pid))
    finally:
        theirs.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _serve_apart(serve: Serve, connection: Connection) -> None:
    np.random.seed()  # Or copies that share it would draw alike in every worker.
    for library in _openblas_libraries():
        _use_one_thread(library)
    # New streams, since a thread that is gone may have held the lock of an old one.
    with (
        open(1, "w", buffering=1, errors="backslashreplace", closefd=False) as out,
        open(2, "w", buffering=1, errors="backslashreplace", closefd=False) as err,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        jax.no_tracing(True),  # These two make JAX raise, where it would hang or crash.
        jax.transfer_guard("disallow_explicit"),
    ):
        serve(connection)


def _fork() -> int:
    """The child never collects what it inherits, whose finalisers are the parent's to run."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's and JAX's, about threads.
            if not (pid := os.fork()):
                gc.freeze()
        return pid
    finally:
        if collecting:
            gc.enable()


def _separate_descriptors(keep: int) -> None:
    """Gives files their own positions and no locks, and makes pipes and sockets unusable.

    None is closed, or a new file could take a number that an inherited object still uses.
    """
    inherited = set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, keep}
    for number in inherited:
        with contextlib.suppress(OSError):  # The listing's own has gone.
            kind, flags = os.fstat(number).st_mode, fcntl.fcntl(number, fcntl.F_GETFL)
            if stat.S_ISFIFO(kind) or stat.S_ISSOCK(kind):
                _replace(number, os.open(os.devnull, os.O_PATH))
            # A log that is not appended to needs its shared position, or it would be overwritten.
            elif stat.S_ISREG(kind) and (flags & os.O_APPEND or not flags & os.O_WRONLY):
                own = os.open(f"/proc/self/fd/{number}", flags & (os.O_ACCMODE | os.O_APPEND))
                os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                _replace(number, own)


def _replace(number: int, other: int) -> None:
    os.dup2(other, number, inheritable=False)
    os.close(other)


def _openblas_libraries() -> set[str]:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return {line.split(maxsplit=5)[-1] for line in maps if "openblas" in line}


def _use_one_thread(library: str) -> None:
    """There is a worker for each core. It is too late for OPENBLAS_NUM_THREADS."""
    for name in ("openblas_set_num_threads", "scipy_openblas_set_num_threads"):
        for suffix in ("", "64_"):
            with contextlib.suppress(AttributeError, OSError):
                getattr(ctypes.CDLL(library), name + suffix)(1)
