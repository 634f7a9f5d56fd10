"""Lets processes share a machine's GPUs. All of it must come before JAX starts."""

import contextlib
import fcntl
import itertools
import os
import socket
from collections.abc import Iterator
from urllib.parse import quote

from jaxrl.backend.cache import cache_dir
from jaxrl.runners.devices import hardware

_locks = contextlib.ExitStack()  # Held until the process ends, however it does.


def allocate_on_demand() -> None:
    """By default JAX takes three quarters of every GPU's memory at once."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def use_only(gpus: list[str]) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)


def claim_gpus(count: int) -> None:
    """Keeps this process to the `count` GPUs that the fewest others have claimed."""
    allocate_on_demand()  # It cannot know whether another will come to share them.
    if len(gpus := hardware.visible_gpus()) > count:
        use_only(list(itertools.islice(_claims(_emptiest_first(gpus)), count)))


def _emptiest_first(gpus: list[str]) -> list[str]:
    """Other programs claim nothing, but their memory shows."""
    used = zip(hardware.query("uuid"), hardware.query("memory.used"), strict=False)
    megabytes = {gpu: int(amount) for gpu, amount in used if amount.isdigit()}
    return sorted(gpus, key=lambda gpu: megabytes.get(gpu, 0))


def _claims(gpus: list[str]) -> Iterator[str]:
    """Every GPU's first place is taken before any second one."""
    claimed = set[str]()
    for place in itertools.count():
        for gpu in gpus:
            if gpu not in claimed and _lock(f"{socket.gethostname()}-{gpu}-{place}"):
                claimed.add(gpu)
                yield gpu


def _lock(name: str) -> bool:
    try:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context((cache_dir("gpus") / quote(name, safe="")).open("a"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _locks.push(stack.pop_all())
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # Some file systems have no locks.
    return True
