"""The files of a run, and the right to write them."""

import contextlib
import fcntl
import itertools
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.core.readings import READING
from jaxrl.support.errors import UserError
from jaxrl.support.files import PathLike, as_json, local_path

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path)
        self.identity_file = self.path / "run.json"
        self.config = self.path / "config.yaml"
        self.train_log = self.path / "train.csv"
        self.eval_log = self.path / "evals.csv"
        self.curriculum_log = self.path / "curriculum.csv"
        self.episode_log = self.path / "episodes.csv"
        self.summary = self.path / "summary.json"
        self.failure = self.path / "failure.json"
        self.curves = self.path / "curves.png"
        self.checkpoints = self.path / "checkpoints"
        self.videos = self.path / "videos"
        self.task = self.path / "task"
        self._lock = self.path / ".lock"
        self._made: list[Path] = []
        """What this process has added, the innermost first."""

    @classmethod
    def existing(cls, path: PathLike) -> "RunFolder":
        folder = cls(path)
        for needed in (folder.path, folder.identity_file, folder.config):
            if not needed.exists():
                problem = "does not exist" if needed == folder.path else f"has no {needed.name}"
                near = [
                    *folder.path.glob("*/run.json"),
                    *(p / "run.json" for p in folder.path.parents),
                ]
                runs = [file.parent for file in near if os.path.isfile(file)]
                hint = f" Did you mean {runs[0]}?" if runs and folder.path.exists() else ""
                raise UserError(f"{folder.path} is not a run folder: it {problem}.{hint}")
        return folder

    @classmethod
    def fresh(cls, label: str) -> "RunFolder":
        """An empty folder under `runs/` that no other run has taken."""
        missing = _missing(Path("runs"))
        stem = f"{re.sub(r'[^\w.-]+', '_', label)[:80]}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            folder = cls(Path("runs", stem if attempt == 1 else f"{stem}-{attempt}"))
            with folder._explained(), contextlib.suppress(FileExistsError):
                folder.path.mkdir(parents=True)
                break
        folder._made = [folder.path, *missing]
        return folder

    def require_unused(self) -> None:
        if self.identity_file.exists():
            raise UserError(
                f"{self.path} already holds a run. Use --resume, or choose another folder."
            )
        with self._explained():
            if self.path.exists() and any(path != self._lock for path in self.path.iterdir()):
                raise UserError(f"{self.path} is not empty. Choose another run folder.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock however the process ends, so none is ever stale."""
        with self._explained():
            self._made = _missing(self._lock) + self._made
            self.path.mkdir(parents=True, exist_ok=True)
            file = self._lock.open("a")
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"{self.path} is in use by a run that is still going.") from None
            except OSError:
                pass  # Some cluster file systems have no locks.
            try:
                yield
            except UserError:
                self._undo()
                raise

    def _undo(self) -> None:
        """A refusal leaves nothing behind, unless training had begun."""
        if self.identity_file in self._made:
            if self.train_log.exists() or self.seed_groups():
                return
            for folder in (self.checkpoints, self.task):
                shutil.rmtree(folder, ignore_errors=True)
        for path in self._made:
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()

    def initialise(self, algo: str, config_text: str, parent: Any = None, **facts: Any) -> None:
        self.require_unused()
        self._made = [self.videos, self.identity_file, self.config, *self._made]
        write_text(self.config, config_text)
        identity = {"format_version": FORMAT_VERSION, "algo": algo, "id": secrets.token_hex(6)}
        identity |= {"reading": READING, **facts}
        write_json(self.identity_file, identity | ({"parent": parent} if parent else {}))

    def identity(self) -> dict[str, Any]:
        """Its `format_version`, `algo`, `id` and `reading`, and any `parent`, `code` or `files`."""
        try:
            identity = json.loads(self.identity_file.read_bytes())
            check_format(identity, self.path)
            return {"reading": 1} | identity | {name: identity[name] for name in ("algo", "id")}
        except UserError:
            raise
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{self.identity_file} is damaged.") from None

    def checkpoints_of(self, seeds: range) -> Path:
        """Seeds that train as one state share their checkpoints."""
        span = f"seeds-{seeds[0]}-{seeds[-1]}" if len(seeds) > 1 else f"seed-{seeds[0]}"
        return self.checkpoints / span

    def earlier_summary(self, steps: int) -> Path:
        return self.path / f"summary-{steps}.json"

    def earlier_ends(self) -> list[int]:
        """The steps at which the run had finished before it was extended."""
        names = (re.fullmatch(r"summary-(\d+)\.json", path.name) for path in self.path.glob("*"))
        return sorted(int(name[1]) for name in names if name)

    def saved_seeds(self) -> list[int]:
        return [seed for group in self.seed_groups() for seed in group]

    def seed_groups(self) -> list[range]:
        """The seeds of each folder that holds a checkpoint."""
        names = (
            re.fullmatch(r"seeds?-(\d+)(?:-(\d+))?", p.name)
            for p in self.checkpoints.glob("*")
            if saved_steps(p)
        )
        groups = [range(int(name[1]), int(name[2] or name[1]) + 1) for name in names if name]
        return sorted(groups, key=lambda group: group.start)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"Cannot use {self.path} as a run folder: {error.strerror}.") from None


def _missing(path: Path) -> list[Path]:
    return [each for each in (path, *path.parents) if not os.path.lexists(each)]


def saved_steps(folder: Path) -> list[int]:
    """The steps of the finished checkpoints in `folder`, oldest first."""
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def check_format(record: dict[str, Any], source: Path, newest: int = FORMAT_VERSION) -> None:
    if record["format_version"] > newest:
        raise UserError(
            f"{source} has format version {record['format_version']}, and this jaxrl reads up to "
            f"{newest}. Upgrade jaxrl."
        )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. A reader, or a crash, sees the old file or the new, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, data: Any) -> None:
    write_text(path, as_json(data, indent=2, ensure_ascii=False) + "\n")
