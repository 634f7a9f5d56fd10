"""Acting: a network with its weights and its observation statistics."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.distributions import Distribution, action_noise
from jaxrl.environment import Observation
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.normalisers import normalise_observation, observation_moments
from jaxrl.spaces import Box, Space


class PolicyState(NamedTuple):
    """All that acting needs."""

    params: Any
    observation_moments: Any


class Decision(NamedTuple):
    action: jax.Array
    """As sampled: a Box action is flat and not yet clipped."""
    log_prob: jax.Array
    value: jax.Array


def init_policy(network: ActorCritic, key: jax.Array, normalise: bool) -> PolicyState:
    spec = network.spec
    params = network.lazy_init(key, spec.observation_shapes(1), spec.mask_shape(1))["params"]
    return PolicyState(params, observation_moments(spec) if normalise else None)


def forward(
    network: ActorCritic, state: PolicyState, obs: Observation, mask: Any = None
) -> tuple[Distribution, jax.Array]:
    obs = normalise_observation(obs, state.observation_moments)
    outputs: Any = network.apply({"params": state.params}, obs, mask)
    return outputs


def to_environment(action: jax.Array, space: Space) -> jax.Array:
    """A batch of sampled actions as the environment takes them: shaped and within bounds."""
    if isinstance(space, Box):
        return jnp.clip(action.reshape(len(action), *space.shape), *space.bounds)
    return action


def choose_action(
    network: ActorCritic, state: PolicyState, obs: Observation, mask: Any, key: jax.Array | None
) -> jax.Array:
    """Actions ready for the environment: greedy without a key, sampled with one."""
    (policy, values), space = forward(network, state, obs, mask), network.spec.action
    if key is None:
        return to_environment(policy.mode(), space)
    return to_environment(policy.sample(action_noise(space, key, values.shape[:1])), space)
