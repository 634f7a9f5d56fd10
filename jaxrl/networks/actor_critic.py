"""A policy head and any number of value heads on one encoder."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.distributions import Categorical, Distribution, Gaussian
from jaxrl.environment import Observation
from jaxrl.errors import UserError, counted
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.encoder import Encoder, encode
from jaxrl.networks.layers import MLP, Scheme
from jaxrl.networks.lstm import LSTM
from jaxrl.networks.options import Activation, NetworkSettings
from jaxrl.spaces import Discrete, Spec

__all__ = ["Activation", "ActorCritic", "Encoder", "NetworkSettings"]


class ActorCritic(nn.Module):
    """Maps a batch of observations to an action distribution and [batch, head] values."""

    spec: Spec
    options: NetworkSettings
    value_heads: int
    kernels: Kernels
    q_values: bool = False
    """The logits are Q values. With a value head, the policy's head gives only their advantages."""

    def __hash__(self) -> int:  # A spec with a dict of observations has no hash of its own.
        return hash((repr(self.spec), self.options, self.value_heads, self.kernels, self.q_values))

    @nn.nowrap
    def empty_memory(self, count: int) -> Any:
        """What each of `count` episodes starts with; None if the network remembers nothing."""
        options = self.options
        shape = count, 1 + options.separate_lstms, 2, options.lstm_size
        return jnp.zeros(shape) if options.recurrent else None

    @nn.nowrap
    def take_in(self, memory: Any, action: Any, reward: Any) -> Any:
        """The memory once an action's result is known. An LSTM sees only observations."""
        return memory

    def __call__(self, obs: Observation, mask: jax.Array | None) -> tuple[Distribution, jax.Array]:
        """As at the start of an episode."""
        return self.recall(obs, mask, self.empty_memory(len(jax.tree.leaves(obs)[0])))[:2]

    @nn.compact
    def recall(
        self, obs: Observation, mask: Any, memory: Any, ended: Any = None
    ) -> tuple[Distribution, jax.Array, Any]:
        """Also the memory afterwards. The batch is a sequence for each row of `memory`, in turn."""
        options, action = self.options, self.spec.action
        features = [encode(self.spec, options, self.kernels, obs)]
        if options.recurrent:
            results = [
                LSTM(self.kernels, name=f"lstm_{i}")(features[0], memory[:, i], ended)
                for i in range(memory.shape[1])
            ]
            features, memory = [r[0] for r in results], jnp.stack([r[1] for r in results], axis=1)

        def head(name: str, scheme: Scheme, outputs: int, gain: float) -> jax.Array:
            activation = getattr(nn, options.activation)
            mlp = MLP(
                options.head_sizes, activation, scheme, self.kernels, outputs, gain, name=name
            )
            return mlp(features[0 if name == "policy" else -1])

        value_scheme = "orthogonal" if options.init == "torch" else options.init
        values = [head(f"value_{i}", value_scheme, 1, 1.0) for i in range(self.value_heads)]
        outputs = action.n if isinstance(action, Discrete) else math.prod(action.shape)
        scores = head("policy", options.init, outputs, 0.01)
        policy: Distribution
        if self.q_values and values:
            scores += values[0] - scores.mean(axis=-1, keepdims=True)
        elif self.q_values:
            values = [scores.max(axis=-1, keepdims=True)]
        if isinstance(action, Discrete):
            policy = Categorical(scores, mask)
        else:
            if len(options.start_action) not in (0, outputs):
                raise UserError(
                    f"start_action needs {counted(outputs, 'number')}, one for each action."
                )
            log_std = nn.initializers.constant(options.start_log_std)
            # Added outside the weights, which is the same as starting their bias there.
            mean = scores + jnp.array(options.start_action) if options.start_action else scores
            policy = Gaussian(mean, self.param("log_std", log_std, (outputs,)))
        return policy, jnp.concatenate(values, axis=-1), memory
