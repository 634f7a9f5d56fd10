"""Copies of a slow Gymnasium environment, shared out among forks. Their steps are the same."""

import contextlib
import copy
import functools
import math
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
import psutil
from gymnasium.utils.env_checker import data_equivalence

from envs.adapters.forking import explain, fork_workers, is_deadlocked
from envs.adapters.gymnasium_pool import GymnasiumPool
from envs.adapters.gymnasium_state import OwnGenerators, global_generators
from envs.adapters.worker_process import POLL_SECONDS, WorkerEnded, WorkerProcess, close_all, shares
from jaxrl.core.environment import Observation, Pool, Step
from jaxrl.core.spaces import Spec
from jaxrl.runners.pools import checked_actions
from jaxrl.support.errors import RunFailed, UserError
from jaxrl.support.progress import say

TRIAL_STEPS = 4
# Workers may take this long to start, and this many times what their copies would take here.
START_SECONDS, START_FACTOR = 30, 10
MOST_REPEATED_STEPS = 10_000


class Trial(NamedTuple):
    seconds: float
    """Of the quickest step."""
    results: list[Any]


class WorkersFailed(Exception):
    """The environment does not work in a fork. The message says why, in one line."""


def trial_run(env: gymnasium.Env) -> Trial:
    """A few seeded steps."""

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

    return OwnGenerators([0]).map(play, [env])[0]


def refusal(name: str, reason: WorkersFailed) -> UserError:
    return UserError(f"{name} cannot run in worker processes, so set --env-workers 0: {reason}")


class PoolOfWorkers(Pool):
    """`trial` and `seconds_per_copy`, which includes making one, are as they were in this process.

    If the workers were not `asked` for and later prove unfit, the copies move to this process.
    """

    def __init__(
        self,
        name: str,
        factory: Callable[[], gymnasium.Env],
        spec: Spec,
        seeds: list[int],
        count: int,
        asked: bool,
        trial: Trial | None,
        seconds_per_copy: float,
    ) -> None:
        self.num_envs, self._name, self._spec, self._asked = len(seeds), name, spec, asked
        self._open = functools.partial(GymnasiumPool, name, factory, spec)
        self._seeds, self._shares = seeds, shares(len(seeds), count)
        self._here: GymnasiumPool | None = None
        self._history: list[tuple[Any, ...]] = []
        self.workers: list[WorkerProcess] = []
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            patience = START_SECONDS + START_FACTOR * seconds_per_copy * (len(seeds) + count)
            results = self._start(factory if trial else None, patience)
            # State that copies share, such as a module's generator, would part ways in forks.
            if trial and not asked and not data_equivalence(results, trial.results):
                raise WorkersFailed("in a second copy, the same seed and actions gave other steps.")
            on_error.pop_all()

    def reset(self) -> tuple[Observation, np.ndarray | None]:
        return self._call("reset")

    def step(self, actions: np.ndarray) -> Step:
        return self._call("step", checked_actions(actions, self._spec.action, self.num_envs))

    def close(self) -> None:
        close_all(self.workers)
        if self._here:
            self._here.close()

    def _start(self, tried: Callable[[], gymnasium.Env] | None, patience: float) -> Any:
        """Returns the results of a worker's trial."""
        if sys.platform != "linux":
            raise WorkersFailed("they need Linux.")
        try:
            opens = (functools.partial(self._open, self._seeds[share]) for share in self._shares)
            self.workers = fork_workers([functools.partial(_serve, each, tried) for each in opens])
            return self._answers(patience)[0]
        except WorkersFailed:
            raise
        except Exception as error:
            raise WorkersFailed(" ".join(f"{type(error).__name__}: {error}".split())) from None

    def _call(self, method: str, *batches: np.ndarray) -> Any:
        if not self._here:
            with global_generators:  # Waits while another seed's thread forks.
                for worker, share in zip(self.workers, self._shares, strict=True):
                    worker.ask(method, *(batch[share] for batch in batches))
            try:
                answers = self._answers()
            except WorkersFailed as reason:
                self._move_here(reason)
            else:
                if not self._asked and len(self._history) < MOST_REPEATED_STEPS:
                    self._history.append((method, *batches))
                return jax.tree.map(lambda *rows: np.concatenate(rows), *answers)
        return getattr(self._here, method)(*batches)

    def _move_here(self, reason: WorkersFailed) -> None:
        """The same seeds and actions bring new copies to where the workers' were."""
        self.close()
        if self._asked or len(self._history) == MOST_REPEATED_STEPS:
            raise refusal(self._name, reason) from None
        say(f"{self._name} is slow, but moves back to this process: {reason}")
        self.workers, self._here = [], self._open(self._seeds)
        for method, *batches in self._history:
            getattr(self._here, method)(*batches)

    def _answers(self, patience: float = math.inf) -> list[Any]:
        def check(keeper: psutil.Process) -> None:
            nonlocal patience
            patience -= POLL_SECONDS  # Not by the clock, which runs on while a job is suspended.
            if patience < 0 or is_deadlocked(keeper):
                raise WorkersFailed("it waits for a thread that only the main process has.")

        try:
            answers = [worker.answer(check) for worker in self.workers]
        except WorkerEnded as status:
            raise RunFailed(
                f"A process that steps {self._name} ended with status {status}."
            ) from None
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers


def _sendable(error: Exception) -> Exception:
    """With its traceback as a note, since a pipe drops that."""
    if reason := explain(error):
        return WorkersFailed(reason)
    note = "In a worker process:\n" + "".join(traceback.format_tb(error.__traceback__))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


def _serve(
    open_pool: Callable[[], Pool], tried: Callable[[], gymnasium.Env] | None, connection: Connection
) -> None:
    """Answers with a trial's results, and then each request: a pool's method and its arguments."""
    with contextlib.ExitStack() as stack:
        try:
            answer: Any = None
            if tried:
                with contextlib.closing(tried()) as sample:
                    answer = trial_run(sample).results
            pool = stack.enter_context(contextlib.closing(open_pool()))
        except Exception as error:
            connection.send(_sendable(error))
            connection.recv()  # Ending first would hide the reason.
            return
        while True:
            connection.send(answer)
            method, *arguments = connection.recv()
            try:
                answer = getattr(pool, method)(*arguments)
            except Exception as error:
                answer = _sendable(error)
