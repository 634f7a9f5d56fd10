"""Craftax and Craftax-Classic (Matthews et al., arXiv:2402.16801)."""

import contextlib
import functools
import importlib
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from craftax.craftax_env import make_craftax_env_from_name

from envs.adapters.library_options import LibraryOptions
from envs.adapters.suites import base
from jaxrl.core.environment import Observation, Outcome
from jaxrl.core.spaces import Discrete

# The returns of an agent that unlocks every achievement.
BEST_RETURNS = {"craftax": 226.0, "craftax_classic": 22.0}
VIDEO_TILE = 16


class CraftaxEnv(base.SuiteEnv):
    preset_folders, costly_reset, steps_for_each_reset = ("craftax",), True, 128

    def __init__(self, env: Any, params: Any) -> None:
        self._env, self._params = env, params
        self.steps_between_time_limits = base.time_limit(params.max_timesteps, "max_timesteps")
        self._game = type(env.default_params).__module__.split(".")[1]
        self.score_range = 0.0, BEST_RETURNS[self._game]
        space = env.observation_space(params)
        read = base.read_image if len(space.shape) == 3 else base.read_array
        self.declare([read((), space)], Discrete(env.num_actions))

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        obs, state = self._env.reset_env(base.raw(key), self._params)
        return state, self.translation.observation(obs)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        obs, state, reward, done, info = self._env.step_env(
            base.raw(key), state, action, self._params
        )
        # Its `done` and its discount count the time limit as an end like any other.
        terminated = self._env.is_terminal(state, self._params.replace(max_timesteps=jnp.inf))
        stats = {
            name.removeprefix("Achievements/"): x for name, x in info.items() if name != "discount"
        }
        obs = self.translation.observation(obs)
        return state, Outcome(obs, reward, terminated, done & ~terminated, episode_stats=stats)

    def render(self, state: Any) -> np.ndarray:
        return np.asarray(_painter(self._game)(state)).astype(np.uint8)


@functools.cache
def _painter(game: str) -> Any:
    renderer = importlib.import_module(f"craftax.{game}.renderer")
    return jax.jit(renderer.make_craftax_pixel_renderer(VIDEO_TILE))


def ids() -> list[str]:
    games, views = ("Craftax", "Craftax-Classic"), ("Symbolic", "Pixels")
    return [f"{game}-{view}-v1" for game in games for view in views]


def make(env_id: str, options: LibraryOptions) -> CraftaxEnv:
    with contextlib.redirect_stdout(sys.stderr):  # It reports on its textures.
        env = make_craftax_env_from_name(env_id, auto_reset=False)
    given = options.passed_on(env_id, base.fields_of(env.default_params))
    return CraftaxEnv(env, env.default_params.replace(**given))


def adapt(env: Any, params: Any) -> CraftaxEnv:
    return CraftaxEnv(env, env.default_params if params is None else params)
