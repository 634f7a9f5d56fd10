"""Reads run folders, and sorts their seeds into tasks and methods."""

import collections
import dataclasses
import json
import math
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from envs.procgen import GAMES, ProcgenOptions, published
from envs.procgen.scores import SCORE_RANGES
from envs.registry import FAMILIES
from jaxrl.config.groups import INCIDENTAL, RunSettings
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.environment import Published, Split
from jaxrl.core.errors import UserError, counted
from jaxrl.core.progress import say
from jaxrl.core.settings import option_types, override
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder

# The training score is the mean return over this last share of the budget.
TRAINING_TAIL = 0.1
LACKS = {
    "eval": "has no final evaluation. Try --metric train",
    "train": "ended no episode in the last tenth of its training",
}
TASK_SETTINGS = frozenset([*option_types(ProcgenOptions), "eval_levels"])
NOT_THE_METHOD = INCIDENTAL | TASK_SETTINGS | {"env", "seed", "num_seeds", "estimator", "data"}
NOT_THE_METHOD |= {
    name for group in FAMILIES.values() for name in getattr(group, "free_on_resume", ())
}


@dataclasses.dataclass
class Run:
    """One seed."""

    folder: Path
    seed: int
    algo: str
    settings: dict[str, Any]
    score: float
    curve: np.ndarray
    """Rows of steps and training return."""
    extended: bool
    """It had finished once, and was then given a larger budget."""
    task: str = ""
    method: str = ""
    train_score: float | None = None
    """On the training levels: the final evaluation there, or else the training return."""

    @property
    def env(self) -> str:
        return str(self.settings.get("env"))

    @property
    def protocol(self) -> str:
        """The budget and the evaluation behind the score."""
        text = f"{int(self.settings['total_steps']):,} steps"
        if self.extended:
            text += " (extended after a first end, which changes an annealed rate)"
        if "eval_episodes" in self.settings:
            episodes, actions = self.settings["eval_episodes"], self.settings.get("eval_actions")
            text += f", then {counted(int(episodes), f'{actions} episode')}"
            if self.env in (*GAMES, "racer", "minihack"):
                levels = str(self.settings.get("eval_levels")).replace("both", "test and train")
                text += f" on {levels} levels"
        if self.env in GAMES and "num_levels" in self.settings:
            train, test = (self._count(name) or "all" for name in ("num_levels", "test_num_levels"))
            text += f"; training levels: {train}, test levels: {test}"
        return text

    @property
    def tests_generalisation(self) -> bool:
        """Whether it trained on some of Procgen's levels, and was scored on others."""
        held_out = self.settings.get("eval_levels") in ("test", "both")
        known = self.score_range and self.train_score is not None
        return bool(known and held_out and self._count("num_levels"))

    def published(self, split: Split = "train") -> Published | None:
        if self.env not in GAMES or "num_levels" not in self.settings:
            return None
        sampled = self.settings.get("eval_actions") == "sampled"
        if split == "test" and (self._count("test_num_levels") or not sampled):
            return None
        mode = str(self.settings.get("distribution_mode"))
        return published.returns(self.env, mode, self._count("num_levels"), split)

    def normalised(self, score: Any) -> Any:
        span = self.score_range
        return span and (score - span[0]) / (span[1] - span[0])

    def _count(self, name: str) -> int:
        return int(self.settings.get(name, 0))

    @property
    def score_range(self) -> tuple[float, float] | None:
        return SCORE_RANGES.get(str(self.settings.get("distribution_mode")), {}).get(self.env)


def find_folders(paths: Iterable[Path]) -> list[RunFolder]:
    """A path is a run, or a folder with runs somewhere beneath it."""
    found: dict[Path, Path] = {}
    for path in paths:
        inside = sorted(file.parent for file in path.rglob("run.json")) if path.is_dir() else []
        if trials := [folder for folder in inside if _is_tuning(folder, path)]:
            say(f"Left out: {counted(len(trials), 'run')} that a study's settings were tuned on.")
        for folder in [f for f in inside if f not in trials] if inside else [path]:
            found.setdefault(folder.resolve(), folder)
    return [RunFolder.existing(found[resolved]) for resolved in sorted(found)]


def _is_tuning(folder: Path, asked: Path) -> bool:
    """Whether it is a tuning cell, `tuning/ENV/METHOD/CHOICE`, of a study at or beneath `asked`."""
    within = folder.relative_to(asked).parts
    if within[-4:-3] != ("tuning",):
        return False
    study = folder.parents[3]
    return "=" in within[-1] or (study / "results.json").exists()


def failed_seeds(folders: list[RunFolder], runs: list[Run]) -> list[str]:
    """Those of finished runs that have no score."""
    scored = {(run.folder, run.seed) for run in runs}
    return [
        f"seed {seed} of {folder.path}"
        for folder in folders
        if folder.summary.exists() or folder.failure.exists()
        for seed in override(RunSettings(), read_settings(folder.config)).seeds
        if (folder.path, seed) not in scored
    ]


