"""Running statistics over all devices, and the observation and reward scaling built on them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.backend.layout import psum
from jaxrl.backend.platforms import light_scan
from jaxrl.core.environment import Observation
from jaxrl.core.spaces import Box, Space, Spec, is_image

CLIP = 10.0
EPSILON = 1e-8


def weighted_mean(values: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean over the leading axes that `weight` has."""
    axes = tuple(range(weight.ndim))
    weight = jnp.expand_dims(weight, range(weight.ndim, values.ndim))
    return psum((values * weight).sum(axes)) / jnp.maximum(psum(weight.sum()), EPSILON)


def standardise(
    values: jax.Array,
    weight: jax.Array,
    ddof: int = 1,
) -> jax.Array:
    """Zero mean and unit deviation, which by default divides by n - 1 as PyTorch's does."""
    weighted, count = psum(((values * weight).sum(), weight.sum()))
    centred = values - weighted / jnp.maximum(count, EPSILON)
    variance = psum((centred**2 * weight).sum()) / jnp.maximum(count - ddof, 1)
    return centred / (jnp.sqrt(variance) + EPSILON)


class Moments(NamedTuple):
    """A running mean and variance: `start` it, and then `add` to it."""

    total_weight: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def start(cls, shape: tuple[int, ...] = ()) -> "Moments":
        """Those of no values yet: a mean of 0 and a variance of 1."""
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def add(self, values: jax.Array, weight: jax.Array) -> "Moments":
        """Merges in a batch, by the parallel formula of Chan et al."""
        mean, added = weighted_mean(values, weight), psum(weight.sum())
        variance = weighted_mean((values - mean) ** 2, weight)
        count = self.total_weight + added
        share, shift = added / jnp.maximum(count, EPSILON), mean - self.mean
        merged = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        return Moments(count, self.mean + share * shift, merged)


def observation_moments(spec: Spec, holds_ids: Callable[[Space], bool] = lambda _: False) -> Any:
    """Fresh moments for each part of an observation; images and categories are left alone."""

    def start(space: Space) -> Moments | None:
        scaled = isinstance(space, Box) and not is_image(space) and not holds_ids(space)
        return Moments.start(space.shape) if scaled else None

    return jax.tree.map(start, spec.observation)


def normalise_observation(obs: Observation, moments: Any) -> Observation:
    def normalise(part: jax.Array, seen: Moments | None) -> jax.Array:
        if seen is None:
            return part
        return jnp.clip((part - seen.mean) * jax.lax.rsqrt(seen.variance + EPSILON), -CLIP, CLIP)

    return obs if moments is None else jax.tree.map(normalise, obs, moments)


def add_observations(obs: Observation, weight: jax.Array, moments: Any) -> Any:
    def add(part: jax.Array, seen: Moments | None) -> Moments | None:
        return None if seen is None else seen.add(part, weight)

    return None if moments is None else jax.tree.map(add, obs, moments)


class RewardScale(NamedTuple):
    """Divides rewards by the running standard deviation of the discounted return."""

    returns: jax.Array
    moments: Moments

    @classmethod
    def start(cls, num_envs: int, num_members: int = 1) -> "RewardScale":
        """Each member of a mix has a deviation of its own."""
        moments = Moments.start()
        if num_members > 1:
            moments = jax.tree.map(lambda x: jnp.full(num_members, x), moments)
        return cls(jnp.zeros(num_envs), moments)

    def apply(
        self, reward: jax.Array, gamma: jax.Array, ended: jax.Array, weight: jax.Array
    ) -> tuple["RewardScale", jax.Array]:
        """Takes in a rollout of [time, environment] arrays, and scales its rewards."""

        def accumulate(before: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
            reward_t, gamma_t, ended_t = step
            total = before * gamma_t + reward_t
            return jnp.where(ended_t, 0, total), total

        gamma = jnp.broadcast_to(gamma, reward.shape)
        returns, history = light_scan(accumulate, self.returns, (reward, gamma, ended))
        if count := sum(self.moments.mean.shape):
            member = jnp.arange(len(returns)) % count
            own = weight * (member == jnp.arange(count)[:, None, None])
            moments = jax.vmap(Moments.add, (0, None, 0))(self.moments, history, own)
            variance = moments.variance[member]
        else:
            variance = (moments := self.moments.add(history, weight)).variance
        scaled = reward * jax.lax.rsqrt(variance + EPSILON)
        return RewardScale(returns, moments), jnp.clip(scaled, -CLIP, CLIP)

    def apply_by_step(self, *rollout: jax.Array) -> tuple["RewardScale", jax.Array]:
        """As `apply`, but each step is scaled by what was known then, as `VecNormalize` does."""
        scale, scaled = jax.lax.scan(
            lambda scale, step: scale.apply(*step),
            self,
            [x[:, None] for x in jnp.broadcast_arrays(*rollout)],
        )
        return scale, scaled[:, 0]


def explained_variance(value: jax.Array, target: jax.Array, weight: jax.Array) -> jax.Array:
    """The share of the variance of `target` that `value` accounts for, over all devices."""

    def variance(x: jax.Array) -> jax.Array:
        return weighted_mean((x - weighted_mean(x, weight)) ** 2, weight)

    return 1 - variance(target - value) / (variance(target) + EPSILON)
