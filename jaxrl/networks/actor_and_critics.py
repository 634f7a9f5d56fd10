"""The networks of agents that value an action together with an observation."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.environment import Observation
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.layers import MLP
from jaxrl.networks.options import NetworkSettings
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.own_modules import current_call


class Actor(nn.Module):
    torso: nn.Module
    options: NetworkSettings
    actions: Any
    """Their `Box`."""
    outputs_per_action: int
    distribution: Callable[..., Any]

    @nn.compact
    def __call__(self, obs: Observation, mask: Any) -> Outputs:
        call, features = current_call.get(), self.torso(obs)
        assert call
        count = self.outputs_per_action * math.prod(self.actions.shape)
        outputs = _head(self.options, call.kernels, count, 0.01, "actor")(features)
        policy = self.distribution(outputs, self.actions.middle, self.actions.half_width)
        return Outputs(policy, features=features)


class Critics(nn.Module):
    """From features, and actions between -1 and 1, to [critic, batch] values."""

    options: NetworkSettings
    kernels: Kernels
    count: int

    @nn.compact
    def __call__(self, features: jax.Array, action: jax.Array) -> jax.Array:
        inputs = jnp.concatenate([features, action], axis=1)
        heads = (_head(self.options, self.kernels, 1, 1.0, f"q_{i}") for i in range(self.count))
        return jnp.stack([head(inputs)[:, 0] for head in heads])


def _head(options: NetworkSettings, kernels: Kernels, outputs: int, gain: float, name: str) -> MLP:
    hidden = options.head_sizes, getattr(nn, options.activation), options.init, kernels
    return MLP(*hidden, outputs, gain, layer_norm=options.layer_norm, name=name)
