"""Phasic policy gradient (Cobbe et al., 2021): PPO with a separate critic, and auxiliary phases.

The policy's network never fits values while it is improved. Every so often it learns them from all
the stored rollouts, and is held to its own policy meanwhile.
"""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

import jaxrl as rl

CRITIC = "critic"  # Where in the policy's weights the critic's are.


class PPG(rl.Phasic):
    """PPG's update."""

    preset_subsection = "ppg"
    needs_next_obs = needs_unread_parts = False
    auxiliary_metrics = ("clone_kl", "auxiliary_value_loss", "critic_value_loss")

    critic: Literal["dual", "detached"] = "dual"
    """A second network, or a linear head that reads the first's features and cannot change them."""

    def init_policy(self, key: jax.Array) -> rl.PolicyState:
        """The critic has weights of its own, and the network's value heads are auxiliary."""
        policy_key, critic_key = jax.random.split(key)
        policy = super().init_policy(policy_key)
        if policy.collections:
            raise rl.UserError("PPG's networks cannot have variables such as BatchNorm's.")
        if self.critic == "dual":
            critic = super().init_policy(critic_key).params
        else:
            inputs = self.spec.observation_shapes(1), self.spec.mask_shape(1)
            features = jax.eval_shape(super().forward, policy, *inputs).features
            if features is None:
                raise rl.UserError("A detached critic needs a network whose Outputs have features.")
            critic = self._critic_head().init(critic_key, jnp.zeros_like(features))["params"]
        return policy._replace(params=policy.params | {CRITIC: critic})

    def forward(self, policy: rl.PolicyState, *inputs: Any, **options: Any) -> rl.Outputs:
        """Its `value` is the critic's, and its `extra` the policy's network's auxiliary value."""
        outputs, critic = super().forward(policy, *inputs, **options), policy.params[CRITIC]
        if self.critic == "dual":
            value = super().forward(policy._replace(params=critic), *inputs, **options).value
        else:
            features = jax.lax.stop_gradient(outputs.features)
            value = self._critic_head().apply({"params": critic}, features)
        return outputs._replace(value=value, extra=outputs.value)

    def auxiliary_loss(self, policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: Any) -> Any:
        kl = batch.before.kl_divergence(outputs.policy)
        # A value that was recorded as its own target leaves `value_clip` nothing to limit.
        auxiliary, critic = (
            self.value_loss(value, batch._replace(value=batch.target))
            for value in (outputs.extra, outputs.value)
        )
        metrics = dict(zip(self.auxiliary_metrics, (kl, auxiliary, critic), strict=True))
        return self.clone_coef * kl + auxiliary + critic, metrics

    def _critic_head(self) -> nn.Dense:
        return nn.Dense(self.value_heads, kernel_init=nn.initializers.zeros)
