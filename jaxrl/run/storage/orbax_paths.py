"""Paths that Orbax can use. It reads a folder's name as a pattern, and cannot encode every one."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jaxrl.config.formats import unlisted_files

PLAIN = re.compile(r"[\w/.+=, -]+", re.ASCII)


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
    if not (files := unlisted_files(state)):
        with plainly_named(state) as plain:
            yield plain
        return
    with tempfile.TemporaryDirectory(prefix="jaxrl-") as links:
        for name, path in files.items():
            Path(links, name).symlink_to(path.absolute())
        yield Path(links)
