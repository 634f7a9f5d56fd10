"""A batch of a mix of JAX environments, in which each member steps only its own rows."""

from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jaxrl.core.environment import JaxEnv, Step
from jaxrl.core.mix import Mix, dealing_order, joined
from jaxrl.runners.compiled.vector_env import VectorEnv, VectorState
from jaxrl.support.errors import UserError


class JaxMix(Mix, JaxEnv):
    members: tuple[JaxEnv, ...]

    def __init__(self, members: list[Any]) -> None:
        super().__init__(members)
        for member in filter(lambda member: member.curriculum, self.members):
            raise UserError(f"{member.name} has a curriculum, so it cannot be in a mix.")
        self.steps_between_time_limits = min(x.steps_between_time_limits for x in self.members)

    def reset(self, key: jax.Array) -> NoReturn:
        raise UserError("A mix is stepped only as a batch. For one episode, use its `members`.")

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> NoReturn:
        self.reset(key)

    def render(self, state: Any) -> np.ndarray | None:
        return self.members[0].render(state[0].env)


class MixedEnvs(NamedTuple):
    """As `VectorEnv`. The state's `env` holds each member's state, without its observations."""

    env: JaxMix
    num_envs: int

    def restart(
        self, keys: jax.Array, curriculum_state: Any = None, per_env: Any = None, tasks: Any = None
    ) -> VectorState:
        parts = [
            batch.reset_each(*self._share(i, (keys, tasks))) for i, batch in self._batches.items()
        ]
        return self._joined(parts)

    def reset_each(self, keys: jax.Array, tasks: jax.Array | None = None) -> VectorState:
        return self.restart(keys, tasks=tasks)

    def reset(self, key: jax.Array) -> VectorState:
        return self.restart(jax.random.split(key, self.num_envs))

    def tasks_of(self, state: VectorState) -> Any:
        if self.env.task_range is None:
            return np.arange(self.num_envs, dtype=np.int32) % len(self.env.members)
        parts = [batch.tasks_of(state.env[i]) for i, batch in self._batches.items()]
        return joined(parts, self._order(len(state.episode_length)))

    def randomness(self, key: jax.Array, num_steps: int, chosen: bool = False) -> Any:
        return [
            batch.randomness(jax.random.fold_in(key, i), num_steps, chosen)
            for i, batch in self._batches.items()
        ]

    def upcoming(self, key: jax.Array, num_steps: int, tasks: jax.Array | None = None) -> Any:
        return [
            batch.upcoming(jax.random.fold_in(key, i), num_steps, self._share(i, tasks))
            for i, batch in self._batches.items()
        ]

    def step_with_key(
        self, key: jax.Array, state: VectorState, action: Any
    ) -> tuple[VectorState, Step]:
        drawn = jax.tree.map(lambda x: x[0], self.randomness(key, 1, chosen=True))
        return self.step(drawn, state, action)

    def step(
        self,
        randomness: Any,
        state: VectorState,
        action: Any,
        curriculum_state: None = None,
        upcoming: Any = None,
        started: jax.Array | None = None,
    ) -> tuple[VectorState, Step]:
        states, steps = [], {}
        for i, batch in self._batches.items():
            obs, mask, own, count = self._share(i, (state.obs, state.action_mask, action, started))
            before = state.env[i]._replace(obs=obs, action_mask=mask)
            after, steps[i] = batch.step(
                randomness[i], before, own, None, upcoming and upcoming[i], count
            )
            states.append(after)
        return self._joined(states), self.env.joined_steps(steps, action, self._order(len(action)))

    @property
    def _batches(self) -> dict[int, VectorEnv]:
        members = self.env.members[: self.num_envs]
        rows = range(self.num_envs)
        return {i: VectorEnv(x, len(rows[i :: len(members)])) for i, x in enumerate(members)}

    def _share(self, index: int, tree: Any) -> Any:
        return jax.tree.map(lambda x: x[index :: len(self.env.members)], tree)

    def _order(self, rows: int) -> np.ndarray:
        """On several devices, `rows` is one device's share of the batch."""
        return dealing_order(np.arange(rows) % len(self.env.members))

    def _joined(self, parts: list[VectorState]) -> VectorState:
        order = self._order(sum(len(part.episode_length) for part in parts))
        own = tuple(part._replace(obs=None, action_mask=None) for part in parts)
        names = "obs", "action_mask", "episode_return", "episode_length"
        shared = [{name: getattr(part, name) for name in names} for part in parts]
        return VectorState(own, **joined(shared, order))


def batch_of(env: JaxEnv, num_envs: int) -> VectorEnv | MixedEnvs:
    return MixedEnvs(env, num_envs) if isinstance(env, JaxMix) else VectorEnv(env, num_envs)
