"""Chooses each method's settings, once for all environments, from runs on seeds of their own."""

import collections
from collections.abc import Iterator

import numpy as np

from train.markdown import escaped, table
from train.reporting.comparison import observed_range
from train.studies.grid import Cell, Grid
from train.studies.results import Results

type Merits = dict[str, dict[str, float]]
"""By method and then by choice."""
FAILED = -np.inf


def merits(grid: Grid, results: Results) -> Merits:
    """Mean scores, mapped so that an environment's worst tuning run is 0 and its best is 1.

    A choice with which any seed failed ranks below all others.
    """
    scores = {
        cell.name: np.array([run.score for run in results.runs([cell])]) for cell in grid.tuning
    }
    by_env: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)
    for cell in filter(lambda cell: len(scores[cell.name]), grid.tuning):
        by_env[cell.request.env.name][cell.name] = scores[cell.name]
    shares: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)
    for cell in grid.tuning:
        share = FAILED
        if not results.failed_seeds(cell):
            low, high = observed_range(by_env[cell.request.env.name])
            share = (scores[cell.name].mean() - low) / (high - low)
        shares[cell.method].setdefault(cell.choice, []).append(share)
    return {
        m: {choice: float(np.mean(x)) for choice, x in own.items()} for m, own in shares.items()
    }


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
        rows.append((escaped(method), "; ".join(texts.values())))
    yield from ("", *table(("Method", "Settings tried"), rows))
