"""Lets a loss make Flax layers of its own, whose weights train with the network's."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.policy import PolicyState
from jaxrl.parts.agent import Agent
from jaxrl.parts.batch import Batch
from jaxrl.parts.minibatches import flatten_batch

NAME = "loss"
"""Where their weights lie among the network's."""


class LossLayers(nn.Module):
    loss: Callable[..., Any]

    @nn.compact
    def __call__(self, *inputs: Any) -> Any:
        return self.loss(*inputs)


def with_loss_layers(
    agent: Agent, policy: PolicyState, batch: Batch, key: jax.Array
) -> PolicyState:
    """Adds the weights of the layers that `agent.loss` makes for a [time, environment] batch."""
    rows = jax.eval_shape(flatten_batch, batch._replace(memory=None))
    zeros = jax.tree.map(lambda x: jnp.zeros((2, *x.shape[1:]), x.dtype), rows)
    outputs = agent.forward(policy, zeros.obs, zeros.action_mask)
    layers = LossLayers(agent.loss).init(key, policy, outputs, zeros, key).get("params")
    return policy._replace(params=policy.params | {NAME: layers}) if layers else policy


def call_with_layers(loss: Callable[..., Any], policy: PolicyState, *inputs: Any) -> Any:
    return LossLayers(loss).apply({"params": policy.params.get(NAME, {})}, policy, *inputs)
