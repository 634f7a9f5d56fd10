"""Uncertainty-gated temporal credit (Yağız Ekrem Dalar, doi:10.5281/zenodo.19715116)."""

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.normalisers import weighted_mean
from jaxrl.parts.estimators.base import Estimate, Estimator, Transitions
from jaxrl.parts.estimators.gae import gae
from jaxrl.support.settings import Fraction, NonNegative, Range

SATURATED = 0.95


class UGTCState(NamedTuple):
    uncertainty: jax.Array
    """u, the running mean of the slow heads' disagreement σ."""
    started: jax.Array
    rollouts: jax.Array | None = None
    """With resampled targets, how many there have been."""


class UGTC(Estimator):
    """UGTC: long traces where the slow value heads agree, short ones where they do not."""

    algo = "ugtc"

    lambda_fast: Fraction = 0.8
    """λ of the fast value head."""
    lambda_slow: Fraction = 0.99
    """λ of the slow value heads."""
    slow_heads: Annotated[int, Range(2, 64)] = 3
    """M, the number of slow heads. Their standard deviation is σ."""
    gate_sharpness: NonNegative = 5.0
    """β in gate = sigmoid(-β (σ / u - 1)); 0 holds the gate at one half."""
    uncertainty_momentum: Fraction = 0.99
    """The share of u that each rollout keeps. With 0, u is the rollout's own mean σ."""
    uncertainty_start: Literal["one", "first-rollout"] = "one"
    """u starts at 1, as published, or at the first rollout's mean σ."""
    resampled_targets: bool = False
    """Each slow head learns from its own resample of the steps, so that σ is a standard error."""

    @property
    def head_weights(self) -> tuple[float, ...]:
        """Head 0 is the fast one; the slow heads share one weight."""
        return (1.0, *[1 / self.slow_heads] * self.slow_heads)

    def init(self) -> UGTCState:
        rollouts = jnp.int32(0) if self.resampled_targets else None
        return UGTCState(jnp.ones(()), jnp.array(self.uncertainty_start == "one"), rollouts)

    def __call__(self, state: UGTCState, steps: Transitions) -> tuple[UGTCState, Estimate]:
        fast_value, slow_values = steps.value[..., 0], steps.value[..., 1:]
        slow_value = slow_values.mean(-1)
        fast = gae(steps, fast_value, steps.next_value[..., 0], self.lambda_fast)
        slow = gae(steps, slow_value, steps.next_value[..., 1:].mean(-1), self.lambda_slow)

        sigma = slow_values.std(-1, ddof=1)
        mean_sigma = weighted_mean(sigma, steps.valid)
        momentum = jnp.where(state.started, self.uncertainty_momentum, 0)
        uncertainty = momentum * state.uncertainty + (1 - momentum) * mean_sigma
        gate = self.gate(sigma / (uncertainty + 1e-8), steps)

        target = jnp.stack([fast + fast_value, *[slow + slow_value] * self.slow_heads], axis=-1)
        if state.rollouts is not None:
            target = target.at[..., 1:].add(slow[..., None] * _shares(state.rollouts, slow_values))
            state = state._replace(rollouts=state.rollouts + 1)
        mean_gate = weighted_mean(gate, steps.valid)
        metrics = {
            "mean_gate": mean_gate,
            "gate_std": jnp.sqrt(weighted_mean((gate - mean_gate) ** 2, steps.valid)),
            "sigma": mean_sigma,
            "running_unc": uncertainty,
        }
        estimate = Estimate(gate * slow + (1 - gate) * fast, target, metrics)
        return state._replace(uncertainty=uncertainty, started=jnp.array(True)), estimate

    def gate(self, relative_sigma: jax.Array, steps: Transitions) -> jax.Array:
        """The long trace's share of each step's advantage, from σ / u."""
        return jax.nn.sigmoid(-self.gate_sharpness * (relative_sigma - 1))

    def summary(self) -> dict[str, float]:
        """The settings under the reference's names."""
        lambdas = {"lambda_fast": self.lambda_fast, "lambda_slow": self.lambda_slow}
        return {**lambdas, "M": self.slow_heads, "beta": self.gate_sharpness}

    def remark(self, metrics: Mapping[str, float]) -> str | None:
        if 1 - SATURATED <= metrics["mean_gate"] <= SATURATED:
            return None
        is_open = metrics["mean_gate"] > SATURATED
        side = f"above {SATURATED}" if is_open else f"below {1 - SATURATED:.2f}"
        lam = self.lambda_slow if is_open else self.lambda_fast
        remark = f"The gate is saturated (mean {side}): for now this is PPO with lambda = {lam}."
        if self.uncertainty_momentum:
            remark += " --uncertainty-momentum 0 keeps u at the scale of sigma."
        return remark


def _shares(rollout: jax.Array, heads: jax.Array) -> jax.Array:
    """Double or nothing: each head takes a step's error twice or not at all, on a coin's toss.

    These are the departures from the heads' mean share, so their mean learns as it would have.
    """
    tosses = jax.random.rademacher(jax.random.key(rollout), heads.shape, heads.dtype)
    return tosses - tosses.mean(-1, keepdims=True)
