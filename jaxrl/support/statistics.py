"""Aggregates and intervals over runs, as Agarwal et al. (arXiv:2108.13264) define them.

Scores are a list with one array of runs for each task. An array's last axis is the runs, and any
axes before it are resamples, so each statistic is computed for all resamples at once.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `scipy.stats`, which is slow to import, on first use.

RESAMPLES = 10_000
CONFIDENCE = 0.95

type Scores = Sequence[np.ndarray]


class Interval(NamedTuple):
    estimate: Any
    low: Any = None
    """None, like `high`, where there was too little to resample."""
    high: Any = None


def mean(scores: Scores) -> np.ndarray:
    """The mean over tasks of each task's mean."""
    return np.mean([runs.mean(-1) for runs in scores], axis=0)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean of the middle half of all runs of all tasks."""
    return scipy.stats.trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1)


def probability_of_improvement(ours: Scores, theirs: Scores) -> np.ndarray:
    """The chance that a run of ours beats one of theirs on a random task; a tie counts half."""

    def on_task(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        wins = sum((np.sign(x - y[..., [j]]) + 1).mean(-1) for j in range(y.shape[-1]))
        return np.asarray(wins) / (2 * y.shape[-1])

    return np.mean([on_task(x, y) for x, y in zip(ours, theirs, strict=True)], axis=0)


def bootstrap(statistic: Callable[..., np.ndarray], *methods: Scores) -> Interval:
    """A stratified percentile interval: each method's runs are redrawn within each task."""
    estimate = float(statistic(*methods))
    if any(len(runs) < 2 for scores in methods for runs in scores):
        return Interval(estimate)

    def of_samples(*samples: np.ndarray, axis: int) -> np.ndarray:
        return statistic(*itertools.batched(samples, len(methods[0])))

    # Sorted, so that the order in which runs were listed changes nothing.
    samples = [np.sort(runs) for scores in methods for runs in scores]
    result = scipy.stats.bootstrap(
        samples,
        of_samples,
        n_resamples=RESAMPLES,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=0,
    )
    return Interval(estimate, *map(float, result.confidence_interval))


def band(statistic: Callable[[Scores], np.ndarray], curves: Scores, resamples: int) -> Interval:
    """As `bootstrap`, at each point of a [point, run] array for each task."""
    if any(runs.shape[-1] < 2 for runs in curves):
        return Interval(statistic(curves))
    random = np.random.default_rng(0)
    draws = [random.integers(x.shape[-1], size=(resamples, x.shape[-1])) for x in curves]
    redrawn = [
        statistic([runs[point][draw] for runs, draw in zip(curves, draws, strict=True)])
        for point in range(len(curves[0]))
    ]
    return Interval(statistic(curves), *_percentiles(np.transpose(redrawn)))


def performance_profile(scores: Scores, thresholds: np.ndarray, resamples: int) -> Interval:
    """The share of runs above each threshold, where every task weighs the same."""
    return band(mean, [runs > thresholds[:, None] for runs in scores], resamples)


def mean_band(curves: np.ndarray) -> Interval:
    """The mean of [run, point] curves, with a pointwise bootstrap interval over whole runs."""
    if (runs := len(curves)) < 2:
        return Interval(curves[0])
    weights = np.random.default_rng(0).multinomial(runs, [1 / runs] * runs, RESAMPLES) / runs
    return Interval(curves.mean(0), *_percentiles(weights @ curves))


def mean_interval(values: Any) -> Interval:
    """The mean of independent values, with Student's t interval."""
    values = np.asarray(values, float)
    centre, count = float(values.mean()), len(values)
    if count < 2:
        return Interval(centre)
    # Scaled here, since SciPy gives NaN for a scale of zero.
    margin = float(scipy.stats.t.interval(CONFIDENCE, count - 1)[1] * scipy.stats.sem(values))
    return Interval(centre, centre - margin, centre + margin)


def _percentiles(resampled: np.ndarray) -> np.ndarray:
    return np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
