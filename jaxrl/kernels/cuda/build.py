"""Compiles the CUDA kernels on first use, into the user's cache."""

import ctypes
import functools
import importlib.util
import shutil
from collections.abc import Sequence
from pathlib import Path

import jax

from jaxrl.kernels.native import build as native
from jaxrl.kernels.native.build import BuildError

SOURCES = Path(__file__).parent
FLAGS = ("-std=c++17", "-O3", "-w", "-Xcompiler=-fPIC,-fvisibility=hidden")
LEAST_CAPABILITY = 8.0  # Ampere brought bfloat16.


def has_gpu() -> bool:
    """Whether JAX computes on an NVIDIA GPU."""
    return "cuda" in jax.local_devices()[0].client.platform_version.lower()


def multiprocessors() -> int:
    return jax.local_devices()[0].core_count


def capability() -> str:
    return jax.local_devices()[0].compute_capability


def compiler() -> list[str]:
    """The `nvcc` that came with JAX, which suits its driver, or else the one on the path."""
    package = importlib.util.find_spec("nvidia")
    for root in package.submodule_search_locations or () if package else ():
        if (nvcc := Path(root, "cu13", "bin", "nvcc")).exists():
            return [str(nvcc), f"-L{nvcc.parents[1] / 'lib'}"]
    if found := shutil.which("nvcc"):
        return [found]
    raise BuildError("no nvcc")


def toolchain() -> str:
    """The version of `nvcc`. Raises `BuildError` where no kernel could be built for this GPU."""
    if float(capability()) < LEAST_CAPABILITY:
        raise BuildError(f"this GPU's compute capability is under {LEAST_CAPABILITY}")
    return native.run([*compiler(), "--version"])


@functools.cache
def load(name: str, ways: tuple[str, ...], *defines: str) -> tuple[ctypes.CDLL, Sequence[str]]:
    """The library of `name`.cu, and the names under which XLA knows its `ways`."""
    version = toolchain()
    target = f"-arch=sm_{capability().replace('.', '')}"
    command = [*compiler(), *FLAGS, target, "-include", str(SOURCES / "device.h"), *defines]
    return native.register(
        native.built(command, SOURCES / f"{name}.cu", version), name, ways, "CUDA"
    )
