"""Procgen's results on training and on test levels, and the gap between them."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from envs.procgen import published
from envs.procgen.scores import SCORE_RANGES
from jaxrl.core.environment import Split
from jaxrl.support import statistics
from jaxrl.support.statistics import Interval
from train.reporting.baselines import baselines
from train.reporting.comparison import by_method, methods_of, tasks_of
from train.reporting.naming import details, differing_options, qualified
from train.reporting.runs import Run

SPLITS: tuple[Split, ...] = ("train", "test")
ENGINES = {"envpool": "EnvPool", "jax": "the JAX engine"}
MISSING = "-"
FROM_PLOT, FROM_LOG = "†", "‡"
FROM_A_PLOT = "Read from a plot, so approximate. A dash is a point that could not be read."
FROM_THE_LOG = (
    "The return on training levels is from the last tenth of the training log, which is biased if "
    "the method chooses its levels, as plr does. Train with --eval-levels both to evaluate there."
)

type Scores = dict[str, np.ndarray]
"""By method, [training or test, run]."""
type Returns = dict[str, dict[str, np.ndarray]]
"""By heading and then by row, each run's return."""


class Gap(NamedTuple):
    task: str
    method: str
    runs: int
    train: Interval
    test: Interval
    gap: Interval


class Columns(NamedTuple):
    """One method's."""

    name: str
    cells: dict[str, list[str]]
    """By heading, one for each row."""
    notes: list[str]


class ReturnsTable(NamedTuple):
    """Raw returns, as a paper prints them."""

    title: str
    caption: str
    rows: list[str]
    has_mean: bool
    """Whether the last row is the mean normalised score."""
    methods: list[Columns]
    notes: list[str]


def gaps(runs: list[Run]) -> Iterator[Gap]:
    """Normalised, for each task, and then over all single games for the methods that ran them."""
    runs = [run for run in runs if run.tests_generalisation]
    tasks = {task: _scores(runs, task) for task in tasks_of(runs)}
    for task, methods in tasks.items():
        yield from (_gap(task, method, [scores]) for method, scores in methods.items())
    games = [tasks[task] for task in tasks_of([run for run in runs if not run.is_mix])]
    for method in games[0] if len(games) > 1 else ():
        if all(method in methods for methods in games):
            yield _gap(f"all {len(games)} tasks", method, [x[method] for x in games])


def _scores(runs: list[Run], task: str) -> Scores:
    scores = {
        method: group[0].normalised(np.array([(r.train_score, r.score) for r in group]).T)
        for method, group in by_method(runs, task).items()
    }
    first, *_ = runs = [run for run in runs if run.task == task]
    for result in baselines(runs, SPLITS)[0]:
        if result.source == published.SOURCE:  # No other has both splits of each run.
            returns = np.array([result.returns[split][first.env][:, 0] for split in SPLITS])
            scores[published.LABELS[first.mode]] = first.normalised(returns)
    return scores


def _gap(title: str, method: str, tasks: list[np.ndarray]) -> Gap:
    parts = zip(*((train, test, train - test) for train, test in tasks), strict=True)
    intervals = (statistics.bootstrap(statistics.mean, list(part)) for part in parts)
    return Gap(title, method, sum(scores.shape[1] for scores in tasks), *intervals)


def returns_tables(runs: list[Run], metric: str) -> Iterator[ReturnsTable]:
    """One for the single games that share their options, and one for each mix."""
    groups: dict[tuple[str, str], list[Run]] = {}
    for run in (runs := [run for run in runs if run.games]):
        name = f"the mix {run.task}" if run.is_mix else f"Procgen {run.mode}"
        groups.setdefault((name, json.dumps(run.options, sort_keys=True)), []).append(run)
    for (name, _), group in groups.items():
        peers = [each[0] for (other, _), each in groups.items() if other == name]
        title = qualified(f"Returns on {name}", group[0].options, differing_options(peers))
        yield _returns_table(title, group, metric)


