"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.losses import Metrics, OnPolicySettings, Samples, actor_critic_loss
from jaxrl.agents.on_policy import OnPolicy
from jaxrl.distributions import Distribution
from jaxrl.settings import Positive, settings


@settings
class PPOSettings(OnPolicySettings):
    """The update."""

    agent: ClassVar[str] = "ppo"

    clip: Positive = 0.2
    """How far the probability ratio may move from 1."""
    value_clip: Positive | None = None
    """How far a value may move from the one recorded while acting."""
    target_kl: Positive | None = None
    """Skip the remaining epochs once the update's mean approximate KL passes this."""


def ppo_loss(
    policy: Distribution,
    value: jax.Array,
    samples: Samples,
    options: PPOSettings,
    head_weights: tuple[float, ...],
) -> tuple[jax.Array, Metrics]:
    ratio = jnp.exp(policy.log_prob(samples.action) - samples.log_prob)
    clipped_ratio = jnp.clip(ratio, 1 - options.clip, 1 + options.clip)

    squared_error = (value - samples.target) ** 2
    if options.value_clip is not None:
        moved = jnp.clip(value - samples.value, -options.value_clip, options.value_clip)
        squared_error = jnp.maximum(squared_error, (samples.value + moved - samples.target) ** 2)

    terms = {
        "policy_loss": -jnp.minimum(ratio * samples.advantage, clipped_ratio * samples.advantage),
        "clip_fraction": ratio != clipped_ratio,
    }
    return actor_critic_loss(policy, squared_error, terms, samples, options, head_weights)


@struct.dataclass
class PPO(OnPolicy):
    options: PPOSettings

    def loss(
        self, policy: Distribution, value: jax.Array, samples: Samples
    ) -> tuple[jax.Array, Metrics]:
        return ppo_loss(policy, value, samples, self.options, self.estimator.head_weights)

    @property
    def kl_limit(self) -> float | None:
        return self.options.target_kl
