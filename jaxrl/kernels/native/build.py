"""Compiles the C++ kernels on first use, into the user's cache."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
import jaxlib

from jaxrl.backend.cache import cache_dir

SOURCES = Path(__file__).parent
CHECKSUM_BYTES = hashlib.sha256().digest_size
FLAGS = (
    "-std=c++17",
    "-O3",
    "-ffp-contract=fast",
    "-fno-strict-aliasing",
    "-fvisibility=hidden",
    "-fPIC",
    "-pthread",
    "-w",
)


class BuildError(RuntimeError):
    """The native kernel cannot be had on this machine. The message is one line."""


def compiler() -> tuple[str, ...]:
    """The compiler command, aimed at this processor. Flags in `CXX` come last, so they win."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name in chosen[:1] or ["c++", "g++", "clang++"]:
        if shutil.which(name):
            arm = platform.machine().lower() in ("arm64", "aarch64")
            target = ["-mcpu=native"] if arm else ["-march=native", "-mprefer-vector-width=512"]
            is_launcher = len(chosen) > 1 and not chosen[1].startswith("-")  # As in "ccache g++".
            return (*chosen, *target) if is_launcher else (name, *target, *chosen[1:])
    raise BuildError(f"CXX names {chosen[0]}, which was not found" if chosen else "no C++ compiler")


@functools.cache
def _macros(command: tuple[str, ...]) -> str:
    """The compiler's predefined macros, which name its version and every processor feature."""
    return run([*command, "-dM", "-E", "-x", "c++", os.devnull])


def has_bfloat16() -> bool:
    """Whether the processor has bfloat16 dot products and the compiler can use them."""
    macros = _macros(compiler())
    return "__AVX512BF16__" in macros or "__ARM_FEATURE_BF16_VECTOR_ARITHMETIC" in macros


def defines(shape: tuple[int, ...], bfloat16: bool) -> list[str]:
    """`shape` is the image's height, width and channels, then each block's channels."""
    return [f"-DSHAPE={','.join(map(str, shape))}", f"-DBFLOAT16={int(bfloat16)}"]


def library(
    shape: tuple[int, ...], bfloat16: bool, source: str = "handlers.cc", more: Sequence[str] = ()
) -> Path:
    """The shared library for one shape, by default of a trunk, compiled unless the cache has it."""
    command = [*compiler(), *FLAGS, *defines(shape, bfloat16), *more]
    # The macros keep apart machines that share a home folder but not a processor.
    return built(command, SOURCES / source, *sorted(_macros(compiler()).splitlines()))


def built(command: Sequence[str], source: Path, *facts: str) -> Path:
    """Kept while the command, the `facts`, `source` and the kernels' headers stay the same."""
    sources = [source, *sorted(SOURCES.parent.glob("*/*.h"))]
    recipe = [*command, *facts, jaxlib.__version__]
    recipe += [source.name, *(path.read_text(encoding="utf-8") for path in sources)]
    digest = hashlib.sha256("\0".join(recipe).encode()).hexdigest()[:20]
    path = cache_dir("kernels") / f"{source.stem}-{digest}.so"
    if not _is_whole(path):
        # Racing processes each build their own copy; the rename shows only whole files.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            include = ["-isystem", jax.ffi.include_dir()]
            run([*command, *include, "-shared", str(source), "-o", str(draft)])
            code = draft.read_bytes()
            draft.write_bytes(code + hashlib.sha256(code).digest())  # Loaders ignore what follows.
            draft.replace(path)
    return path


def _is_whole(path: Path) -> bool:
    """Loading a damaged library would end the process."""
    data = path.read_bytes() if path.is_file() else b""
    return hashlib.sha256(data[:-CHECKSUM_BYTES]).digest() == data[-CHECKSUM_BYTES:]


@functools.cache
def register(
    path: Path, prefix: str, ways: tuple[str, ...] = ("forward", "backward"), platform: str = "cpu"
) -> tuple[ctypes.CDLL, tuple[str, ...]]:
    """The library, and the names under which XLA knows its forward and backward passes."""
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(f"cannot load {error}") from error
    # Named after the library's digest: stable across processes, as the compilation cache needs.
    names = {way: f"jaxrl_{prefix}_{way}_{path.stem[-20:]}" for way in ways}
    for way, name in names.items():
        handler = jax.ffi.pycapsule(getattr(loaded, f"{prefix}_{way}"))
        jax.ffi.register_ffi_target(name, handler, platform=platform)
    return loaded, tuple(names.values())


def run(command: list[str]) -> str:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{command[0]} could not be run: {error.strerror}") from error
    if result.returncode:
        lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
        reason = next((line for line in lines if "error" in line), lines[0])
        raise BuildError(f"{command[0]} failed: {reason.strip()}")
    return result.stdout
