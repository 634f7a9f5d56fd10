"""Finds run folders, and reads each seed's settings and scores."""

import dataclasses
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from envs.adapters.library_options import LibraryOptions
from envs.combining import UNWRAPPED
from envs.procgen import GAMES, ProcgenOptions, published
from envs.procgen.scores import SCORE_RANGES
from envs.registry import member_names, options_for
from jaxrl.config.groups import RunSettings
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.environment import Published
from jaxrl.networks.options import TORSO_SETTINGS, NetworkSettings
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder
from jaxrl.support.errors import UserError, counted
from jaxrl.support.progress import say
from jaxrl.support.settings import override, values_of
from train.reporting import mixes

# The training score is the mean return over this last share of the budget.
TRAINING_TAIL = 0.1
LACKS = {
    "eval": "has no final evaluation. Try --metric train",
    "train": "ended no episode in the last tenth of its training",
}


@dataclasses.dataclass
class Run:
    """One seed."""

    folder: Path
    seed: int
    algo: str
    settings: dict[str, Any]
    score: float
    """For a mix of Procgen's games, this, the curve and `train_score` are normalised."""
    curve: np.ndarray
    """Rows of steps and training return."""
    extended: bool
    """It had finished once, and was then given a larger budget."""
    task: str = ""
    method: str = ""
    train_score: float | None = None
    """On the training levels: the final evaluation there, or else the training return."""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Those of the environment's that make the task what it is."""
    network: dict[str, Any] = dataclasses.field(default_factory=dict)
    weights: int | None = None
    ranks: tuple[int, int] = (0, 0)
    """The places of its method and of its task in the report."""
    method_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Those of the environment's that count as the method's, such as an engine."""
    members: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    """For each game of a mix, the raw returns that answer to `train_score` and `score`."""

    @property
    def env(self) -> str:
        return str(self.settings.get("env"))

    @property
    def games(self) -> dict[str, str]:
        """Its Procgen games, by their names in its logs."""
        names = member_names(self.env)
        is_procgen = "distribution_mode" in self.settings and set(names) <= GAMES.keys()
        return mixes.labels(names) if is_procgen else {}

    @property
    def is_mix(self) -> bool:
        return len(self.games) > 1

    @property
    def mode(self) -> str:
        return str(self.settings.get("distribution_mode"))

    @property
    def budget(self) -> int:
        return int(self.settings["total_steps"])

    @property
    def num_levels(self) -> int:
        return int(self.options.get("num_levels", 0))

    @property
    def test_num_levels(self) -> int:
        return int(self.options.get("test_num_levels", 0))

    @property
    def additions(self) -> dict[str, Any]:
        """Any frame stack and wrapper."""
        return {k: x for k, x in self.method_options.items() if x != UNWRAPPED.get(k, x)}

    @property
    def protocol(self) -> str:
        """The budget and the evaluation behind the score."""
        text = f"{self.budget:,} steps"
        if self.extended:
            text += " (extended after a first end, which changes an annealed rate)"
        if "eval_episodes" in self.settings:
            episodes, actions = self.settings["eval_episodes"], self.settings.get("eval_actions")
            text += f", then {counted(int(episodes), f'{actions} episode')}"
            text += " of each game" * self.is_mix
            if (self.games or self.env in ("racer", "minihack")) and not self.options.get("track"):
                levels = str(self.settings.get("eval_levels")).replace("both", "test and train")
                text += f" on {levels} levels"
        if self.games and "num_levels" in self.settings:
            train, test = self.num_levels or "all", self.test_num_levels or "all"
            text += f"; training levels: {train}, test levels: {test}"
        return text

    @property
    def trains_on_some(self) -> bool:
        return bool(self.games and self.num_levels) and self.mode != "exploration"

    @property
    def was_tested(self) -> bool:
        return self.settings.get("eval_levels") in ("test", "both")

    @property
    def holds_out(self) -> bool:
        """Whether it trained on some of Procgen's levels, and was scored on others."""
        return self.trains_on_some and self.was_tested

    @property
    def tests_generalisation(self) -> bool:
        return bool(self.holds_out and self.score_range and self.train_score is not None)

    @property
    def train_is_logged(self) -> bool:
        """Whether `train_score` is from the training log, for want of an evaluation."""
        return self.settings.get("eval_levels") != "both"

    @property
    def is_benchmark(self) -> bool:
        return override(ProcgenOptions(), self.options).is_benchmark

    def published(self) -> Published | None:
        """The training returns to draw behind its curve."""
        if self.env not in GAMES or "num_levels" not in self.settings or not self.is_benchmark:
            return None
        return published.returns(self.env, self.mode, self.num_levels)

    def normalised(self, score: Any) -> Any:
        span = self.score_range
        return span and (score - span[0]) / (span[1] - span[0])

    def range_of(self, game: str) -> tuple[float, float] | None:
        return SCORE_RANGES.get(self.mode, {}).get(game)

    @property
    def score_range(self) -> tuple[float, float] | None:
        if self.is_mix:  # Its score is normalised already, if it was read game by game.
            return (0.0, 1.0) if self.members and self.mode in SCORE_RANGES else None
        return self.range_of(self.env)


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


