"""From an observation to one vector of features."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.environment import Observation
from jaxrl.errors import UserError, suggestion
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.convolutions import Convolutions
from jaxrl.networks.impala import ImpalaTrunk
from jaxrl.networks.layers import MLP
from jaxrl.networks.options import NetworkSettings
from jaxrl.spaces import Box, Discrete, Space, Spec, is_image


class Encoder(nn.Module):
    """Features of one part of an observation."""

    space: Space
    options: NetworkSettings
    kernels: Kernels
    part: str = ""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        options, sizes = self.options, self.options.encoder_sizes
        activation = getattr(nn, options.encoder_activation)
        if is_image(self.space):
            sizes = (options.image_features,) if options.image_features else ()
        if options.embeds(self.space):
            assert isinstance(self.space, Box)
            shape = int(self.space.bounds[1].max()) + 1, options.embedding_size
            table = self.param("embedding", nn.initializers.normal(shape[1] ** -0.5), shape)
            vectors = table.at[x].get(mode="clip")
            if options.embedding_balance:
                vectors *= _counts(x)[..., None] ** -options.embedding_balance
            x = vectors.reshape(*x.shape[:-1], -1)
        if len(self.space.shape) == 3 and (layers := options.convolutions(self.part)):
            x = Convolutions(layers, activation, options.init, self.kernels, name="convs")(x)
        elif is_image(self.space):
            x = nn.relu(ImpalaTrunk(options.channels, options.init, self.kernels, name="trunk")(x))
        elif isinstance(self.space, Discrete):
            x = jax.nn.one_hot(x, self.space.n)
        if options.image_pooling and is_image(self.space):
            x = x.mean(axis=(1, 2), dtype=jnp.float32)
        flat, sparse = x.reshape(len(x), -1), options.skips_zeros(self.space, self.part)
        if not (sparse and sizes and flat.dtype == bool):
            flat = flat.astype(jnp.float32)
        return MLP(
            sizes, activation, options.init, self.kernels, sparse_input=sparse, name="dense"
        )(flat)


def _counts(ids: jax.Array) -> jax.Array:
    """How often each id occurs in its own observation."""
    flat = ids.reshape(len(ids), -1)
    return (flat[:, None] == flat[..., None]).sum(axis=1, dtype=jnp.float32).reshape(ids.shape)


def encode(spec: Spec, options: NetworkSettings, kernels: Kernels, obs: Observation) -> jax.Array:
    """Within a compact module, which then owns the layers."""
    grids = [part for part, space in spec.parts.items() if len(space.shape) == 3]
    for part in options.convolutions_by_part().keys() - grids:
        raise UserError(
            f"part_convs names {part!r}, and the observation has no such grid."
            + suggestion(part, grids)
        )
    features = [
        Encoder(space, options, kernels, part, name=f"encoder{part and '_'}{part}")(x)
        for (part, space), x in zip(spec.parts.items(), jax.tree.leaves(obs), strict=True)
    ]
    merge = options.merge_sizes, getattr(nn, options.encoder_activation), options.init
    return MLP(*merge, kernels, name="merge")(jnp.concatenate(features, axis=-1))
