"""The pure functions that a collector compiles, and the shapes of what they fill."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.on_policy import OnPolicy
from jaxrl.agents.policy import PolicyState, forget, to_environment
from jaxrl.environment import HostEnv, Observation, Step
from jaxrl.rollout.experience import Record


class Columns(NamedTuple):
    """Arrays whose first axes are time and environment."""

    records: Record
    steps: Step
    last_value: jax.Array
    actions: Any
    """As the pools took them. XLA may round the records' copy differently."""
    last_memory: Any = None


def _record(
    agent: OnPolicy, policy: PolicyState, obs: Observation, mask: Any, noise: Any, memory: Any
) -> tuple[Record, Any]:
    decision, after = agent.act_from_memory(policy, obs, mask, noise, memory)
    return Record(obs, mask, decision, jnp.zeros_like(decision.value), memory), after


def act(
    agent: OnPolicy,
    policy: PolicyState,
    records: Record,
    t: Any,
    obs: Any,
    mask: Any,
    noise: Any,
    past: Any = None,
) -> tuple[Record, jax.Array, Any]:
    """Chooses actions and fills row t of the records, so that frames reach the device once.

    `past` is a memory and where episodes have since ended. The new memory is returned last.
    """
    record, memory = _record(agent, policy, obs, mask, noise[t], past and forget(*past))
    records = jax.tree.map(
        lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, t, 0), records, record
    )
    action = to_environment(record.decision.action, agent.network.spec.action)
    return records, action, memory


def value_into(
    agent: OnPolicy, policy: PolicyState, rows: Any, t: Any, obs: Observation, memory: Any = None
) -> jax.Array:
    return rows.at[t].set(agent.value(policy, obs, memory))


def last_value(
    agent: OnPolicy, policy: PolicyState, obs: Observation, past: Any = None
) -> jax.Array:
    return agent.value(policy, obs, past and forget(*past))[None]


def last_memory(past: Any) -> jax.Array:
    return forget(*past)[None]


def join(*halves: Columns) -> Columns:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *halves)


def column_shapes(
    agent: OnPolicy, policy: Any, env: HostEnv, num_envs: int, num_steps: int
) -> Columns:
    def column(dtype: Any, *rest: int, rows: int = num_steps) -> Any:
        return jax.ShapeDtypeStruct((rows, num_envs, *rest), dtype)

    def first_row(policy: PolicyState, obs: Observation, mask: Any) -> Record:
        noise, memory = agent.noise(jax.random.key(0), 1), agent.network.empty_memory(1)
        return _record(agent, policy, obs, mask, noise, memory)[0]

    row = jax.eval_shape(first_row, policy, env.spec.observation_shapes(1), env.spec.mask_shape(1))
    steps = Step(
        obs=None,
        reward=column(np.float32),
        terminated=column(bool),
        truncated=column(bool),
        final_obs=None,
        episode_return=column(np.float32),
        episode_length=column(np.int32),
        discount=column(np.float32) if env.sets_discount else None,
        episode_stats={name: column(np.float32) for name in env.stat_names},
    )
    records = jax.tree.map(lambda x: column(x.dtype, *x.shape[1:]), row)
    last = column(np.float32, row.final_value.shape[1], rows=1)
    actions = column(row.decision.action.dtype, *env.spec.action.shape)
    memory = jax.tree.map(lambda x: column(x.dtype, *x.shape[1:], rows=1), row.memory)
    return Columns(records, steps, last, actions, memory)
