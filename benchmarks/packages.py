"""Installs a large package into the cache, where no other run finds and tries it."""

import subprocess
import sys
from pathlib import Path

from benchmarks.failures import last_line
from jaxrl.backend.cache import cache_dir
from jaxrl.support.errors import UserError
from jaxrl.support.progress import say


def installed_apart(requirement: str, name: str, *flags: str) -> Path:
    """The folder that holds it. pip fills that only once it has everything."""
    folder = cache_dir("peers") / name
    if not any(folder.glob("*.dist-info")):
        say(f"Installing {requirement} into {folder}, once.")
        words = ["install", "--quiet", *flags, "--target", str(folder), requirement]
        done = subprocess.run([sys.executable, "-m", "pip", *words], capture_output=True, text=True)
        if done.returncode:
            reason = last_line(done.stderr, done.returncode)
            raise UserError(f"pip could not install {requirement} (for x86-64 Linux). {reason}")
    return folder
