"""PPO's settings and its loss (Schulman et al., 2017)."""

from typing import Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl.distributions import Distribution
from jaxrl.settings import Count, Fraction, NonNegative, Positive, settings


@settings
class PPOSettings:
    """The update."""

    epochs: Count = 4
    """Passes over each rollout."""
    num_minibatches: Count = 4
    """Gradient steps in each pass."""
    learning_rate: NonNegative = 1e-3
    """Adam's step size."""
    anneal_lr: bool = True
    """Lower the rate in a straight line toward 0 over the budget."""
    adam_eps: Positive = 1e-5
    """Adam's ε."""
    max_grad_norm: Positive = 0.5
    """Longer gradients are scaled down to this norm."""
    gamma: Fraction = 0.99
    """The discount γ."""
    clip: Positive = 0.2
    """How far the probability ratio may move from 1."""
    value_clip: Positive | None = None
    """How far a value may move from the one recorded while acting."""
    entropy_coef: NonNegative = 0.01
    """Weight of the entropy bonus."""
    value_coef: NonNegative = 0.5
    """Weight of the value loss, which is half the squared error."""
    target_kl: Positive | None = None
    """Skip the remaining epochs once the update's mean approximate KL passes this."""
    advantage_norm: Literal["minibatch", "rollout", "off"] = "minibatch"
    """Over what advantages are standardised."""
    reward_norm: bool = True
    """Divide rewards by the running deviation of the discounted return."""
    obs_norm: bool = True
    """Standardise observations that are not images with running statistics."""
    bootstrap_time_limits: bool = True
    """Value what would have followed a time limit. Off, a time limit is a true end."""


class Samples(NamedTuple):
    """What the loss compares the network's outputs with, one row for each step."""

    action: jax.Array
    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array
    target: jax.Array
    weight: jax.Array
    """Sums to 1 over a minibatch, so that the losses of its pieces add up."""


def ppo_loss(
    policy: Distribution,
    value: jax.Array,
    samples: Samples,
    options: PPOSettings,
    head_weights: tuple[float, ...],
) -> tuple[jax.Array, dict[str, jax.Array]]:
    chex.assert_equal_shape([value, samples.value, samples.target])
    log_ratio = policy.log_prob(samples.action) - samples.log_prob
    ratio = jnp.exp(log_ratio)
    clipped_ratio = jnp.clip(ratio, 1 - options.clip, 1 + options.clip)

    squared_error = (value - samples.target) ** 2
    if options.value_clip is not None:
        moved = jnp.clip(value - samples.value, -options.value_clip, options.value_clip)
        squared_error = jnp.maximum(squared_error, (samples.value + moved - samples.target) ** 2)

    per_sample = {
        "policy_loss": -jnp.minimum(ratio * samples.advantage, clipped_ratio * samples.advantage),
        "value_loss": 0.5 * (squared_error * jnp.array(head_weights)).sum(-1),
        "entropy": policy.entropy(),
        "approx_kl": ratio - 1 - log_ratio,
        "clip_fraction": ratio != clipped_ratio,
    }
    means = {name: (term * samples.weight).sum() for name, term in per_sample.items()}
    loss = (
        means["policy_loss"]
        + options.value_coef * means["value_loss"]
        - options.entropy_coef * means["entropy"]
    )
    return loss, {"loss": loss, **means}
