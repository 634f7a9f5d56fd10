"""The files of a run."""

import itertools
import json
import os
import re
import time
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.train_log = self.path / "train.csv"
        self.eval_log = self.path / "evals.csv"
        self.summary = self.path / "summary.json"
        self.curves = self.path / "curves.png"
        self.checkpoints = self.path / "checkpoints"
        self.videos = self.path / "videos"

    @classmethod
    def create(cls, path: str | os.PathLike[str] | None, label: str) -> "RunFolder":
        """A new run at `path`, which must be absent or empty, or else under `runs/`."""
        try:
            folder = cls(_fresh_path(label) if path is None else path)
            folder.path.mkdir(parents=True, exist_ok=True)
            if any(folder.path.iterdir()):
                raise UserError(f"{folder.path} is not empty. Choose another run folder.")
            folder.checkpoints.mkdir()
            folder.videos.mkdir()
        except OSError as error:
            raise UserError(
                f"Cannot make the run folder {path or 'runs'}: {error.strerror}."
            ) from None
        return folder

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> "RunFolder":
        folder = cls(path)
        if not folder.config.is_file():
            problem = "has no config.yaml" if folder.path.exists() else "does not exist"
            raise UserError(f"{folder.path} is not a run folder: it {problem}.")
        return folder

    def checkpoints_of(self, seeds: range) -> Path:
        """Seeds that train as one state share their checkpoints."""
        span = f"seeds-{seeds[0]}-{seeds[-1]}" if len(seeds) > 1 else f"seed-{seeds[0]}"
        return self.checkpoints / span

    def seed_groups(self) -> list[range]:
        """The seeds of each folder of checkpoints."""
        names = (
            re.fullmatch(r"seeds?-(\d+)(?:-(\d+))?", p.name) for p in self.checkpoints.glob("*")
        )
        groups = [range(int(name[1]), int(name[2] or name[1]) + 1) for name in names if name]
        return sorted(groups, key=lambda group: group.start)


def check_format(record: dict[str, Any], source: Path) -> None:
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{source} has format version {record['format_version']}, and this jaxrl reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxrl."
        )


def _fresh_path(label: str) -> Path:
    stem = f"{re.sub(r'[^\w.-]+', '_', label)}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return path


def write_text(path: Path, text: str) -> None:
    """A reader, or a crash, sees the old file or the new one and never a part."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n")
