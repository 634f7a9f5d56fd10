"""Paths that Orbax can use. It reads a folder's name as a pattern, and cannot encode every one."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

PLAIN = re.compile(r"[\w/.+=, -]+", re.ASCII)
MANIFEST = "manifest.ocdbt"


@contextlib.contextmanager
def plainly_named(folder: Path) -> Iterator[Path]:
    """The folder itself, or a link to it."""
    if PLAIN.fullmatch(str(folder := folder.absolute())):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="jaxrl-") as links:
        (link := Path(links, "checkpoints")).symlink_to(folder)
        yield link


@contextlib.contextmanager
def readable_state(state: Path) -> Iterator[Path]:
    """Under a name with brackets, format 1's arrays were written but never listed in a manifest.

    The writing process's own manifest is whole, and stands in for it.
    """
    unlisted = sorted(state.glob("ocdbt.process_*"))
    if (state / MANIFEST).exists() or len(unlisted) != 1:
        with plainly_named(state) as plain:
            yield plain
        return
    with tempfile.TemporaryDirectory(prefix="jaxrl-") as links:
        for name, path in {p.name: p for p in (*state.iterdir(), *unlisted[0].iterdir())}.items():
            Path(links, name).symlink_to(path.absolute())
        yield Path(links)
