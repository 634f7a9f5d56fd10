"""Twin delayed deterministic policy gradients (Fujimoto et al., 2018)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxrl as rl


class Deterministic(NamedTuple):
    action: jax.Array

    def mode(self) -> jax.Array:
        return self.action

    def sample(self, key: jax.Array) -> jax.Array:
        return self.action


class TD3(rl.OffPolicy):
    """TD3's update. Noise is in half-widths of the actions' bounds."""

    preset_section, preset_subsection = "off-policy", "td3"
    needs_unread_parts = False
    has_target_actor = True

    exploration_noise: rl.NonNegative = 0.1
    """The standard deviation of the noise on actions while training."""
    target_noise: rl.NonNegative = 0.2
    """That on the target's actions."""
    target_noise_clip: rl.NonNegative = 0.5
    """Its limit."""
    policy_delay: rl.Count = 2
    """Gradient steps of the critics for each of the actor and the targets."""

    @staticmethod
    def distribution(outputs: jax.Array, middle: Any, half_width: Any) -> Deterministic:
        return Deterministic(middle + half_width * jnp.tanh(outputs))

    def explore(self, policy: Deterministic, key: jax.Array) -> jax.Array:
        noise = self.exploration_noise * jax.random.normal(key, policy.action.shape)
        return policy.action + self.half_width * noise

    def unused_settings(self) -> dict[str, str]:
        return {} if self.target_noise else {"target_noise_clip": "target_noise is 0"}

    def actor_loss(self, state: Any, outputs: rl.Outputs, batch: rl.Batch) -> jax.Array:
        """The scalar that the actor lowers: minus the first critic's mean value of its actions."""
        return -self.critic_values(state.critics, outputs.features, outputs.policy.action)[0].mean()

    def learn(self, state: Any, records: Any, key: jax.Array) -> tuple[Any, dict[str, Any]]:
        noise_key, critic_key = jax.random.split(key)
        following = self.forward(self.target(state), records.next_obs)
        noise = self.target_noise * jax.random.normal(noise_key, records.action.shape)
        noise = noise.clip(-self.target_noise_clip, self.target_noise_clip)
        action = self.clipped(following.policy.action + self.half_width * noise)
        next_q = self.critic_values(state.target_critics, following.features, action).min(axis=0)
        state, metrics = self.fit_critics(state, records, next_q, critic_key)

        # The replay stays outside: an accelerator might copy it to choose between two states.
        replay = state.replay

        def improve(_: Any, state: Any) -> Any:
            state = state._replace(replay=replay)

            def loss(outputs: rl.Outputs) -> tuple[jax.Array, None]:
                return self.actor_loss(state, outputs, records), None

            state = self.move_targets(self.fit_actor(state, records.obs, loss)[0])
            return state._replace(replay=None)

        due = state.steps_learnt % self.policy_delay == 0
        state = rl.repeat_if(due, 1, improve, state._replace(replay=None))
        return state._replace(replay=replay), metrics
