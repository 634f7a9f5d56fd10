"""Generalised advantage estimation, which is plain PPO's estimator and a part of others."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxrl.backend.platforms import light_scan
from jaxrl.parts.estimators.base import Estimate, Estimator, Transitions
from jaxrl.support.settings import Fraction


def gae(steps: Transitions, value: jax.Array, next_value: jax.Array, lam: float) -> jax.Array:
    """Generalised advantage estimates (Schulman et al., 2016) for one value function."""
    chex.assert_equal_shape([steps.reward, steps.discount, steps.ended, value, next_value])
    error = steps.reward + steps.discount * next_value - value
    decay = jnp.where(steps.ended, 0, steps.discount * lam)

    def back_one(later: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
        error_t, decay_t = step
        advantage = error_t + decay_t * later
        return advantage, advantage

    return light_scan(back_one, jnp.zeros_like(error[0]), (error, decay), reverse=True)[1]


class GAE(Estimator):
    """Generalised advantage estimation on one value head."""

    algo = "ppo"

    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the value function, 1 the rewards."""

    def __call__(self, state: None, steps: Transitions) -> tuple[None, Estimate]:
        value = steps.value[..., 0]
        advantage = gae(steps, value, steps.next_value[..., 0], self.gae_lambda)
        return None, Estimate(advantage, (advantage + value)[..., None])
