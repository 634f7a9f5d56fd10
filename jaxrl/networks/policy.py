"""Running a network from its weights and its observation statistics."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.backend.platforms import exact_products
from jaxrl.core.environment import Observation, Step
from jaxrl.core.normalisers import add_observations, normalise_observation, observation_moments
from jaxrl.core.spaces import Box, Space
from jaxrl.networks.base import Network, WholeNetwork
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.own_modules import holds_ids


class PolicyState(NamedTuple):
    """All that acting needs."""

    params: Any
    observation_moments: Any
    collections: Any = None
    """Flax's other variables, such as BatchNorm's `batch_stats`."""

    def with_statistics_of(self, obs: Observation, weight: jax.Array) -> "PolicyState":
        """Adds observations to those that `obs_norm` goes by. `weight` has their leading axes."""
        moments = add_observations(obs, weight, self.observation_moments)
        return self._replace(observation_moments=moments)


def has_own_module(network: Network) -> bool:
    return isinstance(network, WholeNetwork) or network.torso is not None


def init_policy(network: Network, key: jax.Array, normalise: bool) -> PolicyState:
    spec = network.spec
    shapes = spec.observation_shapes(1), spec.mask_shape(1)
    obs, mask = jax.tree.map(jnp.zeros_like, shapes)
    variables = dict(network.init(key, obs, mask, network.initial_memory(1)))
    params = variables.pop("params", {})
    variables.pop("intermediates", None)
    ids = holds_ids if has_own_module(network) else network.options.embeds
    moments = observation_moments(spec, ids) if normalise else None
    return PolicyState(params, moments, variables or None)


def apply_network(
    network: Network,
    policy: PolicyState,
    obs: Observation,
    mask: Any = None,
    memory: Any = None,
    ended: Any = None,
    key: jax.Array | None = None,
) -> Outputs:
    """Without a memory, as at the start of an episode. With a key, as in training."""
    obs = normalise_observation(network.spec.select(obs), policy.observation_moments)
    if memory is None:
        memory = network.initial_memory(len(jax.tree.leaves(obs)[0]))
    outputs, collections = apply_method(network, policy, key, obs, mask, memory, ended)
    return outputs._replace(collections=collections)


def apply_method(
    network: Network, policy: PolicyState, key: Any, *inputs: Any, method: Any = None
) -> tuple[Any, Any]:
    """Its result, and the collections afterwards. A key turns training on."""
    collections, training = policy.collections or {}, key is not None
    with exact_products():
        result, changed = network.apply(
            {"params": policy.params, **collections},
            *inputs,
            training=training,
            method=method,
            rngs=key,
            mutable=list(collections) if training else [],
        )
    return result, {**collections, **changed} or None


def as_loaded(network: Network) -> Network:
    """Without the kernel that only training builds, so that it plays as a loaded run does."""
    kernels = dataclasses.replace(network.kernels, native_mlp=False, native_relus=False)
    return network.clone(kernels=kernels)


def reset_memory(memory: Any, ended: Any) -> Any:
    """An episode starts with a memory of zeros."""

    def cleared(x: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(ended, range(1, x.ndim)), jnp.zeros_like(x), x)

    return jax.tree.map(cleared, memory)


def next_memory(network: Network, memory: Any, action: Any, step: Step) -> Any:
    """The memory that goes with `step.obs`."""
    taken = action if step.executed_action is None else step.executed_action
    return reset_memory(network.remember_result(memory, taken, step.reward), step.ended)


def to_environment(action: jax.Array, space: Space) -> jax.Array:
    """A batch of sampled actions as the environment takes them: shaped and within bounds."""
    if isinstance(space, Box):
        return jnp.clip(action.reshape(len(action), *space.shape), *space.bounds)
    return action.astype(jnp.int32)


def choose_action(
    network: Network, policy: PolicyState, obs: Observation, mask: Any, key: jax.Array | None
) -> jax.Array:
    """Actions ready for the environment: greedy without a key, sampled with one."""
    return choose_from_memory(network, policy, obs, mask, key, None)[0]


def choose_from_memory(
    network: Network, policy: PolicyState, obs: Observation, mask: Any, key: Any, memory: Any
) -> tuple[jax.Array, Any]:
    """As `choose_action`, and the memory to give `next_memory`."""
    if hasattr(type(network), "play"):
        action, memory = network.play(policy, obs, mask, key, memory)
        return to_environment(action, network.spec.action), memory
    outputs = apply_network(network, policy, obs, mask, memory)
    action = outputs.policy.mode() if key is None else outputs.policy.sample(key)
    return to_environment(action, network.spec.action), outputs.memory
