"""Curves and performance profiles over all the tasks that every method ran."""

from typing import NamedTuple

import numpy as np

from jaxrl.support import statistics
from jaxrl.support.statistics import Interval
from train.reporting.comparison import Comparison, by_method, methods_of, shared_tasks
from train.reporting.runs import Run

CURVE_POINTS, AGGREGATE_POINTS, THRESHOLDS = 100, 50, 101
BAND_RESAMPLES = 2000  # As rliable's for its bands.


class Bands(NamedTuple):
    x: np.ndarray
    by_method: dict[str, Interval]
    x_label: str
    y_label: str


def aligned(curves: list[np.ndarray], smoothing: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and [run, point] values. Runs may log at different steps. Long ones are binned."""
    start, end = max(curve[0, 0] for curve in curves), max(curve[-1, 0] for curve in curves)
    steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    steps = steps[(start <= steps) & (steps <= end)]
    values = np.array([np.interp(steps, *curve.T) for curve in curves])
    bins = np.array_split(np.arange(len(steps)), min(CURVE_POINTS, len(steps)))
    steps = np.array([steps[indices].mean() for indices in bins])
    values = np.stack([values[:, indices].mean(1) for indices in bins], axis=1)
    near = abs(steps[:, None] - steps) <= smoothing * steps[-1] / 2
    return steps, values @ (near / near.sum(axis=0))


def aggregate_curve(runs: list[Run], smoothing: float) -> Bands | None:
    """The IQM of normalised training returns, at equal shares of each task's budget."""
    tasks = shared_tasks(runs)
    runs = [run for run in runs if run.task in tasks]
    if len(tasks) < 2 or not all(len(run.curve) > 1 for run in runs):
        return None
    budgets = {t: max(int(r.settings["total_steps"]) for r in runs if r.task == t) for t in tasks}
    first = max(run.curve[0, 0] / budgets[run.task] for run in runs)
    shares = np.linspace(first, 1, AGGREGATE_POINTS)
    scores, published = {method: list[np.ndarray]() for method in methods_of(runs)}, []
    for task, budget in budgets.items():
        groups, curves = by_method(runs, task), {}
        for method, group in groups.items():
            steps, values = aligned([run.curve for run in group], smoothing)
            curves[method] = np.array([np.interp(shares * budget, steps, x) for x in values]).T
        published.append(group[0].score_range)
        pooled = np.hstack(list(curves.values()))
        low, high = published[-1] or (pooled.min(), pooled.max())
        for method, values in curves.items():
            scores[method].append((values - low) / ((high - low) or 1))
    bands = {
        m: statistics.band(statistics.interquartile_mean, x, BAND_RESAMPLES)
        for m, x in scores.items()
    }
    label = f"IQM {'normalised' if all(published) else 'relative'} training return"
    if min(budgets.values()) < 0.98 * max(budgets.values()):  # More than their rounding.
        return Bands(shares, bands, "Share of the budget", label)
    return Bands(shares * budget, bands, "Environment steps", label)


def profiles(comparison: Comparison) -> Bands:
    pooled = np.concatenate([runs for tasks in comparison.scores.values() for runs in tasks])
    margin = 0.02 * (np.ptp(pooled) or 1)
    thresholds = np.linspace(pooled.min() - margin, pooled.max() + margin, THRESHOLDS)
    bands = {
        method: statistics.performance_profile(scores, thresholds, BAND_RESAMPLES)
        for method, scores in comparison.scores.items()
    }
    return Bands(thresholds, bands, f"{comparison.unit.capitalize()} τ", "Share of runs above τ")
