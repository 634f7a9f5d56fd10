"""Each game's part in the logs of a run on a mix of Procgen's games."""

import math

import numpy as np

type Rows = list[dict[str, float]]
type Ranges = dict[str, tuple[float, float]]


def labels(games: list[str]) -> dict[str, str]:
    """The games by their names in the logs, where one that is there twice has a number."""
    return {f"{x}_{i}" if games.count(x) > 1 else x: x for i, x in enumerate(games)}


def mean_return(rows: Rows, prefix: str, label: str) -> float:
    """Over the rows in which that game ended an episode. NaN if there are none."""
    points = _points(rows, f"{prefix}_{label}_return")
    return float(points[:, 1].mean()) if len(points) else math.nan


def score(returns: dict[str, float], ranges: Ranges) -> float:
    return float(np.mean([(returns[x] - low) / (high - low) for x, (low, high) in ranges.items()]))


def curve(rows: Rows, ranges: Ranges) -> np.ndarray:
    """Rows of steps and mean normalised score. Every game counts in each, logged there or not."""
    own = {label: _points(rows, f"episode_{label}_return") for label in ranges}
    steps = np.array([row["timesteps"] for row in rows])
    if not all(map(len, own.values())):
        return np.empty((0, 2))
    scores = [(np.interp(steps, *own[x].T) - lo) / (hi - lo) for x, (lo, hi) in ranges.items()]
    return np.column_stack([steps, np.mean(scores, axis=0)])


def _points(rows: Rows, column: str) -> np.ndarray:
    points = np.reshape([(row["timesteps"], row.get(column, math.nan)) for row in rows], (-1, 2))
    return points[np.isfinite(points[:, 1])]
