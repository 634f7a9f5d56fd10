"""CSV logs that grow a row at a time."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def append_row(path: Path, row: Mapping[str, Any]) -> None:
    """None is written as an empty cell."""
    cells = {name: f"{v:.7g}" if isinstance(v, float) else v for name, v in row.items()}
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(cells), lineterminator="\n")
        if file.tell() == 0:
            writer.writeheader()
        writer.writerow(cells)


def read_rows(path: Path) -> list[dict[str, float]]:
    """Empty cells are read as NaN, and a missing file as no rows."""
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return [{k: float(v or "nan") for k, v in row.items()} for row in csv.DictReader(file)]