def read_runs(folders: list[RunFolder], metric: str) -> tuple[list[Run], list[Path]]:
    """The named seeds of the finished runs, and the folders of the unfinished."""
    unfinished = [
        folder.path
        for folder in folders
        if not (folder.summary.exists() or folder.failure.exists())
    ]
    runs = [run for f in folders if f.summary.exists() for run in read_folder(f, metric)]
    if not runs and not unfinished:
        raise UserError("No run has a score: they diverged, or were only for tuning.")
    if not runs:
        names = " ".join(shlex.quote(str(path)) for path in unfinished)
        raise UserError(f"No run has finished. These can carry on with --resume: {names}")
    _name_tasks(runs)
    _name_methods(runs)
    seen: dict[tuple[str, str, int], Run] = {}
    for run in runs:
        if (twin := seen.setdefault((run.task, run.method, run.seed), run)) is not run:
            raise UserError(
                f"{twin.folder} and {run.folder} both hold seed {run.seed} of {run.method} on "
                f"{run.task}. They are not independent, so leave one out."
            )
    return [seen[key] for key in sorted(seen)], unfinished


def read_folder(folder: RunFolder, metric: str) -> Iterable[Run]:
    algo, settings = folder.identity()["algo"], read_settings(folder.config)
    run, train, evals = (
        override(RunSettings(), settings),
        read_rows(folder.train_log),
        read_rows(folder.eval_log),
    )
    settings = {"agent": None, "network": None, **settings, "total_steps": str(run.rounded_steps)}
    if metric == "train":
        settings = {name: value for name, value in settings.items() if not name.startswith("eval_")}
    completed_at, failed = _ends(folder, "completed_at"), _ends(folder, "failed_at")
    for seed in [seed for seed in run.seeds if seed not in failed]:
        end = completed_at.get(seed, run.rounded_steps)
        rows = [row for row in train if row["seed"] == seed and row.get("episodes", 0) > 0]
        last = [r for r in evals if (r["seed"], r["timesteps"]) == (seed, end)]
        tail = [r for r in rows if r["timesteps"] > (1 - TRAINING_TAIL) * end]
        training = _mean(tail, "episode_return", weight="episodes")
        score = _mean(last, "eval_mean") if metric == "eval" else training
        if score is None:
            raise UserError(f"Seed {seed} in {folder.path} {LACKS[metric]}.")
        if not math.isfinite(score):
            continue
        curve = np.reshape([(row["timesteps"], row["episode_return"]) for row in rows], (-1, 2))
        extended = bool(folder.earlier_ends())
        train_score = _mean(last, "eval_train_mean") if run.eval_levels == "both" else training
        yield Run(
            folder.path, seed, algo, settings, score, curve, extended, train_score=train_score
        )


def _mean(rows: list[dict[str, float]], column: str, weight: str = "") -> float | None:
    values, weights = [r.get(column, math.nan) for r in rows], [r.get(weight, 1) for r in rows]
    return float(np.average(values, weights=weights)) if rows else None


def uneven_options(runs: list[Run]) -> dict[str, list[str]]:
    """By task, the environment's options that its runs do not share, such as a difficulty."""
    options = {name for group in FAMILIES.values() for name in option_types(group)}
    uneven = {
        task: _differing(
            [run for run in runs if run.task == task],
            lambda _: None,
            (options - NOT_THE_METHOD).__contains__,
        )
        for task in sorted({run.task for run in runs})
    }
    return {task: names for task, names in uneven.items() if names}


def _ends(folder: RunFolder, how: str) -> dict[int, int]:
    """The steps at which seeds ended before their budget did."""
    try:
        seeds = json.loads(folder.summary.read_bytes()).get("seeds", ())
        return {row["seed"]: row[how] for row in seeds if how in row}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{folder.summary} is damaged. --resume writes it again.") from None


def _differing(
    runs: list[Run], group: Callable[[Run], Any], counts: Callable[[str], bool]
) -> list[str]:
    """The settings that take several values within some one group."""
    values = collections.defaultdict(set)
    for run in runs:
        for name in filter(counts, run.settings):
            values[name, group(run)].add(json.dumps(run.settings[name]))
    return sorted({name for (name, _), seen in values.items() if len(seen) > 1})


def _qualified(name: str, run: Run, settings: list[str]) -> str:
    def shown(value: Any) -> str:
        return "-".join(value) or "none" if isinstance(value, list) else value or "none"

    details = [f"{key}={shown(run.settings[key])}" for key in settings if key in run.settings]
    return f"{name} ({', '.join(details)})" if details else name


def _name_tasks(runs: list[Run]) -> None:
    def base(run: Run) -> str:
        return f"{run.env} {run.settings.get('distribution_mode')}" if run.env in GAMES else run.env

    for run in runs:
        peers = [other for other in runs if base(other) == base(run) and run.env in GAMES]
        run.task = _qualified(base(run), run, _differing(peers, base, TASK_SETTINGS.__contains__))


def _name_methods(runs: list[Run]) -> None:
    """Runs are never pooled across settings: those that differ on one task join the name."""

    def base(run: Run) -> str:
        name = run.algo
        if network := run.settings.get("network"):
            name += f" with {str(network).rpartition(':')[2]}"
        return " ".join(str(run.settings.get("label") or name).split())

    for name in {base(run) for run in runs}:
        peers = [run for run in runs if base(run) == name]
        settings = _differing(
            peers, lambda run: (run.task, run.algo), lambda key: key not in NOT_THE_METHOD
        )
        for run in peers:
            shared_label = len({other.algo for other in peers}) > 1
            run.method = _qualified(f"{name} {run.algo}" if shared_label else name, run, settings)
