"""The report's statistics: for each task, and over all the tasks that every method ran."""

import dataclasses
import itertools

import numpy as np

from jaxrl.support import statistics
from jaxrl.support.statistics import Interval
from train.reporting.runs import Run


@dataclasses.dataclass
class Comparison:
    title: str
    unit: str
    runs: dict[str, int]
    """By method, as are `iqm` and `mean`."""
    iqm: dict[str, Interval]
    mean: dict[str, Interval]
    improvement: dict[tuple[str, str], Interval]
    """The probability that the first beats the second; the likelier winner comes first."""
    scores: dict[str, list[np.ndarray]] = dataclasses.field(default_factory=dict)
    """By method, the runs of each task."""
    is_overall: bool = False
    """It is over the shared tasks, on one scale."""


def methods_of(runs: list[Run]) -> list[str]:
    return [method for _, method in sorted({(run.ranks[0], run.method) for run in runs})]


def tasks_of(runs: list[Run]) -> list[str]:
    return [task for _, task in sorted({(run.ranks[1], run.task) for run in runs})]


def shared_tasks(runs: list[Run]) -> list[str]:
    """A mix is an aggregate already, so it joins no other."""
    tasks = tasks_of([run for run in runs if not run.is_mix])
    return [task for task in tasks if list(by_method(runs, task)) == methods_of(runs)]


def scored_mixes(runs: list[Run]) -> list[str]:
    """The tasks whose scores and curves are mean normalised scores, and not returns."""
    return tasks_of([run for run in runs if run.is_mix and run.score_range])


def by_method(runs: list[Run], task: str) -> dict[str, list[Run]]:
    methods = methods_of([run for run in runs if run.task == task])
    return {m: [run for run in runs if (run.task, run.method) == (task, m)] for m in methods}


def compare(runs: list[Run]) -> list[Comparison]:
    """Each task's returns, then normalised scores wherever they add something."""
    tasks = {task: by_method(runs, task) for task in tasks_of(runs)}
    scores = {
        task: {m: np.array([run.score for run in group]) for m, group in methods.items()}
        for task, methods in tasks.items()
    }
    units = dict.fromkeys(tasks, "return") | dict.fromkeys(scored_mixes(runs), "normalised score")
    comparisons = [
        _compare(task, units[task], {m: [x] for m, x in scores[task].items()}) for task in tasks
    ]

    methods, shared = methods_of(runs), shared_tasks(runs)
    published = {run.task: run.score_range for run in runs}
    if len(shared) > 1 or (shared and published[shared[0]]):
        # By their scores, so that neither their order nor their names change what is resampled.
        shared.sort(key=lambda task: sorted(np.concatenate(list(scores[task].values()))))
        ranges = {task: published[task] or observed_range(scores[task]) for task in shared}
        normalised = {
            m: [(scores[task][m] - low) / (high - low) for task, (low, high) in ranges.items()]
            for m in methods
        }
        title = f"all {len(shared)} shared tasks" if len(shared) > 1 else f"{shared[0]}, normalised"
        unit = "normalised score" if all(published[task] for task in shared) else "relative score"
        comparisons.append(dataclasses.replace(_compare(title, unit, normalised), is_overall=True))
    return comparisons


def observed_range(scores: dict[str, np.ndarray]) -> tuple[float, float]:
    pooled = np.concatenate(list(scores.values()))
    return (pooled.min(), pooled.max()) if np.ptp(pooled) else (pooled[0] - 1, pooled[0] + 1)


def _compare(title: str, unit: str, scores: dict[str, list[np.ndarray]]) -> Comparison:
    improvement = {}
    for a, b in itertools.combinations(scores, 2):
        if statistics.probability_of_improvement(scores[a], scores[b]) < 0.5:
            a, b = b, a
        improvement[a, b] = statistics.bootstrap(
            statistics.probability_of_improvement, scores[a], scores[b]
        )
    return Comparison(
        title,
        unit,
        runs={method: sum(map(len, tasks)) for method, tasks in scores.items()},
        iqm={m: statistics.bootstrap(statistics.interquartile_mean, x) for m, x in scores.items()},
        mean={m: statistics.bootstrap(statistics.mean, x) for m, x in scores.items()},
        improvement=improvement,
        scores=scores,
    )
