"""CSV logs, which only ever grow at their end."""

import csv
import io
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.run.storage.folder import write_text
from jaxrl.support.errors import UserError

POSITION = ("seed", "timesteps")

_appending = threading.Lock()  # Seeds may log from threads.


def append_row(path: Path, row: Mapping[str, Any]) -> None:
    """None is written as an empty cell. A file that has a header keeps its columns."""
    cells = {name: f"{v:.7g}" if isinstance(v, float) else v for name, v in row.items()}
    with _appending, path.open("a+", newline="", encoding="utf-8") as file:
        file.seek(0)
        header = next(csv.reader([file.readline()]), None)
        writer = csv.DictWriter(
            file, header or list(cells), extrasaction="ignore", lineterminator="\n"
        )
        if not header:
            writer.writeheader()
        writer.writerow(cells)


def append_columns(path: Path, columns: Mapping[str, Sequence[Any]]) -> None:
    """Many rows at once, whose cells may be text."""
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def read_columns(path: Path) -> dict[str, Sequence[str]]:
    """Cells as text; a missing file has no columns."""
    rows = csv.reader(_whole_lines(path))
    return {name: cells for name, *cells in zip(*rows, strict=False)}


def read_rows(path: Path) -> list[dict[str, float]]:
    """Empty cells are read as NaN, and a missing file as no rows."""
    header, *lines = _whole_lines(path) or [""]
    return [_parse(path, header, line, number) for number, line in enumerate(lines, 2)]


def keep_rows(path: Path, last_steps: Mapping[int, int]) -> None:
    """Drops each seed's rows past its step in `last_steps`, and a row that a kill cut short."""
    if not path.exists():
        return
    lines = _whole_lines(path)
    rows = (_parse(path, lines[0], line, n, POSITION) for n, line in enumerate(lines[1:], 2))
    wanted = [row["timesteps"] <= last_steps.get(int(row["seed"]), 0) for row in rows]
    kept = lines[:1] + [line for line, keep in zip(lines[1:], wanted, strict=True) if keep]
    write_text(path, "".join(f"{line}\n" for line in kept))


def _whole_lines(path: Path) -> list[str]:
    """A last line is dropped only if it is both unended and short: an editor may drop the end."""
    if not path.exists():
        return []
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = [line for line in text.splitlines() if line.strip(", \t")]
    if (
        lines
        and not text.endswith("\n")
        and (len(lines) == 1 or lines[-1].count(",") < lines[0].count(","))
    ):
        lines.pop()
    return lines


def _parse(
    path: Path, header: str, line: str, number: int, only: tuple[str, ...] = ()
) -> dict[str, float]:
    try:
        names, cells = csv.reader(io.StringIO(f"{header}\n{line}"))
        texts = {k.strip(): v.strip() for k, v in zip(names, cells, strict=True)}
        row = {name: float(texts[name] or "nan") for name in only or texts}
        int(row["seed"] + row["timesteps"])
    except (ValueError, KeyError, OverflowError, csv.Error):
        raise UserError(
            f"{path}, row {number}, is not as the run wrote it: plain numbers between commas, "
            "under a header that has seed and timesteps."
        ) from None
    return row
