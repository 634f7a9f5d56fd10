"""The benchmark's scores beside the published PPO's, as a table and as curves."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.procgen.results import Result
from envs.procgen import published
from envs.procgen.scores import SCORE_RANGES
from jaxrl.core.environment import Published
from jaxrl.support import statistics
from jaxrl.support.errors import counted
from train.markdown import table

HEADER = "Game", "Training return", "Published PPO's", "Evaluation", "On EnvPool", "Minutes"
AGGREGATES = {"Mean": statistics.mean, "IQM": statistics.interquartile_mean}
# The training return is the mean over this last share of the run.
TAIL = 0.1


class Game:
    """The seeds of one game."""

    def __init__(self, seeds: list[Result]) -> None:
        self.seeds, self.name, settings = seeds, seeds[0]["game"], seeds[0]["settings"]
        self.budget, mode = seeds[0]["steps"][-1], settings["distribution_mode"]
        self._low, self._high = SCORE_RANGES[mode][self.name]
        self.published: Published | None = published.returns(
            self.name, mode, settings["num_levels"]
        )

    def normalised(self, returns: np.ndarray) -> np.ndarray:
        return (returns - self._low) / (self._high - self._low)

    def each(self, key: str) -> np.ndarray:
        return np.array([seed[key] for seed in self.seeds])

    def ours_at(self, steps: Any) -> np.ndarray:
        """[..., seed], as is the next."""
        return np.array([np.interp(steps, x["steps"], x["returns"]) for x in self.seeds]).T

    def published_at(self, steps: Any) -> np.ndarray:
        assert self.published
        known = self.published.steps
        return np.array([np.interp(steps, known, run, np.nan) for run in self.published.returns]).T

    def columns(self) -> list[np.ndarray]:
        """The table's returns."""
        since = (1 - TAIL) * self.budget
        tails = [np.array(x["returns"])[np.array(x["steps"]) > since].mean() for x in self.seeds]
        theirs = self.published_at(self.budget) if self.published else np.full(1, np.nan)
        return [np.array(tails), theirs, self.each("final_eval"), self.each("on_envpool")]


def by_game(results: list[Result]) -> list[Game]:
    names = dict.fromkeys(result["game"] for result in results)
    return [Game([result for result in results if result["game"] == name]) for name in names]


def by_processor(games: list[Game]) -> dict[str, list[Result]]:
    """Results can be gathered from several machines, whose times must be kept apart."""
    runs: dict[str, list[Result]] = {}
    for game in games:
        for run in game.seeds:
            name = run["processor"] if run["devices"][0] == "cpu" else run["devices"][0]
            runs.setdefault(f"{name}, {run['precision']}", []).append(run)
    return runs


def minutes_at(runs: list[Result], steps: np.ndarray) -> np.ndarray:
    """With the compiling, and as a mean over the runs."""
    each = [run["compile_sec"] + np.interp(steps, run["steps"], run["seconds"]) for run in runs]
    return np.mean(each, axis=0) / 60


def markdown(games: list[Game]) -> list[str]:
    """A game's cells have a figure for each seed."""

    def cell(values: np.ndarray, digits: int) -> str:
        return ", ".join(f"{x:.{digits}f}" for x in np.ravel(values) if np.isfinite(x))

    rows = [
        [game.name, *(cell(x, 1) for x in (*game.columns(), game.each("elapsed_sec") / 60))]
        for game in games
    ]
    scores = list(zip(*(map(game.normalised, game.columns()) for game in games), strict=True))
    for title, aggregate in AGGREGATES.items():
        rows.append([f"**{title}**, normalised", *(cell(aggregate(x), 3) for x in scores)])
    timed = [
        f"Timed on {processor}: {', '.join(dict.fromkeys(run['game'] for run in runs))}."
        for processor, runs in by_processor(games).items()
    ]
    return [*table(HEADER, rows), "", *timed]


def draw(games: list[Game], label: str, path: Path) -> None:
    figure = Figure(figsize=(8, 6), layout="constrained")
    steps = np.linspace(max(x["steps"][0] for g in games for x in g.seeds), games[0].budget, 60)

    def curve(aggregate: Callable[..., Any], returns: Callable[..., Any], at: np.ndarray) -> Any:
        return aggregate([game.normalised(returns(game, at)) for game in games])

    end_dot = {"marker": ".", "markevery": [-1]}  # A very short run has no other point.
    rows = figure.subplots(2, 2, sharex="col", sharey="row")
    for (by_steps, by_time), (title, aggregate) in zip(rows, AGGREGATES.items(), strict=True):
        ours = curve(aggregate, Game.ours_at, steps)
        by_steps.plot(steps, ours, label=label, **end_dot)
        for processor, runs in by_processor(games).items():
            pace = f"The same scores, at the pace of {counted(len(runs), 'run')} on {processor}"
            by_time.plot(minutes_at(runs, steps), ours, label=pace, **end_dot)
        if theirs := games[0].published:
            known = theirs.steps
            scores = curve(aggregate, Game.published_at, known)
            by_steps.plot(known, scores, color="grey", label=theirs.label)
            marked = np.isin(known, (1e6, 5e6, 25e6))
            for score in scores[marked]:
                by_time.axhline(score, color="grey", linestyle=":", linewidth=1)
            marks = by_time.secondary_yaxis("right", ylabel="Published, after these steps")
            marks.set_ticks(scores[marked], [f"{x / 1e6:g}M" for x in known[marked]])
        for axes in (by_steps, by_time):
            axes.margins(y=0.12)
        by_steps.set(xscale="log", ylabel=title)
    rows[0, 0].legend(frameon=False, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1))
    rows[1, 0].set_xlabel("Steps")
    rows[1, 0].xaxis.set_major_formatter(EngFormatter(sep=""))
    rows[1, 1].set(xlabel="Minutes a game", xlim=(0, None))
    paces = rows[1, 1].get_legend_handles_labels()
    figure.legend(*paces, loc="outside lower right", frameon=False, fontsize="small")
    figure.supylabel("Normalised training return", fontsize="medium")
    figure.suptitle(
        ", ".join(game.name for game in games) if len(games) < 7 else f"{len(games)} games"
    )
    figure.savefig(path, dpi=100)
