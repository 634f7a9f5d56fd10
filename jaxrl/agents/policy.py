"""Acting: a network with its weights and its observation statistics."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.distributions import Distribution, action_noise
from jaxrl.environment import Observation, Step
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.transformer import DecisionTransformer
from jaxrl.normalisers import normalise_observation, observation_moments
from jaxrl.spaces import Box, Space

type Network = ActorCritic | DecisionTransformer


class PolicyState(NamedTuple):
    """All that acting needs."""

    params: Any
    observation_moments: Any


class Decision(NamedTuple):
    action: jax.Array
    """As sampled: a Box action is flat and not yet clipped."""
    log_prob: jax.Array
    value: jax.Array


def init_policy(network: Network, key: jax.Array, normalise: bool) -> PolicyState:
    spec = network.spec
    params = network.lazy_init(key, spec.observation_shapes(1), spec.mask_shape(1))["params"]
    return PolicyState(
        params, observation_moments(spec, network.options.embeds) if normalise else None
    )


def forward(
    network: Network, state: PolicyState, obs: Observation, mask: Any = None
) -> tuple[Distribution, jax.Array]:
    """As at the start of an episode."""
    memory = network.empty_memory(len(jax.tree.leaves(obs)[0]))
    return recall(network, state, obs, mask, memory)[:2]


def recall(
    network: Network, state: PolicyState, obs: Observation, mask: Any, memory: Any, *ended: Any
) -> tuple[Distribution, jax.Array, Any]:
    """As `forward`, from a memory, and with the memory afterwards."""
    obs = normalise_observation(obs, state.observation_moments)
    outputs: Any = network.apply(
        {"params": state.params}, obs, mask, memory, *ended, method="recall"
    )
    return outputs


def forget(memory: Any, ended: Any) -> Any:
    """An empty memory is all zeros."""

    def cleared(x: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(ended, range(1, x.ndim)), jnp.zeros_like(x), x)

    return jax.tree.map(cleared, memory)


def carry_over(network: Network, memory: Any, action: Any, step: Step) -> Any:
    """The memory that goes with `step.obs`."""
    taken = action if step.executed_action is None else step.executed_action
    return forget(network.take_in(memory, taken, step.reward), step.ended)


def to_environment(action: jax.Array, space: Space) -> jax.Array:
    """A batch of sampled actions as the environment takes them: shaped and within bounds."""
    if isinstance(space, Box):
        return jnp.clip(action.reshape(len(action), *space.shape), *space.bounds)
    return action


def choose_action(
    network: Network, state: PolicyState, obs: Observation, mask: Any, key: jax.Array | None
) -> jax.Array:
    """Actions ready for the environment: greedy without a key, sampled with one."""
    return choose_from_memory(network, state, obs, mask, key, None)[0]


def choose_from_memory(
    network: Network, state: PolicyState, obs: Observation, mask: Any, key: Any, memory: Any
) -> tuple[jax.Array, Any]:
    """As `choose_action`, and the memory to give `carry_over`."""
    (policy, values, memory), space = recall(network, state, obs, mask, memory), network.spec.action
    if key is None:
        return to_environment(policy.mode(), space), memory
    noise = action_noise(space, key, values.shape[:1])
    return to_environment(policy.sample(noise), space), memory
