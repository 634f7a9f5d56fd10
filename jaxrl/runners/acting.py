"""How both kinds of runner call an agent while it plays."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.distributions import is_key
from jaxrl.core.environment import Observation
from jaxrl.core.experience import Record, value_of
from jaxrl.parts.agent import Agent, defined_at


def draw_noise(agent: Agent, key: jax.Array, *batch: int) -> jax.Array:
    """The agent's own noise if its `act` was written for that, or else keys."""
    cls = type(agent)
    acts_at = min(defined_at(cls, "act"), defined_at(cls, "act_with_memory"))
    noise = agent.noise(key, *batch) if defined_at(cls, "noise") <= acts_at else None
    return jax.random.split(key, batch) if noise is None else noise


def decide(
    agent: Agent, state: Any, obs: Observation, mask: Any, noise: jax.Array, memory: Any
) -> tuple[Any, Any]:
    """The decision and the next memory. `noise` has a row for each environment."""
    noise = noise[0] if is_key(noise) else noise
    if memory is None:
        return agent.act(state, obs, mask, noise), None
    return agent.act_with_memory(state, obs, mask, noise, memory)


def bootstrap_value(agent: Agent, state: Any, obs: Observation, mask: Any, memory: Any) -> Any:
    """The `value` that the agent would record. The compiler drops the rest of its decision."""
    noise = draw_noise(agent, jax.random.key(0), len(jax.tree.leaves(obs)[0]))
    return value_of(decide(agent, state, obs, mask, noise, memory)[0])


def record(agent: Agent, obs: Observation, mask: Any, decision: Any, memory: Any) -> Record:
    """One row of a rollout, with a final value of 0. What `observe` has seen is left out."""
    if agent.experience == "steps":
        return Record(None, None, decision, None, None)
    return Record(obs, mask, decision, jax.tree.map(jnp.zeros_like, value_of(decision)), memory)


def keeps_next_obs(agent: Agent) -> bool:
    return agent.needs_next_obs and agent.experience == "rollouts"
