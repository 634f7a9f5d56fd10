"""Many copies of a JAX environment, with same-step resets and episode totals."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.environment import JaxEnv, Observation, Step

# Up to this size, a rollout's resets stay in cache and are better drawn before it starts.
EARLY_RESET_BYTES = 2**20
# Costly resets are made for this share of a batch at a time.
RESET_SHARE = 1 / 32


class VectorState(NamedTuple):
    env: Any
    obs: Observation
    action_mask: Any
    episode_return: jax.Array
    episode_length: jax.Array
    curriculum: Any = None
    """What a curriculum remembers of each environment."""
    memory: Any = None
    """What a network remembers. Whoever acts puts it back after each step."""
    return_error: Any = None
    """What rounding has left out of `episode_return`, and adds back next time (Kahan's sum)."""


class StepRandomness(NamedTuple):
    """The randomness of one step."""

    step_keys: jax.Array
    reset: jax.Array | VectorState
    """Keys for the episodes that may start, or those episodes already drawn."""
    spare: "Spare | None" = None


class Spare(NamedTuple):
    """An episode that was made ahead for each environment, to start in place of a costly reset."""

    episode: VectorState
    unplayed: jax.Array


class VectorEnv(NamedTuple):
    env: JaxEnv
    num_envs: int

    def reset(self, key: jax.Array) -> VectorState:
        return self.reset_each(jax.random.split(key, self.num_envs))

    def reset_in_turn(self, key: jax.Array) -> VectorState:
        """Environment i starts task i, where there are tasks."""
        count = self.env.num_tasks
        tasks = jnp.arange(self.num_envs) % count if count else None
        return self.reset_each(jax.random.split(key, self.num_envs), tasks)

    def restart(self, keys: jax.Array, curriculum_state: Any, per_env: Any) -> VectorState:
        """Given its state, the curriculum chooses the episodes."""
        if curriculum_state is None:
            return self.reset_each(keys)
        assert self.env.curriculum
        choose_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        tasks, per_env = jax.vmap(self.env.curriculum.choose, (0, None, 0))(
            choose_keys, curriculum_state, per_env
        )
        return self.reset_each(keys, tasks)._replace(curriculum=per_env)

    def reset_each(self, keys: jax.Array, tasks: jax.Array | None = None) -> VectorState:
        if tasks is None:
            state, obs = jax.vmap(self.env.reset)(keys)
        else:
            state, obs = jax.vmap(self.env.reset_task)(keys, tasks)
        # Python numbers in a state are weakly typed; a step's or a checkpoint's arrays are not.
        state = jax.tree.map(lambda x: x.astype(x.dtype), state)
        return VectorState(
            env=state,
            obs=self._as_declared(obs),
            action_mask=self._masks(state),
            episode_return=jnp.zeros(len(keys), jnp.float32),
            episode_length=jnp.zeros(len(keys), jnp.int32),
            return_error=jnp.zeros(len(keys), jnp.float32)
            if self.env.spec.rules.compensates_sums
            else None,
        )

    def randomness(self, key: jax.Array, num_steps: int) -> StepRandomness:
        """Stacked randomness for `num_steps` steps: one large draw is cheaper than many small."""
        step_keys, keys = jax.random.split(key, (2, num_steps, self.num_envs))
        # A curriculum's choices depend on the episodes before.
        if self.env.curriculum or self.env.costly_reset:
            return StepRandomness(step_keys, keys)
        shapes = jax.tree.leaves(jax.eval_shape(self.reset, key))
        small = num_steps * sum(x.size * x.dtype.itemsize for x in shapes) <= EARLY_RESET_BYTES
        return StepRandomness(step_keys, jax.vmap(self.reset_each)(keys) if small else keys)

    def spares(self, key: jax.Array, num_steps: int) -> VectorState | None:
        """[environment, spare] episodes for a rollout, if the environment wants them made early."""
        if not (self.env.costly_reset and self.env.steps_for_each_reset) or self.env.curriculum:
            return None
        shape = self.num_envs, spare_count(self.env, num_steps)
        made = self.reset_each(jax.random.split(key, math.prod(shape)))
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), made)

    def step_with_key(
        self, key: jax.Array, state: VectorState, action: Any
    ) -> tuple[VectorState, Step]:
        return self.step(StepRandomness(*jax.random.split(key, (2, self.num_envs))), state, action)

    def step(
        self,
        randomness: StepRandomness,
        state: VectorState,
        action: Any,
        curriculum_state: Any = None,
    ) -> tuple[VectorState, Step]:
        """Given its state, the curriculum chooses the episodes that start."""
        env_state, outcome = jax.vmap(self.env.step)(randomness.step_keys, state.env, action)
        reward, terminated = outcome.reward.astype(jnp.float32), outcome.terminated.astype(bool)
        truncated = outcome.truncated.astype(bool) & ~terminated
        added = reward if state.return_error is None else reward + state.return_error
        total = state.episode_return + added
        going_on = VectorState(
            env=env_state,
            obs=self._as_declared(outcome.obs),
            action_mask=self._masks(env_state),
            episode_return=total,
            episode_length=state.episode_length + 1,
            curriculum=state.curriculum,
        )
        if state.return_error is not None:
            going_on = going_on._replace(return_error=added - (total - state.episode_return))

        stats = outcome.episode_stats
        if curriculum_state is not None:
            assert self.env.curriculum
            more = jax.vmap(self.env.curriculum.episode_stats)(
                state.curriculum, going_on.episode_return
            )
            stats = {**(stats or {}), **more}
        state, ended = going_on, terminated | truncated
        if spare := randomness.spare:
            state = _where(ended & spare.unplayed, spare.episode, state)
            ended &= ~spare.unplayed
        state = self._replace_ended(state, ended, randomness.reset, curriculum_state)
        return state, Step(
            obs=state.obs,
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            final_obs=going_on.obs,
            episode_return=going_on.episode_return,
            episode_length=going_on.episode_length,
            action_mask=state.action_mask,
            final_mask=going_on.action_mask,
            discount=_as_type(outcome.discount, jnp.float32),
            executed_action=_as_type(outcome.executed_action, self.env.spec.action.dtype),
            episode_stats=_as_type(stats, jnp.float32),
        )

    def _replace_ended(
        self,
        state: VectorState,
        ended: jax.Array,
        fresh: jax.Array | VectorState,
        curriculum_state: Any,
    ) -> VectorState:
        if isinstance(fresh, VectorState):
            return _where(ended, fresh, state)
        if not self.env.costly_reset:
            return _where(ended, self.restart(fresh, curriculum_state, state.curriculum), state)

        def reset_a_few(carry: tuple[VectorState, jax.Array]) -> tuple[VectorState, jax.Array]:
            state, waiting = carry
            count = math.ceil(RESET_SHARE * len(waiting))
            (rows,) = jnp.nonzero(waiting, size=count, fill_value=len(waiting))
            per_env = jax.tree.map(lambda x: x[rows], state.curriculum)
            new = self.restart(fresh[rows], curriculum_state, per_env)
            state = jax.tree.map(lambda x, y: x.at[rows].set(y, mode="drop"), state, new)
            return state, waiting.at[rows].set(False, mode="drop")

        return jax.lax.while_loop(lambda carry: carry[1].any(), reset_a_few, (state, ended))[0]

    def _masks(self, env_state: Any) -> Any:
        return jax.vmap(self.env.action_mask)(env_state) if self.env.spec.masked else None

    def _as_declared(self, obs: Observation) -> Observation:
        return jax.tree.map(lambda x, space: x.astype(space.dtype), obs, self.env.spec.observation)


def spare_count(env: JaxEnv, num_steps: int) -> int:
    """For each environment, in a rollout."""
    assert env.steps_for_each_reset
    return 1 + num_steps // env.steps_for_each_reset


def next_spare(spares: VectorState, used: jax.Array) -> Spare:
    """For each environment, the one that follows the `used` that it has had."""
    count = spares.episode_length.shape[1]
    place = jnp.minimum(used, count - 1)
    episode = jax.tree.map(lambda x: jax.vmap(lambda own, n: own[n])(x, place), spares)
    return Spare(episode, used < count)


def _where(chosen: jax.Array, new: VectorState, old: VectorState) -> VectorState:
    def pick(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(chosen, range(1, old.ndim)), new, old).astype(new.dtype)

    return jax.tree.map(pick, new, old)


def _as_type(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype), tree)
