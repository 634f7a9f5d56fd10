"""Markdown tables, and text that must not become markup."""

import re
from collections.abc import Iterable, Sequence
from typing import Any


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """Its lines. A short row is filled with empty cells."""

    def line(cells: Sequence[Any]) -> str:
        filled = [*map(str, cells), *[""] * (len(header) - len(cells))]
        return f"| {' | '.join(filled)} |"

    return [line(header), "|" + "---|" * len(header), *map(line, rows)]


def escaped(text: str) -> str:
    """An underscore inside a word means nothing in Markdown, so it can stay readable."""
    markup = r"[\\`*\[\]<>|#&$~!]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, lambda match: f"\\{match[0]}", " ".join(text.split()))
