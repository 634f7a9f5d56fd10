"""pgx's games for one player (Koyamada et al., arXiv:2303.17503)."""

from typing import Any

import jax
import pgx

from envs.adapters.library_options import LibraryOptions
from envs.adapters.suites import base
from jaxrl.core.environment import Observation, Outcome
from jaxrl.core.spaces import Discrete
from jaxrl.support.errors import UserError
from jaxrl.support.settings import INT32_MAX


class PgxEnv(base.SuiteEnv):
    preset_folders = "minatar", "pgx"

    def __init__(self, env: Any) -> None:
        if env.num_players != 1:
            raise UserError(f"pgx's {env.id} has {env.num_players} players, and an agent is one.")
        self._env, first = env, base.first_shapes(env.init)
        is_built_in = type(env).__module__.startswith("pgx.")
        if is_built_in:  # None has a time limit.
            self.steps_between_time_limits = INT32_MAX
        masked = not (is_built_in and env.id.startswith("minatar"))  # Which allows everything.
        action = Discrete(first.legal_action_mask.size)
        self.declare([base.read_array((), first.observation)], action, masked)

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        state = self._env.init(base.raw(key))
        return state, self.translation.observation(state.observation)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        state = self._env.step(state, action, base.raw(key))
        obs = self.translation.observation(state.observation)
        return state, Outcome(obs, state.rewards[0], state.terminated, state.truncated)

    def action_mask(self, state: Any) -> jax.Array | None:
        return state.legal_action_mask if self.spec.masked else None


def ids() -> list[str]:
    return list(pgx.available_envs())


def make(env_id: str, options: LibraryOptions) -> PgxEnv:
    env = pgx.make(env_id)
    given = options.passed_on(env_id, base.defaults_of(type(env)))
    with base.blaming_options(env_id, given):
        return PgxEnv(type(env)(**given) if given else env)


def adapt(env: Any, params: None) -> PgxEnv:
    return PgxEnv(env)
