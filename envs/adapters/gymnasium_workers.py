"""Copies of a slow Gymnasium environment, shared out among processes. Their steps are the same."""

import contextlib
import copy
import functools
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from envs.adapters.gymnasium_pool import GymnasiumPool
from envs.adapters.gymnasium_state import OwnGenerators
from envs.adapters.worker_process import WorkerEnded, WorkerProcess, run_worker, shares
from jaxrl.core.environment import Observation, Pool, Step
from jaxrl.core.errors import RunFailed
from jaxrl.core.references import FOLDER_PACKAGE, resolve
from jaxrl.core.spaces import Spec
from jaxrl.runners.pools import checked_actions

TRIAL_STEPS = 4


class Trial(NamedTuple):
    seconds: float
    """Of the quickest step."""
    results: list[Any]


class WorkersFailed(Exception):
    """They could not make the same environment. The message is one line."""


def trial_run(env: gymnasium.Env) -> Trial | None:
    """A few seeded steps. None if they fail, as random actions may: training will say why."""

    def play(env: gymnasium.Env) -> Trial:
        (actions := copy.deepcopy(env.action_space)).seed(0)
        env.reset(seed=0)
        seconds, results = [], []
        for action in (actions.sample() for _ in range(TRIAL_STEPS)):
            started = time.perf_counter()
            *result, _ = env.step(action)
            seconds.append(time.perf_counter() - started)
            results.append(copy.deepcopy(result))
            if any(result[2:]):
                break
        return Trial(min(seconds), results)

    with contextlib.suppress(Exception):
        return OwnGenerators([0]).map(play, [env])[0]
    return None


class PoolOfWorkers(Pool):
    """With `expected`, a worker must repeat that trial: it lacks whatever a script has set up."""

    def __init__(
        self,
        name: str,
        factory: Callable[[], gymnasium.Env],
        spec: Spec,
        seeds: list[int],
        count: int,
        expected: Trial | None,
    ) -> None:
        self.num_envs, self._name, self._spec = len(seeds), name, spec
        self._shares = shares(len(seeds), count)
        self.workers = [WorkerProcess("envs.adapters.gymnasium_workers") for _ in self._shares]
        try:
            if getattr(factory, "__module__", "").startswith(FOLDER_PACKAGE):
                factory = functools.partial(_make, name)  # No import would find its file.
            for worker, share in zip(self.workers, self._shares, strict=True):
                worker.ask(sys.path, cloudpickle.dumps((name, factory, spec, seeds[share])))
            trials = self._answers()
        except Exception as error:
            self.close()
            raise WorkersFailed(" ".join(f"{type(error).__name__}: {error}".split())) from None
        if expected and not data_equivalence(trials[0], expected.results):
            self.close()
            raise WorkersFailed("in another, the same seed and actions gave other steps.")

    def reset(self) -> tuple[Observation, np.ndarray | None]:
        for worker in self.workers:
            worker.ask("reset")
        return _joined(self._answers())

    def step(self, actions: np.ndarray) -> Step:
        actions = checked_actions(actions, self._spec.action, self.num_envs)
        for worker, share in zip(self.workers, self._shares, strict=True):
            worker.ask("step", actions[share])
        return _joined(self._answers())

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

    def _answers(self) -> list[Any]:
        try:
            answers = [worker.answer() for worker in self.workers]
        except WorkerEnded as status:
            raise RunFailed(
                f"A process that steps {self._name} ended with status {status}."
            ) from None
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers


def _make(reference: str) -> gymnasium.Env:
    return resolve(reference)()


def _joined(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)


def _sendable(error: Exception) -> Exception:
    """With its traceback as a note, since a pipe drops that."""
    note = "In a worker process:\n" + "".join(traceback.format_tb(error.__traceback__))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


def serve(connection: Connection) -> None:
    """Answers with a trial's results, and then each request: a pool's method and its arguments."""
    paths, recipe = connection.recv()
    sys.path += [path for path in paths if path not in sys.path]
    try:
        name, factory, spec, seeds = cloudpickle.loads(recipe)
        with contextlib.closing(factory()) as sample:
            trial = trial_run(sample)
        pool = GymnasiumPool(name, factory, spec, seeds)
    except Exception as error:
        return connection.send(_sendable(error))
    connection.send(trial and trial.results)
    with contextlib.closing(pool):
        while True:
            method, *arguments = connection.recv()
            try:
                answer = getattr(pool, method)(*arguments)
            except Exception as error:
                answer = _sendable(error)
            connection.send(answer)


if __name__ == "__main__":
    run_worker(serve)
