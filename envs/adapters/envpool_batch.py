"""An EnvPool batch behind the contract: same-step resets, and no bad input let through."""

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import Observation, Pool, Step
from jaxrl.core.spaces import Spec
from jaxrl.runners.pools import EpisodeTotals, checked_actions
from jaxrl.support.errors import UserError


def import_envpool() -> ModuleType:
    try:
        return importlib.import_module("envpool")
    except ImportError as error:
        if re.search(r"lib(EGL|OpenGL|GL\w*)\.so", str(error)):
            raise UserError(
                "EnvPool needs libEGL.so.1 and libOpenGL.so.0: `apt-get install libegl1 libopengl0`"
                " (Fedora: libglvnd-egl libglvnd-opengl)."
            ) from None
        raise UserError(f"EnvPool cannot be imported ({error}): `pip install envpool`.") from None


class EnvPoolBatch(Pool):
    """Without a translation, the task's observations already are as `spec` says.

    `task_info` is the entry of EnvPool's info that numbers an episode's task, such as its level.
    """

    def __init__(
        self,
        task: str,
        spec: Spec,
        seeds: list[int],
        task_info: str | None = None,
        **options: Any,
    ) -> None:
        num_envs = len(seeds)
        self.num_envs, self._spec, self._translation = num_envs, spec, spec.translation
        self._draws, self._task_info = "render_mode" in options, task_info
        with warnings.catch_warnings(action="ignore"):  # About the precision of its own bounds.
            self._pool = import_envpool().make(
                task, "gymnasium", num_envs=num_envs, seed=seeds, **options
            )
        self._totals: EpisodeTotals | None = None
        self.info: dict[str, Any] = {}
        """EnvPool's own info from the last call. After an ending it is of the finished episode."""

    def reset(self) -> tuple[Observation, np.ndarray | None]:
        raw, self.info = self._pool.reset()
        self._totals, self.running_tasks = EpisodeTotals(self.num_envs), self._tasks_in(self.info)
        return self._view(raw)

    def step(self, actions: np.ndarray) -> Step:
        return self.send(checked_actions(actions, self._spec.action, self.num_envs), True)()

    def step_for_training(self, actions: np.ndarray) -> Step:
        return self.send(actions, False)()

    def send(self, actions: np.ndarray, needs_final_obs: bool) -> Callable[[], Step]:
        if self._totals is None:
            raise UserError("The pool must be open and reset before it steps.")
        if actions.dtype.kind == "f":  # Weights that have diverged give NaN.
            actions = np.nan_to_num(actions)
        if self._translation:
            actions = self._translation.actions(actions)
        self._pool.send(actions)
        return functools.partial(self._receive, self._totals, actions, needs_final_obs)

    def _receive(self, totals: EpisodeTotals, actions: np.ndarray, keep_final: bool) -> Step:
        raw, reward, terminated, truncated, self.info = self._pool.recv()
        if (ended := (terminated | truncated).nonzero()[0]).size:
            # EnvPool spends a step on a reset, and ignores its action. It runs while we count.
            self._pool.send(actions[ended], ended)
        view = final = self._view(raw)
        if ended.size and (keep_final or truncated.any()):
            view = jax.tree.map(np.copy, final)
        step = totals.step(view[0], reward, terminated, truncated, final[0], view[1])
        step, self.running_tasks = step._replace(task=self.running_tasks), self._tasks_in(self.info)
        if ended.size:
            raw, *_, info = self._pool.recv()
            fresh = self._view(raw)
            if self.running_tasks is not None:
                self.running_tasks[ended] = self._tasks_in(info)
            for rows, first in zip(jax.tree.leaves(view), jax.tree.leaves(fresh), strict=True):
                rows[ended] = first
        return step

    def render(self) -> np.ndarray | None:
        return self._pool.render()[0] if self._draws else None

    def close(self) -> None:
        # Only dropping the last reference stops EnvPool's threads.
        self._pool = self._totals = None

    def _tasks_in(self, info: dict[str, Any]) -> np.ndarray | None:
        return np.array(info[self._task_info], np.int32) if self._task_info else None

    def _view(self, raw: Any) -> tuple[Observation, np.ndarray | None]:
        if self._translation is None:
            return raw, None
        return self._translation.observation(raw), self._translation.mask(raw)
