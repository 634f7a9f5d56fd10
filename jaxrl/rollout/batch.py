"""Many copies of a JAX environment, with same-step resets and episode totals."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.environment import JaxEnv, Observation, Step


class BatchState(NamedTuple):
    env: Any
    obs: Observation
    action_mask: Any
    episode_return: jax.Array
    episode_length: jax.Array


class Batch(NamedTuple):
    env: JaxEnv
    num_envs: int

    def reset(self, key: jax.Array) -> BatchState:
        state, obs = jax.vmap(self.env.reset)(jax.random.split(key, self.num_envs))
        # Python numbers in a state are weakly typed; a step's or a checkpoint's arrays are not.
        state = jax.tree.map(lambda x: x.astype(x.dtype), state)
        return BatchState(
            env=state,
            obs=self._as_declared(obs),
            action_mask=self._masks(state),
            episode_return=jnp.zeros(self.num_envs, jnp.float32),
            episode_length=jnp.zeros(self.num_envs, jnp.int32),
        )

    def step(self, key: jax.Array, state: BatchState, action: Any) -> tuple[BatchState, Step]:
        step_key, reset_key = jax.random.split(key)
        keys = jax.random.split(step_key, self.num_envs)
        env_state, outcome = jax.vmap(self.env.step)(keys, state.env, action)
        reward, terminated = outcome.reward.astype(jnp.float32), outcome.terminated.astype(bool)
        truncated = outcome.truncated.astype(bool) & ~terminated
        going_on = BatchState(
            env=env_state,
            obs=self._as_declared(outcome.obs),
            action_mask=self._masks(env_state),
            episode_return=state.episode_return + reward,
            episode_length=state.episode_length + 1,
        )

        def pick(fresh: jax.Array, old: jax.Array) -> jax.Array:
            ended = jnp.expand_dims(terminated | truncated, range(1, old.ndim))
            return jnp.where(ended, fresh, old).astype(fresh.dtype)

        state = jax.tree.map(pick, self.reset(reset_key), going_on)
        return state, Step(
            obs=state.obs,
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            final_obs=going_on.obs,
            episode_return=going_on.episode_return,
            episode_length=going_on.episode_length,
            action_mask=state.action_mask,
            discount=outcome.discount,
            executed_action=outcome.executed_action,
        )

    def _masks(self, env_state: Any) -> Any:
        return jax.vmap(self.env.action_mask)(env_state) if self.env.spec.masked else None

    def _as_declared(self, obs: Observation) -> Observation:
        return jax.tree.map(lambda x, space: x.astype(space.dtype), obs, self.env.spec.observation)
