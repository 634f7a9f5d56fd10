"""Where compiled kernels and XLA programs are kept between runs."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

import jax
import platformdirs


def cache_dir(name: str) -> Path:
    """A writable folder under `$JAXRL_CACHE`, or else in the user's cache."""
    root = os.environ.get("JAXRL_CACHE") or platformdirs.user_cache_path("jaxrl")
    folder = Path(root, name).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return _throwaway_dir(name)
    return folder if os.access(folder, os.W_OK) else _throwaway_dir(name)


@functools.cache
def _throwaway_dir(name: str) -> Path:
    """A read-only home, as on some clusters, costs compile time and nothing else."""
    folder = tempfile.mkdtemp(prefix=f"jaxrl-{name}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def enable_compilation_cache() -> None:
    """Turns on JAX's persistent cache, unless the user has already pointed it somewhere.

    Not on several hosts. Only process 0 writes, so it alone would skip a compilation, and GPUs
    share out their autotuning: the others would wait for its part.
    """
    if jax.config.jax_compilation_cache_dir is None and jax.process_count() == 1:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