def read_folder(folder: RunFolder, metric: str) -> Iterable[Run]:
    algo, settings = folder.identity()["algo"], read_settings(folder.config)
    run, train, evals = (
        override(RunSettings(), settings),
        read_rows(folder.train_log),
        read_rows(folder.eval_log),
    )
    settings = {"agent": None, "network": None, **settings, "total_steps": str(run.rounded_steps)}
    options, network = task_options(settings), network_of(settings)
    if metric == "eval" and "eval_levels" in options:  # The oldest runs do not state it.
        settings["eval_levels"] = options["eval_levels"]
    # Files of one name may have held different tasks.
    options |= {name: x[:8] for name, x in folder.identity().get("files", {}).items()}
    if metric == "train":
        options.pop("eval_levels", None)
        settings = {name: value for name, value in settings.items() if not name.startswith("eval_")}
    completed_at, failed = _ends(folder, "completed_at"), _ends(folder, "failed_at")
    weights = json.loads(folder.summary.read_bytes()).get("weights")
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
        played_both = bool(last) and "eval_train_mean" in last[0]
        train_score = _mean(last, "eval_train_mean") if played_both else training
        facts = {
            "train_score": train_score,
            "options": options,
            "network": network,
            "weights": weights,
            "method_options": method_options(settings),
        }
        one = Run(folder.path, seed, algo, settings, score, curve, extended, **facts)
        if one.is_mix:
            logged = tail, "episode"
            on_train = (last, "eval_train") if played_both else logged
            one = _by_game(one, rows, on_train, (last, "eval") if metric == "eval" else logged)
        if not math.isfinite(one.score):
            raise UserError(f"Seed {seed} in {folder.path} {LACKS[metric]}, in one of its games.")
        yield one


def _by_game(run: Run, log: mixes.Rows, *parts: tuple[mixes.Rows, str]) -> Run:
    """`parts` are the rows and the columns' prefix for its training score, and for its score."""
    train, scored = ({x: mixes.mean_return(*part, x) for x in run.games} for part in parts)
    run.members = {x: (train[x], scored[x]) for x in run.games}
    if ranges := {x: span for x, game in run.games.items() if (span := run.range_of(game))}:
        run.score, run.curve = mixes.score(scored, ranges), mixes.curve(log, ranges)
        run.train_score = x if math.isfinite(x := mixes.score(train, ranges)) else None
    return run


def method_options(settings: dict[str, Any]) -> dict[str, Any]:
    """With the defaults, for a run that is older than an option."""
    group = override(options_for(str(settings.get("env"))), settings)
    return {name: getattr(group, name) for name in getattr(group, "part_of_method", ())}


def task_options(settings: dict[str, Any]) -> dict[str, Any]:
    """The environment's options, but for those that change only how an agent is trained."""
    group = options_for(str(settings.get("env")))
    kinds = "free_on_resume", "only_for_training", "part_of_method"
    others = [name for kind in kinds for name in getattr(group, kind, ())]
    options = {k: x for k, x in values_of(override(group, settings)).items() if k not in others}
    if isinstance(group, ProcgenOptions):
        options["eval_levels"] = settings.get("eval_levels", "test")
    if "env_options" in options:
        options |= LibraryOptions(env_options=options.pop("env_options")).passed_on("")
    return options


def network_of(settings: dict[str, Any]) -> dict[str, Any]:
    values = values_of(override(NetworkSettings(), settings))
    if own := settings.get("network"):
        values = {name: x for name, x in values.items() if name not in TORSO_SETTINGS}
    return {"network": str(own or "built-in").rpartition(":")[2], **values}


def _mean(rows: list[dict[str, float]], column: str, weight: str = "") -> float | None:
    values, weights = [r.get(column, math.nan) for r in rows], [r.get(weight, 1) for r in rows]
    return float(np.average(values, weights=weights)) if rows else None


def _ends(folder: RunFolder, how: str) -> dict[int, int]:
    """The steps at which seeds ended before their budget did."""
    try:
        seeds = json.loads(folder.summary.read_bytes()).get("seeds", ())
        return {row["seed"]: row[how] for row in seeds if how in row}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{folder.summary} is damaged. --resume writes it again.") from None
