"""Chooses each method's settings, once for all environments, from runs on seeds of their own."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrl.support import statistics
from jaxrl.support.statistics import Interval
from train.markdown import escaped, table
from train.reporting.comparison import observed_range
from train.studies.grid import Cell, Grid
from train.studies.results import Results

type Merits = dict[str, dict[str, float]]
"""By method and then by choice."""
FAILED = -np.inf


def relative_scores(grid: Grid, results: Results) -> dict[str, np.ndarray]:
    """By cell, mapped so that a task's worst tuning run is 0 and its best is 1.

    A cell in which any seed failed is left out.
    """
    by_task: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)
    for cell in grid.tuning:
        if scores := [run.score for run in results.runs([cell])]:
            by_task[cell.task][cell.name] = np.array(scores)
    relative = {}
    for cell in [cell for cell in grid.tuning if not results.failed_seeds(cell)]:
        low, high = observed_range(by_task[cell.task])
        relative[cell.name] = (by_task[cell.task][cell.name] - low) / (high - low)
    return relative


def merits(grid: Grid, results: Results) -> Merits:
    """Mean relative scores. A choice with which any seed failed ranks below all others."""
    scores = relative_scores(grid, results)
    shares: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)
    for cell in grid.tuning:
        share = scores[cell.name].mean() if cell.name in scores else FAILED
        shares[cell.method].setdefault(cell.choice, []).append(share)
    return {
        m: {choice: float(np.mean(x)) for choice, x in own.items()} for m, own in shares.items()
    }


def sensitivity(grid: Grid, results: Results) -> dict[str, dict[str, dict[Any, Interval]]]:
    """By setting, method and value: the merit of the best choice that has that value."""
    scores, merit = relative_scores(grid, results), merits(grid, results)
    choices = collections.defaultdict(list)
    for cell in grid.tuning:
        choices[cell.method, cell.choice].append(cell)
    found: Any = collections.defaultdict(lambda: collections.defaultdict(dict))
    for (method, choice), cells in choices.items():
        for setting, value in cells[0].values.items() if merit[method][choice] > FAILED else ():
            interval = statistics.bootstrap(statistics.mean, [scores[cell.name] for cell in cells])
            own, key = (
                found[setting][method],
                value if isinstance(value, int | float) else str(value),
            )
            own[key] = max(own.get(key, interval), interval, key=lambda x: x.estimate)
    return {name: own for name, own in found.items() if any(len(x) > 1 for x in own.values())}


def chosen(grid: Grid, merit: Merits) -> list[Cell]:
    """Of equals, the first in the file."""
    return [
        max(cells, key=lambda cell: merit.get(cell.method, {}).get(cell.choice, 0))
        for cells in grid.candidates
    ]


def markdown(grid: Grid, merit: Merits) -> Iterator[str]:
    if not merit:
        return
    first, count = grid.outline.tuning_seed, grid.outline.num_tuning_seeds
    seeds = f"seeds {first} to {first + count - 1}" if count > 1 else f"seed {first}"
    yield from ("", "## Tuning", "")
    yield (
        f"Each method's settings were chosen on {seeds}, which {'are' if count > 1 else 'is'} "
        "left out above. A figure is the mean over environments, where the worst of these runs is "
        "0 and the best is 1. The choice is in bold."
    )
    rows = []
    for method, own in merit.items():
        best = max(own, key=own.__getitem__)
        texts = {
            choice: f"{escaped(choice)}: {'failed' if x == FAILED else f'{x:.2f}'}"
            for choice, x in own.items()
        }
        texts[best] = f"**{texts[best]}**"
        rows.append((escaped(grid.style.shown(method)), "; ".join(texts.values())))
    yield from ("", *table(("Method", "Settings tried"), rows))
