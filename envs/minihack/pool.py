"""Games shared out among worker processes, behind the contract."""

from typing import Any

import numpy as np

from envs.adapters.worker_process import WorkerEnded, WorkerProcess, close_all, shares, spawn
from envs.minihack.game import Rules
from envs.minihack.maps import ACTIONS, MAPS, metric
from envs.minihack.worker import RESTING, Route
from jaxrl.core.environment import Observation, Pool, Step
from jaxrl.core.spaces import Discrete
from jaxrl.runners.pools import EpisodeTotals, checked_actions
from jaxrl.support.errors import RunFailed, UserError


class Worker(WorkerProcess):
    def __init__(self, rules: Rules, routes: list[Route]) -> None:
        super().__init__(*spawn("envs.minihack.worker"))
        # As plain tuples, since the two processes may know this package by different names.
        self.ask(tuple(rules), [tuple(route) for route in routes])

    def checked_answer(self) -> Any:
        try:
            answer = self.answer()
        except WorkerEnded as status:
            raise RunFailed(f"A MiniHack worker ended with status {status}.") from None
        if isinstance(answer, Exception):
            raise RunFailed(f"A MiniHack worker failed with {answer}")
        return answer


def stat_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return "win", *(metric(name, what) for name in names for what in ("win_rate", "avg_steps"))


class MiniHackPool(Pool):
    def __init__(self, rules: Rules, routes: list[Route], workers: int) -> None:
        self.num_envs, self._rules, self._names = len(routes), rules, routes[0].names
        self._shares = shares(len(routes), workers)
        self.workers = [Worker(rules, routes[share]) for share in self._shares]
        self._totals: EpisodeTotals | None = None
        self._resting = np.zeros(len(routes), bool)

    def reset(self) -> tuple[Observation, None]:
        for worker in self.workers:
            worker.ask("reset")
        self._totals = EpisodeTotals(self.num_envs)
        return _joined([worker.checked_answer() for worker in self.workers]), None

    def step(self, actions: np.ndarray) -> Step:
        return self.step_for_training(checked_actions(actions, Discrete(ACTIONS), self.num_envs))

    def step_for_training(self, actions: np.ndarray) -> Step:
        if self._totals is None:
            raise UserError("The pool must be open and reset before it steps.")
        actions = np.where(self._resting, RESTING, actions)
        for worker, share in zip(self.workers, self._shares, strict=True):
            worker.ask("step", actions[share].tolist())
        views, finals, columns = zip(
            *(worker.checked_answer() for worker in self.workers), strict=True
        )
        reward, terminated, truncated, won, taken, played = np.concatenate(columns, axis=1)
        obs = final = _joined(views)
        if any(finals):
            final = _joined([last or view for last, view in zip(finals, views, strict=True)])
        step = self._totals.step(obs, reward, terminated > 0, truncated > 0, final)
        return step._replace(
            episode_stats=self._stats(won, played, step.episode_length),
            executed_action=taken.astype(np.int32) if self._rules.oracle_plays else None,
        )

    def rest(self, finished: np.ndarray) -> None:
        self._resting = finished

    def render(self) -> np.ndarray:
        self.workers[0].ask("picture")
        return self.workers[0].checked_answer()

    def close(self) -> None:
        close_all(self.workers)
        self._totals = None

    def _stats(self, won: np.ndarray, played: np.ndarray, length: Any) -> dict[str, np.ndarray]:
        """A map's own are NaN in the episodes of other maps."""
        own = played == np.array([MAPS.index(name) for name in self._names])[:, None]
        by_map = np.where(own[:, None], np.array([100 * won, length], np.float32), np.nan)
        rows = won, *by_map.reshape(-1, self.num_envs)
        return dict(zip(stat_names(self._names), rows, strict=True))


def _joined(views: Any) -> dict[str, np.ndarray]:
    return {name: np.concatenate([view[name] for view in views]) for name in views[0]}
