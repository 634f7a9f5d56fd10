"""An EnvPool batch behind the contract: same-step resets, and no bad input let through."""

import importlib
import re
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxrl.environment import Observation, Pool, Step
from jaxrl.errors import UserError
from jaxrl.rollout.pools import EpisodeTotals, checked_actions, environment_seeds
from jaxrl.spaces import Spec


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
    def __init__(self, task: str, spec: Spec, num_envs: int, seed: int, **options: Any) -> None:
        seeds = environment_seeds(seed, num_envs)
        self.num_envs, self._spec = num_envs, spec
        self._pool = import_envpool().make(
            task, "gymnasium", num_envs=num_envs, seed=seeds, **options
        )
        self._totals: EpisodeTotals | None = None
        self.info: dict[str, Any] = {}
        """EnvPool's own info from the last call. After an ending it is of the finished episode."""

    def reset(self) -> tuple[Observation, None]:
        obs, self.info = self._pool.reset()
        self._totals = EpisodeTotals(self.num_envs)
        return obs, None

    def step(self, actions: np.ndarray) -> Step:
        if self._totals is None:
            raise UserError("The pool must be open and reset before it steps.")
        actions = checked_actions(actions, self._spec.action, self.num_envs)
        final_obs, reward, terminated, truncated, self.info = self._pool.step(actions)
        obs, ended = final_obs, np.flatnonzero(terminated | truncated).astype(np.int32)
        if ended.size:
            # Left alone, EnvPool would spend the next step on the reset and ignore its action.
            obs = jax.tree.map(np.copy, final_obs)
            fresh = self._pool.reset(ended)[0]
            for rows, first in zip(jax.tree.leaves(obs), jax.tree.leaves(fresh), strict=True):
                rows[ended] = first
        return self._totals.step(obs, reward, terminated, truncated, final_obs)

    def close(self) -> None:
        # Only dropping the last reference stops EnvPool's threads.
        self._pool = self._totals = None
