"""gymnax's environments as `JaxEnv`s."""

from typing import Any

import gymnax
import jax
import jax.numpy as jnp
from gymnax.environments import spaces

from jaxrl.environment import JaxEnv, Observation, Outcome
from jaxrl.errors import UserError
from jaxrl.spaces import Box, Discrete, Space, Spec


class GymnaxEnv(JaxEnv):
    def __init__(self, name: str) -> None:
        try:
            self._env, self._params = gymnax.make(name)
        except OSError as error:
            raise UserError(f"{name} downloads its data, which failed: {error}") from None
        self.spec = Spec(
            observation=_space(self._env.observation_space(self._params)),
            action=_space(self._env.action_space(self._params)),
        )

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        obs, state = self._env.reset_env(key, self._params)
        return state, obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        # gymnax's own `step` would add a reset, which `Batch` does for every environment.
        obs, state, reward, terminated, _ = self._env.step_env(key, state, action, self._params)
        truncated = self._env.is_truncated(state, self._params)
        return state, Outcome(obs, jnp.reshape(reward, ()), terminated, truncated)


def _space(space: Any) -> Space:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    return Box(space.shape, "float32", space.low, space.high)
