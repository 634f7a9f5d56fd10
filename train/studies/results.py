"""A study's finished cells. `results.json` holds all that its report needs, without the runs."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.config.data_budget import DERIVED
from jaxrl.config.fingerprint import fingerprints
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.readings import READING
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, check_format, write_text
from jaxrl.run.storage.resume import settings_then_and_now
from jaxrl.run.training import Request
from jaxrl.runners.settings import RunSettings
from jaxrl.support.errors import UserError
from jaxrl.support.files import as_json
from jaxrl.support.references import is_reference
from jaxrl.support.settings import override
from train.reporting.runs import Run, method_options, network_of, read_folder, task_options
from train.studies.grid import UNASKED, Cell, Outline

FORMAT_VERSION = 1
CURVE_POINTS = 40
UNSET = "at its default"
TASK = ("env", "distribution_mode")
PROTOCOL = (
    *TASK,
    "total_steps",
    "eval_episodes",
    "eval_actions",
    "eval_levels",
    "num_levels",
    "test_num_levels",
)
ORIGIN = ("commit", "processor", "devices", "precision", "elapsed_sec")


class Results:
    def __init__(self, root: Path, outline: Outline, reading: int = READING) -> None:
        self._reading = reading
        self.root, self.path, self._outline = root, root / "results.json", outline
        self._cells: dict[str, Any] = {}
        try:
            if self.path.exists():
                check_format(
                    stored := json.loads(self.path.read_bytes()), self.path, FORMAT_VERSION
                )
                self._cells = {name: _checked(cell) for name, cell in stored["cells"].items()}
        except UserError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise UserError(
                f"{self.path} is damaged. Move it away, and it is made again from the run folders."
            ) from None

    def folder(self, cell: Cell) -> RunFolder:
        return RunFolder(self.root / cell.name)

    def parts(self, cell: Cell) -> list[Cell]:
        """Those that were begun, each with the seeds that it had, and then one of the rest."""
        seeds, parts = cell.request.config.run.seeds, []
        first = seeds.start
        while first < seeds.stop:
            rest = cell.part(first, seeds.stop - first)
            count = self._cells.get(rest.name, {}).get("asked", {}).get("num_seeds")
            if count is None and (folder := self.folder(rest)).identity_file.exists():
                count = override(RunSettings(), read_settings(folder.config)).num_seeds
            parts.append(rest if count is None else cell.part(first, count))
            first = parts[-1].request.config.run.seeds.stop
        return parts

    def unfinished(self, cell: Cell) -> list[Cell]:
        """Of its parts. What was begun with other settings is refused."""
        return [part for part in self.parts(cell) if not self._find(part)]

    def finished(self, cell: Cell) -> bool:
        return not self.unfinished(cell)

    def has_begun_with_its_choice(self, cell: Cell) -> bool:
        """Whether what is stored under its name has the tuned values that it has."""
        if record := self._cells.get(cell.name):
            stored = record["asked"]
        elif (folder := self.folder(cell)).identity_file.exists():
            stored = json.loads(json.dumps(_decisive_settings(folder, cell.request)[0]))
        else:
            return False
        return all(stored.get(name) == value for name, value in cell.values.items())

    def _find(self, cell: Cell) -> dict[str, Any] | None:
        folder, record = self.folder(cell), self._cells.get(cell.name)
        shown = {"metric": self._outline.metric, "track": list(self._outline.track)}
        if record:
            where, values = f"{cell.name} in {self.path}", cell.request.values()
            task = {name: x for name, x in record["protocol"].items() if name in TASK}
            _require_same(where, task, {name: values.get(name, UNSET) for name in task})
            _require_same(where, record["asked"], cell.asked)
            require_same_files(where, record.get("files", {}), cell.files)
        elif folder.identity_file.exists():
            require_same_files(folder.path, folder.identity().get("files", {}), cell.files)
            _require_same(folder.path, *_decisive_settings(folder, cell.request))
        if folder.summary.exists() and not (
            record and record["scores"] and record["shown"] == shown
        ):
            record = self._cells[cell.name] = {"shown": shown} | self._read(cell, folder)
        if not record and folder.failure.exists():
            record = self._cells[cell.name] = {"shown": shown, **_failure(cell, folder)}
        if record and record["scores"] and record["shown"]["metric"] != shown["metric"]:
            raise UserError(
                f"{self.path} has no {shown['metric']} scores, and {folder.path} is gone."
            )
        return record

    def save(self, command: str) -> None:
        """A line for each cell keeps the file small and its changes readable."""
        lines = (
            f"{json.dumps(name)}:{as_json(cell, separators=(',', ':'))}"
            for name, cell in sorted(self._cells.items())
        )
        head = json.dumps(
            {"format_version": FORMAT_VERSION, "reading": self._reading, "command": command}
        )[:-1]
        write_text(self.path, f'{head}, "cells": {{\n{",\n".join(lines)}\n}}}}\n')

    def failed_seeds(self, cell: Cell) -> list[int]:
        scores = {seed for part in self.parts(cell) for seed in self._cells[part.name]["scores"]}
        return [seed for seed in cell.request.config.run.seeds if str(seed) not in scores]

    def changed_code(self, cells: list[Cell]) -> list[str]:
        """A sentence for each method whose own code is no longer what its cells ran."""
        changes = {}
        own = [c for c in cells if c.request.config.sources or is_reference(c.request.env.name)]
        for cell in [part for c in own for part in self.parts(c)]:
            folder, now = self.folder(cell), fingerprints(cell.request.config, cell.request.env)
            record = (
                folder.identity()
                if folder.identity_file.exists()
                else self._cells.get(cell.name, {})
            )
            for kind, then in record.get("code", {}).items():
                if now.get(kind, then) != then:
                    changes[cell.method, kind] = (
                        f"The code of {cell.method}'s {kind} has changed since some of its cells "
                        "ran. Their scores are those of the old code: choose another --out to "
                        "train them again."
                    )
        for cell in [part for c in cells if c.files for part in self.parts(c)]:
            if cell.name in self._cells and "files" not in self._cells[cell.name]:
                changes["files", ""] = (
                    "Some cells were stored with no checksum of their task's files, which may "
                    "have been edited since."
                )
        return list(changes.values())

    def runs(self, cells: Iterable[Cell], column: str = "episode_return") -> list[Run]:
        """One for each seed of finished `cells`, with the curve of `column`."""
        runs = []
        for cell in cells:
            values, wanted = cell.request.values(), cell.request.config.run.seeds
            about = task_options(values), network_of(values)
            for part in self.parts(cell):
                record = self._cells[part.name]
                for seed in [seed for seed in record["scores"] if int(seed) in wanted]:
                    curve = np.reshape(record["curves"].get(column, {}).get(seed, []), (2, -1)).T
                    facts = (
                        record["asked"]["algo"],
                        record["protocol"],
                        record["scores"][seed],
                        curve,
                    )
                    names = cell.task, cell.method, record.get("train_scores", {}).get(seed)
                    runs.append(
                        Run(
                            Path(part.name),
                            int(seed),
                            *facts,
                            False,
                            *names,
                            *about,
                            record.get("weights"),
                            method_options=method_options(values),
                            members=record.get("members", {}).get(seed, {}),
                        )
                    )
        return runs

    def _read(self, cell: Cell, folder: RunFolder) -> dict[str, Any]:
        runs, curves = list(read_folder(folder, self._outline.metric)), dict[str, Any]()
        rows = read_rows(folder.train_log) if cell.name.startswith("runs/") else []
        if rows and runs and runs[0].is_mix:  # Its curve is not the pooled return of its log.
            own = {(run.seed, steps): value for run in runs for steps, value in run.curve}
            rows = [
                row | {"episode_return": own.get((int(row["seed"]), row["timesteps"]), np.nan)}
                for row in rows
            ]
        for column in ("episode_return", *self._outline.track):
            if rows and column in rows[0]:
                curves[column] = {str(run.seed): _binned(rows, run.seed, column) for run in runs}
        try:
            summary = json.loads(folder.summary.read_bytes())
            origin = {name: summary[name] for name in ORIGIN}
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{folder.summary} is damaged. --resume writes it again.") from None
        if not runs:
            return _failure(cell, folder)
        held_out = {str(run.seed): run.train_score for run in runs if run.holds_out}
        members = {str(run.seed): run.members for run in runs if run.members}
        return {
            "asked": cell.asked,
            **({"code": code} if (code := folder.identity().get("code")) else {}),
            **({"files": files} if (files := folder.identity().get("files")) else {}),
            "protocol": {name: x for name, x in runs[0].settings.items() if name in PROTOCOL},
            "scores": {str(run.seed): _rounded(run.score, 7) for run in runs},
            **({"train_scores": held_out} if held_out else {}),
            **({"members": members} if members else {}),
            "curves": curves,
            "weights": runs[0].weights,
            **origin,
        }


def _failure(cell: Cell, folder: RunFolder) -> dict[str, Any]:
    """The record of a cell in which no seed has a score."""
    protocol = {"env": cell.request.env.name, "total_steps": cell.request.config.run.rounded_steps}
    record = {"asked": cell.asked, "failed": True, "protocol": protocol, "scores": {}, "curves": {}}
    return record | {"code": folder.identity().get("code", {}), "files": cell.files}


def _binned(rows: list[dict[str, float]], seed: int, column: str) -> list[list[float]]:
    """Steps and values, averaged over even shares of the rows."""
    own = np.array([(row["timesteps"], row[column]) for row in rows if row["seed"] == seed])
    own = own[np.isfinite(own[:, 1])]
    parts = np.array_split(own, min(CURVE_POINTS, len(own))) if len(own) else []
    return [[round(x[:, 0].mean()) for x in parts], [_rounded(x[:, 1].mean(), 4) for x in parts]]


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _checked(record: dict[str, Any]) -> dict[str, Any]:
    """Raises now whatever using it would raise later."""
    scores = [(int(seed), score + 0.0) for seed, score in record["scores"].items()]
    needed = (
        record["asked"]["algo"],
        record["shown"]["metric"],
        int(record["protocol"]["total_steps"]),
    )
    if not ((scores or record["failed"]) and all(needed) and np.isfinite(scores).all()):
        raise ValueError
    for by_seed in record["curves"].values():
        for curve in by_seed.values():
            np.reshape(np.array(curve, float), (2, -1))
    return record


def _decisive_settings(folder: RunFolder, request: Request) -> list[dict[str, Any]]:
    config = request.config
    then, now = settings_then_and_now(folder, config, request.env)
    then["algo"], now["algo"] = folder.identity()["algo"], config.algo
    ignored = set(UNASKED)
    if config.offline:  # The run itself filled these in.
        ignored |= {*DERIVED, *(name for name, value in now.items() if value is None)}
    return [{name: x for name, x in side.items() if name not in ignored} for side in (then, now)]


def _require_same(where: Any, then: dict[str, Any], now: dict[str, Any]) -> None:
    for name in then | now:
        if (before := then.get(name, UNSET)) != (after := now.get(name, UNSET)):
            raise UserError(
                f"{where} was trained with {name} {before}, and the study now has {after}. "
                "Undo the change, or choose another --out."
            )


def require_same_files(where: Any, then: dict[str, str], now: dict[str, str]) -> None:
    for name in [name for name in now if then.get(name, now[name]) != now[name]]:
        raise UserError(
            f"{name} has changed since {where} began, so the task is another. "
            "Undo the change, or choose another --out."
        )
