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


def merged_by_task(rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """Rows that differ only in their first cell become one, which lists those cells."""
    tasks: dict[tuple[Any, ...], list[str]] = {}
    for task, *rest in rows:
        tasks.setdefault(tuple(rest), []).append(task)
    return [("; ".join(names), *rest) for rest, names in tasks.items()]


def escaped(text: str) -> str:
    """An underscore inside a word means nothing in Markdown, so it can stay readable."""
    markup = r"[\\`*\[\]<>|#&$~!]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, lambda match: f"\\{match[0]}", " ".join(text.split()))