def _returns_table(title: str, runs: list[Run], metric: str) -> ReturnsTable:
    first = runs[0]
    headings: dict[Split, str] = {"train": "Train" if first.trains_on_some else "Return"}
    if first.holds_out:
        headings["test"] = "Test"
    games = {row: game for run in runs for row, game in _rows(run).items()}
    ranges = {row: span for row, game in games.items() if (span := first.range_of(game))}

    def columns(name: str, returns: Returns, notes: list[str]) -> Columns:
        if {"Train", "Test"} <= returns.keys():
            train, test = returns["Train"], returns["Test"]
            returns["Gap"] = {row: x - test[row] for row, x in train.items() if row in test}
        cells = {h: [_cell(own.get(row), 1) for row in games] for h, own in returns.items()}
        for heading, own in returns.items() if ranges else ():
            cells[heading].append(_cell(_normalised(own, ranges, heading == "Gap"), 3))
        return Columns(name, cells, notes)

    methods = []
    for method in methods_of(runs):
        own = [run for run in runs if run.method == method]
        logged = metric == "train" or any(run.holds_out and run.train_is_logged for run in own)
        notes = [f"{FROM_LOG} {FROM_THE_LOG}"] * logged
        methods.append(columns(method + FROM_LOG * logged, _own(own, headings), notes))
    results, lacking = baselines(runs, tuple(headings))
    sources = list(dict.fromkeys(result.source for result in results))
    for result in results:
        number = f"[{sources.index(result.source) + 1}]"
        returns = {
            headings[split]: {row: own[game][:, 0] for row, game in games.items() if game in own}
            for split, own in result.returns.items()
        }
        notes = [f"{number} {result.citation}", *[f"{FROM_PLOT} {FROM_A_PLOT}"] * result.from_plot]
        methods.append(
            columns(f"{result.method}{FROM_PLOT * result.from_plot} {number}", returns, notes)
        )
    notes = [lacking, *method_notes(runs)]
    if results and any(run.method_options.get("engine") == "envpool" for run in runs):
        notes.append("EnvPool's frames differ slightly from those behind the published results.")
    rows = [*games, *["Norm. mean"] * bool(ranges)]
    return ReturnsTable(title, _caption(runs), rows, bool(ranges), methods, [x for x in notes if x])


def _rows(run: Run) -> dict[str, str]:
    """Its games by the names of their rows. A task that the user named keeps that name."""
    is_plain = run.task.partition(" (")[0] == f"{run.env} {run.mode}"
    return run.games if run.is_mix or is_plain else {run.task: run.env}


def _own(runs: list[Run], headings: dict[Split, str]) -> Returns:
    pairs: dict[str, list[Any]] = {}
    for run in runs:
        for row in _rows(run):
            pair = run.members.get(row, (math.nan,) * 2 if run.is_mix else None)
            pairs.setdefault(row, []).append(pair or (run.train_score, run.score))
    # Where no levels are held out, the score itself is the one return.
    return {
        heading: {row: np.array(x, float)[:, index] for row, x in pairs.items()}
        for index, heading in enumerate(headings.values(), 2 - len(headings))
    }


def _normalised(
    returns: dict[str, np.ndarray], ranges: dict[str, tuple[float, float]], is_gap: bool
) -> np.ndarray | None:
    """Each seed's mean over all the games, or just their mean if the games' seeds are unequal."""
    if returns.keys() != ranges.keys():
        return None
    scores = [(returns[x] - (0 if is_gap else lo)) / (hi - lo) for x, (lo, hi) in ranges.items()]
    if len({len(x) for x in scores}) > 1:
        scores = [x.mean(keepdims=True) for x in scores]
    return np.mean(scores, axis=0)


def _cell(values: np.ndarray | None, places: int) -> str:
    if values is None or not np.isfinite(values).all():
        return MISSING
    spread = f" ± {values.std(ddof=1):.{places}f}" if len(values) > 1 else ""
    return f"{values.mean():z.{places}f}{spread}"


def _caption(runs: list[Run]) -> str:
    counts = [len(group) for task in tasks_of(runs) for group in by_method(runs, task).values()]
    seeds = " to ".join(map(str, sorted({min(counts), max(counts)})))
    text = f"Mean ± standard deviation over {seeds} seeds." if max(counts) > 1 else "One seed."
    text += " The gap is train less test." * runs[0].holds_out
    text += " The last row is the mean normalised score." * (runs[0].mode in SCORE_RANGES)
    return f"{text} Each run: {', or '.join(dict.fromkeys(run.protocol for run in runs))}."


def method_notes(runs: list[Run]) -> Iterator[str]:
    """On wrappers and engines, which a name from a study or a style may leave out."""
    hidden = {x.method: x.additions for x in runs if any(k not in x.method for k in x.additions)}
    for method, additions in hidden.items():
        yield f"{method} ran with {details(additions, list(additions))}."
    used = {
        name: methods_of([run for run in runs if run.method_options.get("engine") == engine])
        for engine, name in ENGINES.items()
    }
    if all(used.values()):
        each = "; ".join(f"{', '.join(methods)} on {name}" for name, methods in used.items())
        yield f"The methods ran on different engines, whose frames differ slightly: {each}."
