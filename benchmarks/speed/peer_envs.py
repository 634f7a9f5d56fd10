"""Python environments for the peers, kept out of the product's own."""

import shutil
import subprocess
import sys
from pathlib import Path

import jax

from benchmarks.failures import last_line
from benchmarks.speed.hardware import hardware
from jaxrl.backend.cache import cache_dir
from jaxrl.runners.devices.hardware import cuda_extra
from jaxrl.support.progress import say

REQUIREMENTS = {
    "torch": ["torch==2.13.0", "stable-baselines3==2.9.2", "sb3-contrib==2.9.2"],
    # Rejax was written for the five-value step of gymnax 0.0.9. It gets the same JAX as we do.
    "rejax": [
        "rejax==0.1.3",
        "gymnax==0.0.9",
        f"jax=={jax.__version__}",
        "navix==4.0.0",
        "jumanji==1.1.2",
    ],
    # Brax's trainers call a function that JAX 0.10 removed.
    "brax": ["brax==0.14.2", "jax==0.9.2", "mujoco==3.17.0", "mujoco-mjx==3.17.0"],
    "sbx": ["torch==2.13.0", "stable-baselines3==2.9.2", "sbx-rl==0.28.0"],
}


class PeerUnavailable(RuntimeError):
    """The message is one line."""


def peer_python(name: str, given: list[str]) -> str:
    """The first of `given` that has the peer, or else an environment made for it in the cache."""
    for python in given:
        if _succeeds([python, "-c", f"import {name}"]):
            return python
    if given:
        raise PeerUnavailable(f"no --peer-python can import {name}")
    if name == "purejaxql":
        raise PeerUnavailable("it is in no registry, so --peer-python must name one that has it")
    name = name if name in REQUIREMENTS else "torch"  # Stable-Baselines3 shares PyTorch's.
    folder, requirements = cache_dir("peers") / name, REQUIREMENTS[name]
    if name == "rejax" and hardware().platform != "cpu":
        extra = cuda_extra() if hardware().platform == "gpu" else "tpu"
        requirements = [*requirements, f"jax[{'cuda13' if extra == 'cuda' else extra}]"]
    python, stamp = str(folder / "bin" / "python"), folder / "installed"
    if not stamp.exists() or stamp.read_text() != " ".join(requirements):
        say(f"Installing {' '.join(requirements)} into {folder}, once.")
        _run(
            [_base_python(name, folder.parent), "-m", "venv", "--clear", str(folder)], folder.parent
        )
        _run([python, "-m", "pip", "install", "--quiet", *requirements], folder.parent)
        stamp.write_text(" ".join(requirements))
    return python


def _base_python(name: str, cwd: Path) -> str:
    """The published figures used PyTorch's build for Python 3.11, so prefer that where it is."""
    older = shutil.which("python3.11")
    if name in ("torch", "sbx") and older and _succeeds([older, "-c", "import ensurepip"], cwd):
        return older
    return sys.executable


def _succeeds(command: list[str], cwd: Path | None = None) -> bool:
    try:
        _run(command, cwd)
    except PeerUnavailable:
        return False
    return True


def _run(command: list[str], cwd: Path | None) -> None:
    try:
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    except OSError as error:
        raise PeerUnavailable(f"{command[0]}: {error.strerror}") from None
    if result.returncode:
        raise PeerUnavailable(last_line(result.stderr, result.returncode))
