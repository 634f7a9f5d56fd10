"""State that a Gymnasium environment keeps outside its episodes, where no checkpoint holds it."""

import random
import threading
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import wrappers

from jaxrl.support.errors import UserError

global_generators = threading.RLock()


class OwnGenerators:
    """`np.random` and `random` for each copy, so that its neighbours and scripts do not matter."""

    def __init__(self, seeds: list[int]) -> None:
        self._numpy: list[Any] = [np.random.MT19937(seed) for seed in seeds]
        self._python = [random.Random(seed).getstate() for seed in seeds]

    def map(self, function: Callable[..., Any], *columns: Any) -> list[Any]:
        """Calls `function` on each row of `columns`, with that copy's generators in place."""
        results = []
        with global_generators:
            numpy, python = np.random.get_bit_generator(), random.getstate()
            try:
                for index, row in enumerate(zip(*columns, strict=True)):
                    np.random.set_bit_generator(self._numpy[index])
                    random.setstate(self._python[index])
                    results.append(function(*row))
                    self._python[index] = random.getstate()
            finally:
                np.random.set_bit_generator(numpy)
                random.setstate(python)
        return results


class RawReward(gymnasium.Wrapper):
    """Notes the reward on its way to a wrapper that scales it."""

    reward = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.reward = np.asarray(result[1]).item()
        return result


def tap_raw_reward(env: gymnasium.Env) -> RawReward | None:
    """Beneath NormalizeReward, if there is one. Its scale differs in each copy, and over time."""
    for wrapper in _inside_out(env):
        if isinstance(wrapper, wrappers.NormalizeReward):
            wrapper.env = tap = RawReward(wrapper.env)
            return tap
    return None


def normalises_observations(env: gymnasium.Env) -> bool:
    return any(map(_keeps_statistics, _inside_out(env)))


def bypass_observation_statistics(name: str, env: gymnasium.Env) -> None:
    """Evaluation would start them afresh. `obs_norm` does the same work, and is saved."""
    bypassed = False
    for wrapper in _inside_out(env):
        follows = bypassed and type(wrapper) is wrappers.TransformObservation
        if follows and not _only_clips(wrapper):
            raise UserError(
                f"{name} transforms what NormalizeObservation gives, whose statistics no "
                "checkpoint holds. Leave that wrapper out: obs_norm does its work."
            )
        if follows or _keeps_statistics(wrapper):
            wrapper.observation, bypassed = lambda observation: observation, True


def _keeps_statistics(wrapper: Any) -> bool:
    return isinstance(wrapper, wrappers.NormalizeObservation) and wrapper.update_running_mean


def _only_clips(wrapper: Any) -> bool:
    small = jax.tree.map(lambda x: np.full_like(x, 0.5), wrapper.env.observation_space.sample())
    return jax.tree.all(jax.tree.map(np.array_equal, wrapper.func(small), small))


def _inside_out(env: gymnasium.Env) -> list[Any]:
    return [*_inside_out(env.env), env] if isinstance(env, gymnasium.Wrapper) else []
