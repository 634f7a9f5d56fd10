"""Where a benchmark writes."""

import os
from pathlib import Path

from jaxrl.support.errors import UserError


def writable(name: str | None) -> Path | None:
    """A results file, checked before the long work and not after it."""
    path = Path(name).expanduser() if name else None
    if path and (path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK))):
        raise UserError(f"Cannot write {path}. Name a file in a folder that exists.")
    return path


def made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}.") from None
    return folder
