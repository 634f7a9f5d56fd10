"""Whether a CUDA kernel is right and fast on this kind of GPU: asked of a child, and cached."""

import contextlib
import fcntl
import hashlib
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxrl.backend.cache import cache_dir
from jaxrl.kernels.cuda import build
from jaxrl.kernels.cuda.trial import Verdict
from jaxrl.kernels.native.build import BuildError
from jaxrl.support.progress import say

ROOT = Path(__file__).resolve().parents[3]
CHILD = [sys.executable, "-P", "-c", "from jaxrl.kernels.cuda.trial import main; main()"]
TIME_LIMIT = 300
# Even a settled verdict ends, since a steady load on the GPU may have skewed its timing.
SETTLED_SECONDS, TROUBLE_SECONDS = 7 * 24 * 3600, 3600

_known: dict[tuple[Any, ...], Verdict] = {}  # A process keeps to what it has been told.


def verdict(trial: str, *arguments: Any, needed: bool = False) -> Verdict:
    """`trial` is the `module:function` that makes a `Trial` of `arguments`.

    A kernel that is `needed` is not refused for an earlier trouble, but tried again.
    """
    known = _known.get(key := (trial, *arguments))
    if known is None or (needed and not known.agrees):
        _known[key] = _cached(trial, arguments, needed)
    return _known[key]


def _cached(trial: str, arguments: tuple[Any, ...], needed: bool) -> Verdict:
    try:
        path = cache_dir("verdicts") / f"{_digest(trial, arguments)}.json"
    except BuildError as error:
        return Verdict.trouble(str(error))
    asked = time.time()
    with _locked(path.with_suffix(".lock")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(path.read_bytes())
            found = Verdict(**stored["verdict"])
            patience = 0 if needed and not found.agrees else TROUBLE_SECONDS
            if asked - stored["time"] <= (SETTLED_SECONDS if found.settled else patience):
                return found
        say(f"Checking a CUDA kernel against XLA on this GPU, for {TIME_LIMIT} s at most.")
        found = _in_child(trial, arguments)
        record = {"trial": trial, "time": time.time(), "verdict": found._asdict()}
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (draft := Path(folder, path.name)).write_text(json.dumps(record))
            draft.replace(path)
    return found


def _digest(trial: str, arguments: tuple[Any, ...]) -> str:
    """Of all that a verdict depends on. The code beside a trial holds XLA's side of it."""
    beside = ROOT.joinpath(*trial.partition(":")[0].split(".")).parent.glob("*.py")
    kernels = (x for x in build.SOURCES.parent.rglob("*") if x.suffix in (".py", ".cu", ".h"))
    sources = [path.read_text(encoding="utf-8") for path in sorted([*beside, *kernels])]
    software = build.toolchain(), jax.__version__, os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr((trial, arguments, _gpu(), software, sources)).encode()).hexdigest()


def _gpu() -> tuple[Any, ...]:
    device, driver = jax.local_devices()[0], Path("/proc/driver/nvidia/version")
    versions = device.client.platform_version, os.access(driver, os.R_OK) and driver.read_text()
    return device.device_kind, build.multiprocessors(), *versions


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Runs that start together share one trial, rather than spoil each other's timings."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX)
        yield


def _in_child(trial: str, arguments: tuple[Any, ...]) -> Verdict:
    """A kernel's fault would spoil this process's CUDA context for good, or end it."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            answer = Path(folder, "verdict.json")
            status = subprocess.run(
                CHILD,
                input=pickle.dumps((trial, arguments, answer, TIME_LIMIT)),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_child_variables(jax.local_devices()[0]),
                timeout=TIME_LIMIT,
            ).returncode
            if status == -signal.SIGINT:  # Ctrl-C says nothing about the kernel.
                raise KeyboardInterrupt
            if status:
                how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                return Verdict.trouble(f"its check crashed: {how}")
            return Verdict(**json.loads(answer.read_bytes()))
    except subprocess.TimeoutExpired:
        return Verdict.trouble(f"its check did not end in {TIME_LIMIT} s")
    except OSError as error:
        return Verdict.trouble(f"its check could not run: {error.strerror}")


def _child_variables(device: Any) -> dict[str, str]:
    """It sees only `device`, and takes memory as it needs it, from what this process has left."""
    variables = {name: x for name, x in os.environ.items() if not name.endswith("_MEM_FRACTION")}
    index, visible = device.local_hardware_id, os.environ.get("CUDA_VISIBLE_DEVICES")
    return variables | {
        "CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index),
        "JAX_PLATFORMS": "cpu" if device.platform == "cpu" else "cuda",
        "JAX_ENABLE_X64": "0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # Ours come first, since a user's project may have an `envs` of its own.
        "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])]),
    }
