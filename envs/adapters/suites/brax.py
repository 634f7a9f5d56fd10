"""Brax (Freeman et al., arXiv:2106.13281)."""

from typing import Any

import jax
import jax.numpy as jnp
from brax import envs
from brax.envs.wrappers import training

from envs.adapters.library_options import LibraryOptions
from envs.adapters.suites import base
from jaxrl.core.environment import Observation, Outcome
from jaxrl.core.spaces import Box
from jaxrl.support.errors import UserError

EPISODE = {"episode_length": 1000, "action_repeat": 1}
# The runner batches and resets. Brax's own reset would start every episode from the same state.
REPLACED = training.VmapWrapper, training.AutoResetWrapper, training.EvalWrapper


class BraxEnv(base.SuiteEnv):
    preset_folders: tuple[str, ...] = ("brax",)
    costly_reset, steps_for_each_reset = True, 32

    def __init__(self, env: Any, episode: dict[str, int] = EPISODE) -> None:
        """`episode` serves if it has no `EpisodeWrapper` yet."""
        if hasattr(env, "_in_axes"):
            raise UserError(
                "Brax's domain randomisation is of a whole batch. Pass one environment."
            )
        env = base.without_wrappers(env, REPLACED, "env")
        if "truncation" not in (first := base.first_shapes(env.reset)).info:
            env = training.EpisodeWrapper(env, **episode)
        length, repeat = (base.time_limit(getattr(env, name), name) for name in EPISODE)
        self._env, self.steps_between_time_limits = env, -(-length // repeat)
        parts = [base.read_array(*each) for each in base.arrays_of(first.obs).items()]
        # As Brax's trainers have it. Tasks with other ranges scale their actions themselves.
        self.declare(parts, Box((env.action_size,), "float32", -1, 1))
        if "privileged_state" in self.spec.parts:
            self.preset_folders += ("privileged",)

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        state = self._env.reset(base.raw(key))
        return state, self.translation.observation(state.obs)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        # A step writes into its input's dicts.
        state = self._env.step(jax.tree.map(lambda x: x, state), action)
        truncated = state.info["truncation"] != 0
        terminated = (state.done != 0) & ~truncated
        # Some tasks end an episode because its simulation has blown up.
        obs, reward = jax.tree.map(
            lambda x: jnp.where(terminated & ~jnp.isfinite(x), 0, x), (state.obs, state.reward)
        )
        sums = state.info["episode_metrics"]
        stats = {name.replace("/", "_"): sums[name] for name in state.metrics if name != "reward"}
        obs = self.translation.observation(obs)
        return state, Outcome(obs, reward, terminated, truncated, episode_stats=stats or None)


def ids() -> list[str]:
    return list(envs._envs)


def make(env_id: str, options: LibraryOptions) -> BraxEnv:
    known = base.defaults_of(envs._envs[env_id]) | EPISODE
    given = options.passed_on(env_id, known)
    with base.blaming_options(env_id, given):
        return BraxEnv(envs.create(env_id, auto_reset=False, **given))


def adapt(env: Any, params: None) -> BraxEnv:
    return BraxEnv(env)
