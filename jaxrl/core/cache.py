"""Where compiled kernels and XLA programs are kept between runs."""

import atexit
import functools
import glob
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax


def cache_dir(name: str) -> Path:
    """A writable folder under `$JAXRL_CACHE`, which defaults to `~/.cache/jaxrl`."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("JAXRL_CACHE") or Path(user_cache, "jaxrl"), name).absolute()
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
        jax.config.update("jax_compilation_cache_dir", str(folder := cache_dir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
        _replace_damaged_programs(folder)


def _replace_damaged_programs(folder: Path) -> None:
    """JAX warns of an entry that it cannot read, and compiles it again in every later run."""
    from jax._src import compilation_cache

    read = compilation_cache.get_executable_and_time

    def read_or_remove(cache_key: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return read(cache_key, *args, **kwargs)
        except Exception:  # Whatever the decompressor or XLA makes of it.
            for path in folder.glob(f"{glob.escape(cache_key)}*"):
                path.unlink(missing_ok=True)
            return None, None

    compilation_cache.get_executable_and_time = read_or_remove
