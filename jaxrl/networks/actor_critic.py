"""A policy head and any number of value heads on one encoder."""

import math
from typing import Annotated, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.distributions import Categorical, Distribution, Gaussian
from jaxrl.environment import Observation
from jaxrl.errors import UserError
from jaxrl.kernels.paths import Kernels, choose
from jaxrl.networks.convolutions import Convolutions
from jaxrl.networks.impala import ImpalaTrunk
from jaxrl.networks.layers import MLP, Scheme
from jaxrl.settings import Count, Index, Range, settings
from jaxrl.spaces import Discrete, Space, Spec, is_image

Activation = Literal["tanh", "relu", "leaky_relu"]


@settings
class NetworkSettings:
    """The network."""

    channels: tuple[Count, ...] = (16, 32, 32)
    """Channels of each IMPALA block, for images."""
    conv_channels: tuple[Count, ...] = ()
    """Channels of plain convolutions, in place of IMPALA's blocks and on any other grid too."""
    conv_sizes: tuple[Count, ...] = ()
    """The side of each one's kernel."""
    conv_strides: tuple[Count, ...] = ()
    """Each one's stride."""
    image_features: Index = 256
    """Width of the dense layer after an image's convolutions; 0 leaves it out."""
    encoder_sizes: tuple[Count, ...] = ()
    """Layers that all heads share, for observations that are not images."""
    sparse_inputs: bool = False
    """Vector observations are mostly zeros, which the first of those layers skips on a CPU."""
    encoder_activation: Activation = "relu"
    """Activation in the encoder, apart from IMPALA's blocks."""
    merge_sizes: tuple[Count, ...] = ()
    """Layers that all heads share, once the parts of an observation are joined."""
    head_sizes: tuple[Count, ...] = (64, 64)
    """Hidden layers of the policy head and of each value head; none makes them linear."""
    activation: Activation = "tanh"
    """Activation in the heads."""
    init: Scheme = "orthogonal"
    """Starting weights. torch: PyTorch's defaults, with orthogonal value heads."""
    start_log_std: Annotated[float, Range(-20, 5)] = 0.0
    """For Box actions, the logarithm of the policy's first standard deviation."""
    start_action: tuple[float, ...] = ()
    """For Box actions, the policy's first mean; zeros by default."""

    def trunk_shapes(self, spec: Spec) -> list[tuple[int, ...]]:
        return [(*image.shape, *self.channels) for image in spec.images if not self.conv_channels]

    def sparse_shapes(self, spec: Spec) -> list[tuple[int, ...]]:
        """The side, stride, inputs and outputs of each first layer that may skip zeros."""
        shapes: list[tuple[int, ...]] = []
        for space in jax.tree.leaves(spec.observation):
            if is_image(space) and self.conv_channels:
                side, stride = self.conv_sizes[0], self.conv_strides[0]
                shapes.append((side, stride, space.shape[2], self.conv_channels[0]))
            elif len(space.shape) == 1 and self.sparse_inputs and self.encoder_sizes:
                shapes.append((1, 1, *space.shape, self.encoder_sizes[0]))
        return shapes

    def choose_kernels(self, spec: Spec, path: str, precision: str) -> tuple[Kernels, str | None]:
        shapes = self.trunk_shapes(spec), self.sparse_shapes(spec)
        return choose(path, precision, *shapes, convolves=bool(self.conv_channels))

    def check(self) -> None:
        if not self.channels:
            raise UserError("channels needs at least one block.")
        if self.conv_channels and not (
            len(self.conv_channels) == len(self.conv_sizes) == len(self.conv_strides)
        ):
            raise UserError("conv_channels, conv_sizes and conv_strides must be equally long.")


class Encoder(nn.Module):
    """Features of one part of an observation."""

    space: Space
    options: NetworkSettings
    kernels: Kernels

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        options, sizes = self.options, self.options.encoder_sizes
        activation = getattr(nn, options.encoder_activation)
        if is_image(self.space):
            sizes = (options.image_features,) if options.image_features else ()
        if options.conv_channels and len(self.space.shape) == 3:
            layers = zip(
                options.conv_channels, options.conv_sizes, options.conv_strides, strict=True
            )
            x = Convolutions(tuple(layers), activation, options.init, self.kernels, name="convs")(x)
        elif is_image(self.space):
            x = nn.relu(ImpalaTrunk(options.channels, options.init, self.kernels, name="trunk")(x))
        elif isinstance(self.space, Discrete):
            x = jax.nn.one_hot(x, self.space.n)
        flat = x.reshape(len(x), -1).astype(jnp.float32)
        sparse = options.sparse_inputs and len(self.space.shape) == 1
        return MLP(
            sizes, activation, options.init, self.kernels, sparse_input=sparse, name="dense"
        )(flat)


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

    @nn.compact
    def __call__(self, obs: Observation, mask: jax.Array | None) -> tuple[Distribution, jax.Array]:
        options, action = self.options, self.spec.action
        parts = jax.tree.leaves_with_path(self.spec.observation)
        features = jnp.concatenate(
            [
                Encoder(space, options, self.kernels, name=_encoder_name(path))(part)
                for (path, space), part in zip(parts, jax.tree.leaves(obs), strict=True)
            ],
            axis=-1,
        )
        merge = options.merge_sizes, getattr(nn, options.encoder_activation), options.init
        features = MLP(*merge, self.kernels, name="merge")(features)

        def head(name: str, scheme: Scheme, outputs: int, gain: float) -> jax.Array:
            activation = getattr(nn, options.activation)
            mlp = MLP(
                options.head_sizes, activation, scheme, self.kernels, outputs, gain, name=name
            )
            return mlp(features)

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
                raise UserError(f"start_action needs {outputs} number(s), one for each action.")
            log_std = nn.initializers.constant(options.start_log_std)
            # Added outside the weights, which is the same as starting their bias there.
            mean = scores + jnp.array(options.start_action) if options.start_action else scores
            policy = Gaussian(mean, self.param("log_std", log_std, (outputs,)))
        return policy, jnp.concatenate(values, axis=-1)


def _encoder_name(path: jax.tree_util.KeyPath) -> str:
    return "_".join(["encoder", *(str(entry.key) for entry in path)])
