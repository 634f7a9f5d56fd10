"""Action distributions. The last axis of the parameters is the action's; the rest are a batch."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.spaces import Discrete, MultiDiscrete, Space


def is_key(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _is_drawn(noise: jax.Array) -> bool:
    """Anything but floats is a key, since `jax.random.PRNGKey` makes one of plain integers."""
    return jax.dtypes.issubdtype(noise.dtype, jnp.floating)


class Categorical(NamedTuple):
    """Over discrete actions. Those that `mask` rules out are never chosen."""

    logits: jax.Array
    mask: jax.Array | None = None

    def _legal(self, values: jax.Array, otherwise: float) -> jax.Array:
        return values if self.mask is None else jnp.where(self.mask, values, otherwise)

    def _log_probs(self) -> jax.Array:
        return jax.nn.log_softmax(self._legal(self.logits, -jnp.inf))

    def sample(self, noise: jax.Array) -> jax.Array:
        """Takes a key, or the `action_noise` that was drawn from one."""
        if not _is_drawn(noise):
            noise = jax.random.gumbel(noise, self.logits.shape, jnp.float32)
        return jnp.argmax(self._log_probs() + noise, axis=-1)

    def mode(self) -> jax.Array:
        """The likeliest legal action."""
        return jnp.argmax(self._legal(self.logits, -jnp.inf), axis=-1)

    def logit_of(self, action: jax.Array) -> jax.Array:
        """In a Q network, the action's value."""
        # A select, not a gather, whose gradient would be a slow scatter.
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, self.logits, 0).sum(-1)

    def log_prob(self, action: jax.Array) -> jax.Array:
        """The logarithm of the action's chance among the legal ones."""
        return Categorical(self._log_probs()).logit_of(action)

    def entropy(self) -> jax.Array:
        """In nats, over the legal actions."""
        log_probs = self._log_probs()
        return -(jnp.exp(log_probs) * self._legal(log_probs, 0)).sum(-1)

    def kl_divergence(self, other: "Categorical") -> jax.Array:
        """KL(self || other), where both have the same mask."""
        own, theirs = (x._legal(x._log_probs(), 0) for x in (self, other))
        return (jnp.exp(own) * (own - theirs)).sum(-1)


class MultiCategorical(NamedTuple):
    """Over several independent choices, padded to [..., choice, the largest size]."""

    choices: Categorical

    @classmethod
    def split(cls, logits: jax.Array, mask: Any, sizes: tuple[int, ...]) -> "MultiCategorical":
        """From logits, and any mask, that lie end to end."""
        size, option = np.array(sizes)[:, None], np.arange(max(sizes))
        places = size.cumsum(axis=0) - size + np.minimum(option, size - 1)
        legal = (option < size) & (True if mask is None else mask[..., places])
        return cls(Categorical(logits[..., places], jnp.asarray(legal)))

    def sample(self, noise: jax.Array) -> jax.Array:
        return self.choices.sample(noise)

    def mode(self) -> jax.Array:
        return self.choices.mode()

    def log_prob(self, action: jax.Array) -> jax.Array:
        return self.choices.log_prob(action).sum(-1)

    def entropy(self) -> jax.Array:
        return self.choices.entropy().sum(-1)

    def kl_divergence(self, other: "MultiCategorical") -> jax.Array:
        return self.choices.kl_divergence(other.choices).sum(-1)


class Gaussian(NamedTuple):
    """Independent normals, not squashed: the environment clips actions to its bounds."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, noise: jax.Array) -> jax.Array:
        """Takes a key, or the `action_noise` that was drawn from one."""
        if not _is_drawn(noise):
            noise = jax.random.normal(noise, self.mean.shape, jnp.float32)
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        distance = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * distance**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> jax.Array:
        each = self.log_std + 0.5 * math.log(2 * math.pi * math.e)
        return jnp.broadcast_to(each, self.mean.shape).sum(-1)

    def kl_divergence(self, other: "Gaussian") -> jax.Array:
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.exp(2 * log_ratio) + distance**2 - 1) - log_ratio).sum(-1)


type Distribution = Categorical | MultiCategorical | Gaussian


def action_noise(space: Space, key: jax.Array, batch: tuple[int, ...]) -> jax.Array:
    """What `sample` takes, for the distribution over `space`."""
    if isinstance(space, Discrete):
        return jax.random.gumbel(key, (*batch, space.n), jnp.float32)
    if isinstance(space, MultiDiscrete):
        return jax.random.gumbel(key, (*batch, *space.shape, max(space.sizes)), jnp.float32)
    return jax.random.normal(key, (*batch, math.prod(space.shape)), jnp.float32)
