"""Draws users' labels in whichever installed font has their characters."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from jaxrl.support.progress import say

_drawing = threading.RLock()  # Matplotlib's settings are global.


@contextlib.contextmanager
def fonts_for(texts: Iterable[str]) -> Iterator[None]:
    import matplotlib

    families: Any = {"font.family": _families(frozenset(c for t in texts for c in t if c > "~"))}
    with _drawing, matplotlib.rc_context(families), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@functools.cache
def _families(characters: frozenset[str]) -> list[str]:
    import matplotlib
    from matplotlib import font_manager

    def lacking(wanted: frozenset[str], path: str) -> frozenset[str]:
        with contextlib.suppress(OSError, RuntimeError):
            font = font_manager.get_font(path)
            return frozenset(c for c in wanted if not font.get_char_index(ord(c)))
        return wanted

    families = list(matplotlib.rcParams["font.family"])
    if characters:
        characters = lacking(characters, font_manager.findfont(font_manager.FontProperties()))
    for entry in font_manager.fontManager.ttflist:
        plain = entry.style == "normal" and "last resort" not in entry.name.lower()
        if characters and plain and (rest := lacking(characters, entry.fname)) != characters:
            families, characters = [*families, entry.name], rest
    if characters:
        say(
            f"No installed font has {' '.join(sorted(characters)[:5])}, so figures show boxes. "
            "Install one, such as Noto, and remove Matplotlib's cache."
        )
    return families
