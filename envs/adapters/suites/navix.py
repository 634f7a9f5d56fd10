"""Navix (Pignatelli et al., arXiv:2407.19396)."""

from typing import Any

import jax
import navix
import numpy as np
from navix import observations
from navix.environments.environment import MAX_CATEGORICAL_VALUE
from navix.rendering.cache import RenderingCache

from envs.adapters.library_options import LibraryOptions
from envs.adapters.suites import base
from jaxrl.core.environment import Observation, Outcome
from jaxrl.core.spaces import Discrete
from jaxrl.support.errors import UserError

VIEWS = {
    name: getattr(observations, name)
    for kind in ("symbolic", "categorical", "rgb")
    for name in (kind, f"{kind}_first_person")
}
IMAGES = observations.rgb, observations.rgb_first_person
OPTIONS = {"observation_fn": "symbolic", "max_steps": 0, "penalty_coeff": 0.0}


class NavixEnv(base.SuiteEnv):
    preset_folders, video_fps = ("minigrid",), 8
    costly_reset, steps_for_each_reset = True, 16

    def __init__(self, env: Any) -> None:
        self._env, view = env, env.observation_fn
        self.steps_between_time_limits = base.time_limit(env.max_steps, "max_steps")
        self._shows_ids = view in VIEWS.values() and view not in IMAGES
        # The first-person grid declares 256 values, as an image does.
        bounds = (0, MAX_CATEGORICAL_VALUE - 1) if self._shows_ids else base.UNBOUNDED
        parts = [
            base.read_image(keys, x) if view in IMAGES else base.read_array(keys, x, *bounds)
            for keys, x in base.arrays_of(base.first_shapes(env.reset).observation).items()
        ]
        self.declare(parts, Discrete(len(env.action_set)))

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        return self._read(self._env.reset(base.raw(key)))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        # Its `step` would make a whole reset too, in case the last one ended an episode.
        timestep, obs = self._read(self._env._step(state, action))
        flags = timestep.is_termination(), timestep.is_truncation()
        return timestep, Outcome(obs, timestep.reward, *flags)

    def render(self, state: Any) -> np.ndarray:
        return np.asarray(_picture(state.state))

    def _read(self, timestep: Any) -> tuple[Any, Observation]:
        """The state keeps no picture that no step reads, since it is copied at each."""
        world = timestep.state.replace(cache=None) if self._shows_ids else timestep.state
        obs = self.translation.observation(timestep.observation)
        return timestep.replace(state=world, observation=None), obs


@jax.jit
def _picture(world: Any) -> jax.Array:
    return observations.rgb(world.replace(cache=RenderingCache.init(world.grid)))


def ids() -> list[str]:
    return list(navix.registry())


def make(env_id: str, options: LibraryOptions) -> NavixEnv:
    given = options.passed_on(env_id, OPTIONS)
    if view := given.get("observation_fn"):
        if view not in VIEWS:
            raise UserError(f"observation_fn is {view}, but must be one of {', '.join(VIEWS)}.")
        given["observation_fn"] = VIEWS[view]
    with base.blaming_options(env_id, given):
        return NavixEnv(navix.make(env_id, **given))


def adapt(env: Any, params: None) -> NavixEnv:
    return NavixEnv(env)
