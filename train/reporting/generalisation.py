"""Normalised scores on training and on test levels, and the gap between them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxrl.support import statistics
from jaxrl.support.statistics import Interval
from train.reporting.comparison import by_method, tasks_of
from train.reporting.runs import Run

type Scores = dict[str, np.ndarray]
"""By method, [training or test, run]."""


class Gap(NamedTuple):
    task: str
    method: str
    runs: int
    train: Interval
    test: Interval
    gap: Interval


def gaps(runs: list[Run]) -> Iterator[Gap]:
    """For each task, and then over all tasks for the methods that ran them all."""
    runs = [run for run in runs if run.tests_generalisation]
    tasks = {task: _scores(runs, task) for task in tasks_of(runs)}
    for task, methods in tasks.items():
        yield from (_gap(task, method, [scores]) for method, scores in methods.items())
    for method in next(iter(tasks.values())) if len(tasks) > 1 else ():
        if all(method in methods for methods in tasks.values()):
            yield _gap(f"all {len(tasks)} tasks", method, [x[method] for x in tasks.values()])


def _scores(runs: list[Run], task: str) -> Scores:
    scores = {
        method: group[0].normalised(np.array([(r.train_score, r.score) for r in group]).T)
        for method, group in by_method(runs, task).items()
    }
    return scores | _published([run for run in runs if run.task == task])


def _published(runs: list[Run]) -> Scores:
    """At the same budget, if the runs share one."""
    first, (steps, *others) = runs[0], {int(run.settings["total_steps"]) for run in runs}
    train, test = first.published("train"), first.published("test")
    if others or not (train and test) or not train.steps[0] <= steps <= train.steps[-1]:
        return {}
    returns = [[np.interp(steps, x.steps, run) for run in x.returns] for x in (train, test)]
    return {train.label: first.normalised(np.array(returns))}


def _gap(title: str, method: str, tasks: list[np.ndarray]) -> Gap:
    parts = zip(*((train, test, train - test) for train, test in tasks), strict=True)
    intervals = (statistics.bootstrap(statistics.mean, list(part)) for part in parts)
    return Gap(title, method, sum(scores.shape[1] for scores in tasks), *intervals)
