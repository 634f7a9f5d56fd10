"""The pure functions that a collector compiles, and the shapes of what they fill."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.environment import HostEnv, Observation, Step
from jaxrl.core.experience import Record, action_of, to_keep
from jaxrl.core.mix import members_of
from jaxrl.networks.policy import reset_memory, to_environment
from jaxrl.parts.agent import Agent
from jaxrl.runners.acting import bootstrap_value, decide, draw_noise, keeps_next_obs, record
from jaxrl.runners.state import join_replay, split_replay


class Columns(NamedTuple):
    """Arrays whose first axes are time and environment."""

    records: Record
    steps: Step
    last_value: Any
    actions: Any
    """As the pools took them. XLA may round the records' copy differently."""
    last_memory: Any = None
    step_metrics: Any = None


class Past(NamedTuple):
    """A recurrent network's last memory, and where episodes have ended since."""

    memory: Any
    ended: Any


def rollout_noise(agent: Agent, key: jax.Array, indices: jax.Array) -> jax.Array:
    """An environment's noise follows from its index, however they are shared out."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
    return jax.vmap(lambda key: draw_noise(agent, key, agent.num_steps), out_axes=1)(keys)


def step_noise(agent: Agent, keys: jax.Array, indices: jax.Array) -> jax.Array:
    """For an agent that learns after every step, which has a pair of `keys` for each."""
    return jax.vmap(lambda key: draw_noise(agent, key, len(indices)))(keys[:, 0])


def act(
    agent: Agent, state: Any, records: Record, t: Any, obs: Any, mask: Any, noise: Any, past: Any
) -> tuple[Record, jax.Array, Any]:
    """Chooses actions and fills row t of the records, so that frames reach the device once."""
    memory = _memory(past)
    decision, next_memory = decide(agent, state, obs, mask, noise[t], memory)
    records = jax.tree.map(
        lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, t, 0),
        records,
        record(agent, obs, mask, decision, memory),
    )
    return records, to_environment(action_of(decision), agent.spec.action), next_memory


def observe(
    agent: Agent, learner: Any, records: Record, t: Any, obs: Any, mask: Any, step: Step, keys: Any
) -> tuple[Any, Any]:
    """`learner` pairs the agent's state with its replay."""
    decision = jax.tree.map(lambda rows: rows[t], records.decision)
    state, metrics = agent.observe(join_replay(*learner), obs, mask, decision, step, keys[t, 1])
    after = jax.tree.map(lambda new, old: new.astype(old.dtype), split_replay(state), learner)
    return after, metrics


def value_into(
    agent: Agent, state: Any, rows: Any, t: Any, obs: Observation, mask: Any, memory: Any
) -> jax.Array:
    return rows.at[t].set(bootstrap_value(agent, state, obs, mask, memory))


def last_value(agent: Agent, state: Any, obs: Observation, mask: Any, past: Any) -> jax.Array:
    return bootstrap_value(agent, state, obs, mask, _memory(past))[None]


def last_memory(past: Past) -> jax.Array:
    return _memory(past)[None]


def join(*halves: Columns) -> Columns:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *halves)


def _memory(past: Past | None) -> Any:
    return None if past is None else reset_memory(past.memory, past.ended)


def step_shapes(env: HostEnv, num_envs: int) -> Step:
    """Of a pool's step, once `complete` has been through it."""

    def column(dtype: Any, *rest: int) -> Any:
        return jax.ShapeDtypeStruct((num_envs, *rest), dtype)

    obs, action = env.spec.observation_shapes(num_envs), env.spec.action
    mask: Any = env.spec.mask_shape(num_envs)
    return Step(
        obs=obs,
        reward=column(np.float32),
        terminated=column(bool),
        truncated=column(bool),
        final_obs=obs,
        episode_return=column(np.float32),
        episode_length=column(np.int32),
        action_mask=mask,
        discount=column(np.float32) if env.sets_discount else None,
        executed_action=column(action.dtype, *action.shape),
        episode_stats={name: column(np.float32) for name in env.stat_names},
        final_mask=mask,
        lost_life=column(bool) if env.has_lives else None,
        task=column(np.int32) if env.task_range or members_of(env) else None,
    )


def complete(step: Step, env: HostEnv, mask_before: Any, actions: np.ndarray) -> Step:
    """A pool's step with the fields that it may leave out, and the declared statistics."""
    stats: Any = step.episode_stats
    final_mask, executed = step.final_mask, step.executed_action
    if final_mask is None and mask_before is not None:
        final_mask = np.where(step.ended[:, None], mask_before, np.asarray(step.action_mask))
    return step._replace(
        executed_action=actions if executed is None else np.asarray(executed, actions.dtype),
        episode_stats={name: np.asarray(stats[name], np.float32) for name in env.stat_names},
        final_mask=final_mask,
        task=step.task if env.task_range or members_of(env) else None,
    )


def column_shapes(agent: Agent, state: Any, env: HostEnv, num_envs: int) -> Columns:
    def stacked(tree: Any, rows: int = agent.num_steps) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), tree)

    def first_row(agent: Agent, state: Any, obs: Observation, mask: Any) -> Any:
        noise = draw_noise(agent, jax.random.key(0), num_envs)
        memory = agent.network.initial_memory(num_envs)
        decision, _ = decide(agent, state, obs, mask, noise, memory)
        action = to_environment(action_of(decision), agent.spec.action)
        return record(agent, obs, mask, decision, memory), action, memory

    step = step_shapes(env, num_envs)
    row, action, memory = jax.eval_shape(first_row, agent, state, step.obs, step.action_mask)
    return Columns(
        records=stacked(row),
        steps=stacked(to_keep(step, keeps_next_obs(agent))),
        last_value=stacked(row.final_value, 1),
        actions=stacked(action),
        last_memory=stacked(memory, 1),
    )
