"""A policy head and any number of value heads on one torso."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.backend.platforms import launches_kernels
from jaxrl.core.distributions import Categorical, Distribution, Gaussian, MultiCategorical
from jaxrl.core.environment import Observation
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.base import Network
from jaxrl.networks.cells import Recurrent, first_carry, make_cell
from jaxrl.networks.encoder import encode
from jaxrl.networks.layers import MLP, Scheme
from jaxrl.networks.lstm import LSTM
from jaxrl.networks.outputs import Outputs
from jaxrl.support.errors import UserError, counted


class ActorCritic(Network):
    """Maps a batch of observations to an action distribution and [batch, head] values."""

    value_heads: int
    kernels: Kernels
    q_values: bool = False
    """The logits are Q values. With a value head, the policy's head gives only their advantages."""
    torso: nn.Module | None = None
    """A user's, in place of the one that `options` describe."""

    __hash__ = Network.__hash__

    @nn.nowrap
    def initial_memory(self, count: int) -> Any:
        options = self.options
        carry: tuple[int, ...] = 2, options.lstm_size
        if options.memory:
            carry = jax.eval_shape(lambda: first_carry(self._cell())[0]).shape
        shape = count, 1 + options.separate_lstms, *carry
        return jnp.zeros(shape, jnp.float32) if options.recurrent else None

    @nn.compact
    def __call__(
        self,
        obs: Observation,
        mask: Any = None,
        memory: Any = None,
        ended: Any = None,
        training: bool = False,
    ) -> Outputs:
        """With a memory, the batch is a sequence for each of its rows, one after another."""
        options, action = self.options, self.spec.action
        policy_features = value_features = encode(self, obs, training)
        if options.recurrent:
            lstms = [
                self._memory_layer(i)(policy_features, memory[:, i], ended)
                for i in range(memory.shape[1])
            ]
            features, memories = zip(*lstms, strict=True)
            policy_features, value_features = features[0], features[-1]
            memory = jnp.stack(memories, axis=1)

        values = self._values(value_features)
        outputs = math.prod(action.shape) if isinstance(action, Box) else sum(action.sizes)
        scores = self._head("policy", options.init, outputs, gain=0.01)(policy_features)
        if self.q_values and values:
            scores += values[0] - scores.mean(axis=-1, keepdims=True)
        elif self.q_values:
            values = [scores.max(axis=-1, keepdims=True)]
        value = jnp.concatenate(values, axis=-1) if values else None
        return Outputs(self._distribution(scores, mask), value, policy_features, memory)

    @nn.nowrap
    def _values(self, features: jax.Array) -> list[jax.Array]:
        """Columns, which together have one for each head."""
        scheme = "orthogonal" if self.options.init == "torch" else self.options.init
        heads = [self._head(f"value_{i}", scheme, 1, gain=1.0) for i in range(self.value_heads)]
        if len(heads) < 2 or self.is_initializing() or not launches_kernels():
            return [head(features) for head in heads]
        stacked = jax.tree.map(lambda *x: jnp.stack(x), *(head.variables for head in heads))
        values: Any = jax.vmap(heads[0].clone().apply, (0, None))(stacked, features)
        return [values[..., 0].T]

    @nn.nowrap
    def _memory_layer(self, index: int) -> nn.Module:
        if self.options.memory:
            return Recurrent(self._cell(), name=f"memory_{index}")
        return LSTM(self.kernels, name=f"lstm_{index}")

    @nn.nowrap
    def _cell(self) -> nn.Module:
        return make_cell(str(self.options.memory), self.options.lstm_size)

    @nn.nowrap
    def _head(self, name: str, scheme: Scheme, outputs: int, gain: float) -> MLP:
        options = self.options
        hidden = options.head_sizes, getattr(nn, options.activation), scheme, self.kernels
        return MLP(*hidden, outputs, gain, layer_norm=options.layer_norm, name=name)

    @nn.nowrap
    def _distribution(self, scores: jax.Array, mask: Any) -> Distribution:
        action = self.spec.action
        if isinstance(action, MultiDiscrete):
            return MultiCategorical.split(scores, mask, action.sizes)
        return Categorical(scores, mask) if isinstance(action, Discrete) else self._normal(scores)

    @nn.nowrap
    def _normal(self, mean: jax.Array) -> Gaussian:
        start, size = self.options.start_action, mean.shape[-1]
        if len(start) not in (0, size):
            raise UserError(f"start_action needs {counted(size, 'number')}, one for each action.")
        log_std = self.param(
            "log_std", nn.initializers.constant(self.options.start_log_std), (size,)
        )
        if scale := self.spec.action_scale():
            middle, half_width = scale
            mean, log_std = (
                mean * half_width + (0 if start else middle),
                log_std + jnp.log(half_width),
            )
        if start:  # Added outside the weights, which is the same as starting their bias there.
            mean += jnp.array(start)
        return Gaussian(mean, log_std)
