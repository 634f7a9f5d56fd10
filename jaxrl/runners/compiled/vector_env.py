"""Many copies of a JAX environment, with same-step resets and episode totals."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.backend.bundles import Bundle
from jaxrl.core.environment import JaxEnv, Observation, Step

# Up to this size, a rollout's resets stay in cache and are better drawn before it starts.
EARLY_RESET_BYTES = 2**20
# Costly resets are made for this share of a batch at a time.
RESET_SHARE = 1 / 32
# Among so many environments, some would run out of pre-generated resets in most rollouts.
LARGE_BATCH = 512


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
    task: Any = None
    """Of the episode, if the environment has tasks and its state does not name them."""


class StepRandomness(NamedTuple):
    """The randomness of one step."""

    step_keys: jax.Array
    reset: jax.Array | VectorState
    """Keys for the episodes that may start, or those episodes already drawn."""


class Upcoming(NamedTuple):
    """Each environment's next episodes in a rollout, as [environment, episode] arrays."""

    tasks: jax.Array | None = None
    """Where the agent has chosen them."""
    episodes: Bundle | None = None
    """The first few as a `VectorState`, pre-generated where a reset is costly."""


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

    def restart(
        self, keys: jax.Array, curriculum_state: Any, per_env: Any, tasks: Any = None
    ) -> VectorState:
        """On the agent's `tasks`, or given its state on those that the curriculum chooses."""
        if curriculum_state is None:
            return self.reset_each(keys, tasks)
        assert self.env.curriculum
        choose_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        tasks, per_env = jax.vmap(self.env.curriculum.choose, (0, None, 0))(
            choose_keys, curriculum_state, per_env
        )
        return self.reset_each(keys, tasks)._replace(curriculum=per_env)

    def reset_each(self, keys: jax.Array, tasks: jax.Array | None = None) -> VectorState:
        kept = self.env.task_range if self.env.task_of is None else None
        if tasks is None and kept:
            task_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            tasks = jax.vmap(lambda key: jax.random.randint(key, (), kept[0], kept.stop))(task_keys)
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
            task=jnp.asarray(tasks, jnp.int32) if kept else None,
        )

    def tasks_of(self, state: VectorState) -> jax.Array | None:
        if self.env.task_of is None:
            return state.task
        return jax.vmap(self.env.task_of)(state.env).astype(jnp.int32)

    def randomness(self, key: jax.Array, num_steps: int, chosen: bool = False) -> StepRandomness:
        """Stacked randomness for `num_steps` steps: one large draw is cheaper than many small."""
        step_keys, keys = jax.random.split(key, (2, num_steps, self.num_envs))
        # Which task is `chosen` for a step's reset depends on the episodes before.
        if chosen or self.env.curriculum or self.env.costly_reset:
            return StepRandomness(step_keys, keys)
        shapes = jax.tree.leaves(jax.eval_shape(self.reset, key))
        small = num_steps * sum(x.size * x.dtype.itemsize for x in shapes) <= EARLY_RESET_BYTES
        return StepRandomness(step_keys, jax.vmap(self.reset_each)(keys) if small else keys)

    def upcoming(self, key: jax.Array, num_steps: int, tasks: jax.Array | None = None) -> Upcoming:
        count = pregenerated_resets(self.env, num_steps, self.num_envs)
        if not count:
            return Upcoming(tasks)
        keys = jax.random.split(key, self.num_envs * count)
        made = self.reset_each(keys, None if tasks is None else tasks[:, :count].ravel())
        return Upcoming(
            tasks,
            jax.tree.map(lambda x: x.reshape(self.num_envs, count, *x.shape[1:]), Bundle.of(made)),
        )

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
        upcoming: Upcoming | None = None,
        started: Any = None,
    ) -> tuple[VectorState, Step]:
        """`started` counts the `upcoming` episodes that each environment has had."""
        task, upcoming = self.tasks_of(state), upcoming or Upcoming()
        env_state, outcome = jax.vmap(self.env.step)(randomness.step_keys, state.env, action)
        reward, terminated = outcome.reward.astype(jnp.float32), outcome.terminated.astype(bool)
        truncated = outcome.truncated.astype(bool) & ~terminated
        raw = reward if outcome.raw_reward is None else outcome.raw_reward.astype(jnp.float32)
        added = raw if state.return_error is None else raw + state.return_error
        total = state.episode_return + added
        going_on = VectorState(
            env=env_state,
            obs=self._as_declared(outcome.obs),
            action_mask=self._masks(env_state),
            episode_return=total,
            episode_length=state.episode_length + 1,
            curriculum=state.curriculum,
            task=state.task,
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
        if upcoming.episodes:
            ready = started < upcoming.episodes.arrays[0].shape[1]
            new = _nth(upcoming.episodes, started)
            state = _where(ended & ready, new, Bundle.of(state)).opened()
            ended &= ~ready
        tasks = _nth(upcoming.tasks, started)
        state = self._replace_ended(state, ended, randomness.reset, curriculum_state, tasks)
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
            task=task,
        )

    def _replace_ended(
        self,
        state: VectorState,
        ended: jax.Array,
        fresh: jax.Array | VectorState,
        curriculum_state: Any,
        tasks: jax.Array | None,
    ) -> VectorState:
        if isinstance(fresh, VectorState):
            return _where(ended, fresh, state)
        if not self.env.costly_reset:
            new = self.restart(fresh, curriculum_state, state.curriculum, tasks)
            return _where(ended, new, state)

        def reset_a_few(carry: tuple[Bundle, jax.Array]) -> tuple[Bundle, jax.Array]:
            bundle, waiting = carry
            count = math.ceil(RESET_SHARE * len(waiting))
            (rows,) = jnp.nonzero(waiting, size=count, fill_value=len(waiting))
            own = jax.tree.map(lambda x: x[rows], (bundle.opened().curriculum, tasks))
            new = Bundle.of(self.restart(fresh[rows], curriculum_state, *own))
            bundle = jax.tree.map(lambda x, y: x.at[rows].set(y, mode="drop"), bundle, new)
            return bundle, waiting.at[rows].set(False, mode="drop")

        with jax.named_scope("late_reset"):
            last = jax.lax.while_loop(lambda x: x[1].any(), reset_a_few, (Bundle.of(state), ended))
        return last[0].opened()

    def _masks(self, env_state: Any) -> Any:
        return jax.vmap(self.env.action_mask)(env_state) if self.env.spec.masked else None

    def _as_declared(self, obs: Observation) -> Observation:
        return jax.tree.map(lambda x, space: x.astype(space.dtype), obs, self.env.spec.observation)


def pregenerated_resets(env: JaxEnv, num_steps: int, num_envs: int) -> int:
    """For each environment, before a rollout."""
    if not (env.costly_reset and env.steps_for_each_reset) or env.curriculum:
        return 0
    return min(num_steps, 1 + num_steps // env.steps_for_each_reset + (num_envs >= LARGE_BATCH))


def _nth(upcoming: Any, index: jax.Array) -> Any:
    """Each environment's own. An index past the last gives the last."""
    return jax.tree.map(
        lambda x: jax.vmap(lambda own, n: own[jnp.minimum(n, len(own) - 1)])(x, index), upcoming
    )


def _where[Tree](chosen: jax.Array, new: Tree, old: Tree) -> Tree:
    def pick(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(chosen, range(1, old.ndim)), new, old).astype(new.dtype)

    return jax.tree.map(pick, new, old)


def _as_type(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype), tree)
