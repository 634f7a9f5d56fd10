"""From an observation to one vector of features."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.environment import Observation
from jaxrl.core.spaces import Box, Discrete, Space, Spec, is_image
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.convolutions import Convolutions
from jaxrl.networks.impala import ImpalaTrunk
from jaxrl.networks.layers import MLP
from jaxrl.networks.options import NetworkSettings
from jaxrl.networks.own_modules import (
    as_fractions,
    call_own,
    call_prepared,
    current_call,
    kernel_needs,
    with_full_range,
)
from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.settings import is_traced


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
            if is_traced(options.embedding_balance) or options.embedding_balance:
                vectors *= _counts(x)[..., None] ** -options.embedding_balance
            x = vectors.reshape(*x.shape[:-1], -1)
        if len(self.space.shape) == 3 and (layers := options.convolutions(self.part)):
            design = layers, activation, options.init, self.kernels, options.layer_norm
            x = as_fractions(x) if is_image(self.space) and not options.sparse_images else x
            x = Convolutions(*design, name="convs")(x)
        elif is_image(self.space):
            blocks = options.channels, options.init, self.kernels, options.pool_padding
            depth = options.block_units, options.block_norm, options.patch_size
            x = nn.relu(ImpalaTrunk(*blocks, *depth, options.contrast_filters, name="trunk")(x))
        elif isinstance(self.space, Discrete) and x.ndim == 1:
            x = jax.nn.one_hot(x, self.space.n)
        if options.image_pooling and is_image(self.space):
            x = self._pooled(x)
        flat, sparse = x.reshape(len(x), -1), options.skips_zeros(self.space, self.part)
        if not (sparse and sizes and flat.dtype == bool):
            flat = flat.astype(jnp.float32)
        dense = sizes, activation, options.init, self.kernels
        return MLP(*dense, sparse_input=sparse, layer_norm=options.layer_norm, name="dense")(flat)

    @nn.nowrap
    def _pooled(self, grid: jax.Array) -> jax.Array:
        mean = grid.mean(axis=(1, 2), dtype=jnp.float32)
        if not self.options.position_features:
            return mean
        positions = nn.Dense(self.options.position_features, use_bias=False, name="positions")
        each = positions(grid.reshape(-1, grid.shape[-1])).reshape(len(grid), -1)
        # Together they start no louder than one position does, so that the average leads.
        return jnp.concatenate([mean, each / math.sqrt(math.prod(grid.shape[1:3]))], axis=-1)


def _counts(ids: jax.Array) -> jax.Array:
    """How often each id occurs in its own observation."""
    flat = ids.reshape(len(ids), -1)
    return (flat[:, None] == flat[..., None]).sum(axis=1, dtype=jnp.float32).reshape(ids.shape)


class Torso(nn.Module):
    """The torso that the settings describe, as a part of an agent's own network."""

    spec: Spec
    options: NetworkSettings
    torso: nn.Module | None

    def __hash__(self) -> int:
        return hash((repr(self.spec), self.options, type(self.torso)))

    @nn.compact
    def __call__(self, obs: Observation) -> jax.Array:
        call = current_call.get()
        if call is None:
            raise UserError("The torso works only inside the network that build_network returns.")
        kernel_needs().calls_torso = True
        if self.torso is not None:
            return _checked_features(self.torso, call_prepared(self.torso, obs), obs)
        parts = [
            call.original(x) if call.is_untouched(x) else self._as_trained(x, name)
            for name, x in zip(self.spec.parts, jax.tree.leaves(obs), strict=True)
        ]
        return _encode_parts(self.spec, self.options, call.kernels, parts)

    @nn.nowrap
    def _as_trained(self, x: jax.Array, part: str) -> jax.Array:
        plain = self.options.convolutions(part) and not self.options.sparse_images
        divided = (
            not self.spec.rules.scales_images_once and plain and is_image(self.spec.parts[part])
        )
        return x / 255 if divided and x.dtype != jnp.uint8 else x


def encode(network: Any, obs: Observation, training: bool) -> jax.Array:
    """[batch, features], from within a compact method of `network`, which then owns the layers."""
    spec, torso, kernels = network.spec, network.torso, network.kernels
    if torso is None:
        return _encode_parts(spec, network.options, kernels, with_full_range(obs, spec))
    return _checked_features(torso, call_own(torso, spec, kernels, training, obs), obs)


def _checked_features(torso: nn.Module, features: Any, obs: Observation) -> jax.Array:
    batch, shape = len(jax.tree.leaves(obs)[0]), getattr(features, "shape", None)
    if shape is None or len(shape) != 2 or shape[0] != batch:
        found = f"a {type(features).__name__}" if shape is None else f"the shape {list(shape)}"
        raise UserError(
            f"{type(torso).__name__} must return an array of [batch, features], "
            f"and for a batch of {batch} it returned {found}."
        )
    return features.astype(jnp.float32)


def _encode_parts(
    spec: Spec, options: NetworkSettings, kernels: Kernels, obs: Observation
) -> jax.Array:
    grids = [part for part, space in spec.parts.items() if len(space.shape) == 3]
    for part in options.convolutions_by_part().keys() - grids:
        raise UserError(
            f"part_convs names {part!r}, and the observation has no such grid."
            + suggestion(part, grids)
        )
    features = [
        Encoder(space, options, kernels, part, name=f"encoder_{part}" if part else "encoder")(x)
        for (part, space), x in zip(spec.parts.items(), jax.tree.leaves(obs), strict=True)
        if part in options.parts_read(spec)
    ]
    merge = options.merge_sizes, getattr(nn, options.encoder_activation), options.init
    joined = jnp.concatenate(features, axis=-1)
    return MLP(*merge, kernels, layer_norm=options.layer_norm, name="merge")(joined)
