"""One copy of any of our environments, behind Gymnasium's interface."""

from typing import Any

import gymnasium
import jax
import numpy as np

from jaxrl.core.environment import Environment
from jaxrl.core.spaces import Discrete, MultiDiscrete, ObservationSpace
from jaxrl.runners.pools import open_pool


class GymnasiumView(gymnasium.Env):
    """A mask of legal actions, where there is one, is `info["action_mask"]`."""

    def __init__(self, env: Environment) -> None:
        self.observation_space = _space(env.spec.observation)
        self.action_space = _space(env.spec.action)
        self._env = env
        self._pool: Any = None
        self._next_episode: tuple[Any, Any] | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._pool is None:
            self.close()
            self._pool = open_pool(self._env, 1, int(self.np_random.integers(2**31)))
        obs, mask = self._next_episode or self._pool.reset()
        self._next_episode = None
        return _first(obs), _info(mask)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._pool is None or self._next_episode is not None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        step = self._pool.step(np.asarray(action)[None])
        if step.ended[0]:
            self._next_episode = step.obs, step.action_mask
        flags = bool(step.terminated[0]), bool(step.truncated[0])
        return _first(step.final_obs), float(step.reward[0]), *flags, _info(step.action_mask)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._pool = self._next_episode = None


def _first(batch: Any) -> Any:
    return jax.tree.map(lambda rows: rows[0].copy(), batch)


def _info(mask: Any) -> dict[str, Any]:
    return {} if mask is None else {"action_mask": _first(mask)}


def _space(space: ObservationSpace) -> gymnasium.Space:
    if isinstance(space, dict):
        return gymnasium.spaces.Dict({name: _space(part) for name, part in space.items()})
    if isinstance(space, Discrete):
        return gymnasium.spaces.Discrete(space.n)
    if isinstance(space, MultiDiscrete):
        return gymnasium.spaces.MultiDiscrete(list(space.sizes))
    low, high = space.bounds
    dtype: Any = np.dtype(space.dtype)
    if dtype.kind in "iu":
        low, high = (
            np.clip(b.astype(float), np.iinfo(dtype).min, np.iinfo(dtype).max) for b in (low, high)
        )
    return gymnasium.spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
