"""Soft actor-critic, with a learnt temperature (Haarnoja et al., 2018)."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxrl as rl

LOG_STD_RANGE, LOG_STD_CLIP = (-5, 2), (-20, 2)


class SquashedGaussian(NamedTuple):
    """A Gaussian through tanh, stretched to the actions' bounds."""

    inner: rl.Gaussian
    middle: Any
    half_width: Any

    def mode(self) -> jax.Array:
        return self.middle + self.half_width * jnp.tanh(self.inner.mean)

    def sample(self, key: jax.Array) -> jax.Array:
        return self.sample_with_log_prob(key)[0]

    def sample_with_log_prob(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The density is before the stretch, so that entropy does not depend on the units."""
        drawn = self.inner.sample(key)
        log_slope = 2 * (math.log(2) - drawn - jax.nn.softplus(-2 * drawn))  # Of tanh, exactly.
        log_prob = self.inner.log_prob(drawn) - log_slope.sum(axis=-1)
        return self.middle + self.half_width * jnp.tanh(drawn), log_prob


class Temperature(NamedTuple):
    logarithm: Any
    optimiser: optax.OptState


class SAC(rl.OffPolicy):
    """SAC's update."""

    preset_section, preset_subsection = "off-policy", "sac"
    needs_unread_parts = False
    outputs_per_action = 2

    temperature: rl.Positive = 1.0
    """The first weight of the entropy."""
    learn_temperature: bool = True
    """Adjust it so that the entropy meets its target."""
    target_entropy: float = -1.0
    """For each dimension of the action."""
    density_units: Literal["half-widths", "actions"] = "half-widths"
    """In half-widths of the bounds, one target entropy suits actions of any size."""
    sac_form: Literal["cleanrl", "stable-baselines3"] = "cleanrl"
    """Whose limits on the log deviation, and whose loss and rate for the temperature."""

    @staticmethod
    def distribution(outputs: jax.Array, middle: Any, half_width: Any) -> SquashedGaussian:
        (mean, spread), (low, high) = jnp.split(outputs, 2, axis=-1), LOG_STD_RANGE
        log_std = low + (high - low) * (jnp.tanh(spread) + 1) / 2
        return SquashedGaussian(rl.Gaussian(mean, log_std), middle, half_width)

    def init(self, key: jax.Array, num_envs: int) -> Any:
        logarithm = jnp.log(self.temperature)
        own = Temperature(logarithm, optax.scale_by_adam().init(logarithm))
        return super().init(key, num_envs)._replace(own=own)

    def learn(self, state: Any, records: Any, key: jax.Array) -> tuple[Any, dict[str, Any]]:
        next_key, critic_key, actor_key = jax.random.split(key, 3)
        temperature = jnp.exp(state.own.logarithm) if self.learn_temperature else self.temperature

        following = self.forward(state.policy, records.next_obs).policy
        action, log_prob = self._draw(following, next_key)
        features = self.forward(self.target(state), records.next_obs).features
        next_q = self.critic_values(state.target_critics, features, action).min(axis=0)
        next_value = next_q - temperature * log_prob
        state, metrics = self.fit_critics(state, records, next_value, critic_key)

        def actor_loss(outputs: Any) -> tuple[jax.Array, jax.Array]:
            action, log_prob = self._draw(outputs.policy, actor_key)
            q = self.critic_values(state.critics, outputs.features, action).min(axis=0)
            return (temperature * log_prob - q).mean(), -log_prob.mean()

        state, entropy = self.fit_actor(state, records.obs, actor_loss)
        if self.learn_temperature:
            state = state._replace(own=self._adjusted(state.own, entropy))
        return self.move_targets(state), metrics | {"entropy": entropy, "temperature": temperature}

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        if not self.learn_temperature:
            unused["target_entropy"] = "learn_temperature is off"
        if self.half_width.prod() == 1:
            unused["density_units"] = "the bounds' half-widths are 1"
        return unused

    def _draw(self, policy: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        action, log_prob = policy.sample_with_log_prob(key)
        stretch = np.log(self.half_width).sum() if self.density_units == "actions" else 0
        return action, log_prob - stretch

    def _adjusted(self, temperature: Temperature, entropy: jax.Array) -> Temperature:
        gradient, rate = entropy - self.target_entropy * self.middle.size, self.learning_rate
        if self.sac_form == "cleanrl":  # Its loss weighs the temperature, not the logarithm.
            gradient, rate = gradient * jnp.exp(temperature.logarithm), self.critic_rate
        direction, optimiser = optax.scale_by_adam().update(gradient, temperature.optimiser)
        return Temperature(temperature.logarithm - rate * direction, optimiser)

    @property
    def actor_distribution(self) -> Callable[..., Any]:
        own = super().actor_distribution
        return _clipped if own is SAC.distribution and self.sac_form != "cleanrl" else own


def _clipped(outputs: jax.Array, middle: Any, half_width: Any) -> SquashedGaussian:
    mean, log_std = jnp.split(outputs, 2, axis=-1)
    return SquashedGaussian(rl.Gaussian(mean, log_std.clip(*LOG_STD_CLIP)), middle, half_width)
