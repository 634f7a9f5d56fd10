"""What the on-policy agents' settings and losses share."""

import math
from typing import ClassVar, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl.distributions import Distribution
from jaxrl.errors import UserError
from jaxrl.settings import Count, Fraction, NonNegative, Positive, settings

type Metrics = dict[str, jax.Array]


@settings
class OnPolicySettings:
    agent: ClassVar[str]

    epochs: Count = 4
    """Passes over each rollout."""
    num_minibatches: Count = 4
    """Gradient steps in each pass."""
    minibatch_size: Count | None = None
    """Real steps in each minibatch, in place of num_minibatches. The last may be short."""
    sequence_length: Count | None = None
    """With --recurrent, steps that a gradient flows back through; by default the most that fit."""
    learning_rate: NonNegative = 1e-3
    """The optimiser's step size."""
    optimiser: Literal["adam", "rmsprop"] = "adam"
    """RMSprop has a decay of 0.99, and adam_eps outside its root."""
    anneal_lr: bool = True
    """Lower the rate in a straight line toward 0 over the budget."""
    adam_eps: Positive = 1e-5
    """Adam's ε."""
    max_grad_norm: Positive = 0.5
    """Longer gradients are scaled down to this norm."""
    gamma: Fraction = 0.99
    """The discount γ."""
    entropy_coef: NonNegative = 0.01
    """Weight of the entropy bonus."""
    value_coef: NonNegative = 0.5
    """Weight of the value loss, which is half the squared error."""
    advantage_norm: Literal["minibatch", "rollout", "off"] = "minibatch"
    """Over what advantages are standardised."""
    reward_norm: bool = True
    """Divide rewards by the running deviation of the discounted return."""
    obs_norm: bool = True
    """Standardise observations that are not images with running statistics."""
    bootstrap_time_limits: bool = True
    """Value what would have followed a time limit. Off, a time limit is a true end."""

    def minibatch(self, rollout_size: int) -> int:
        return min(rollout_size, self.minibatch_size or rollout_size // self.num_minibatches)

    def sequence(self, num_envs: int, num_steps: int) -> int:
        return self.sequence_length or math.gcd(num_steps, self.minibatch(num_envs * num_steps))

    def check_sequences(self, num_envs: int, num_steps: int) -> None:
        """A recurrent network's minibatches are made of whole sequences."""
        length = self.sequence(num_envs, num_steps)
        if num_steps % length:
            raise UserError(f"sequence_length {length} does not divide num_steps {num_steps}.")
        if (size := self.minibatch(num_envs * num_steps)) % length:
            raise UserError(
                f"A minibatch of {size:,} steps is no whole number of sequences of {length}. "
                "Change sequence_length, or the size of the minibatch."
            )

    def check(self, num_envs: int, num_steps: int) -> None:
        size, count, over = num_envs * num_steps, self.num_minibatches, self.advantage_norm
        if size % count and not self.minibatch_size:
            nearest = next(n for n in range(min(count, size, 10**6), 0, -1) if size % n == 0)
            raise UserError(
                f"num_minibatches is {count}, which does not divide a rollout of {size:,} steps "
                f"(num_envs {num_envs} x num_steps {num_steps}). Try {nearest}."
            )
        if {"minibatch": self.minibatch(size), "rollout": size}.get(over) == 1:
            raise UserError(
                f"A {over} of one step cannot be standardised. "
                "Make it larger, or set advantage_norm to off."
            )


class Samples(NamedTuple):
    """What the loss compares the network's outputs with, one row for each step."""

    action: jax.Array
    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array
    target: jax.Array
    weight: jax.Array
    """Sums to 1 over a minibatch, so that the losses of its pieces add up."""


def actor_critic_loss(
    policy: Distribution,
    squared_error: jax.Array,
    terms: Metrics,
    samples: Samples,
    options: OnPolicySettings,
    head_weights: tuple[float, ...],
) -> tuple[jax.Array, Metrics]:
    """`terms` are for each sample: the agent's `policy_loss`, and whatever else it logs."""
    chex.assert_equal_shape([squared_error, samples.value, samples.target])
    log_ratio = policy.log_prob(samples.action) - samples.log_prob
    per_sample = {
        **terms,
        "value_loss": 0.5 * (squared_error * jnp.array(head_weights)).sum(-1),
        "entropy": policy.entropy(),
        "approx_kl": jnp.exp(log_ratio) - 1 - log_ratio,
    }
    means = {name: (term * samples.weight).sum() for name, term in per_sample.items()}
    loss = (
        means["policy_loss"]
        + options.value_coef * means["value_loss"]
        - options.entropy_coef * means["entropy"]
    )
    return loss, {"loss": loss, **means}
