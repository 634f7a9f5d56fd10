"""Delayed-critic policy gradient (Moon et al., 2022): one network, whose value learns in phases.

A value that is fitted to every rollout memorises the training levels. Here it is held still while
the policy improves, and fitted now and then to many rollouts at once.
"""

from typing import Any

import jax

import jaxrl as rl


class DCPG(rl.Phasic):
    """DCPG's update."""

    preset_subsection = "dcpg"
    without_settings = (*rl.Phasic.without_settings, "value_clip")
    needs_next_obs = needs_unread_parts = False
    auxiliary_metrics = ("clone_kl", "auxiliary_value_loss")

    value_clip = None
    value_coef: rl.NonNegative = 1.0
    """Weight of the term that holds the value still while the policy learns."""

    def value_loss(self, value: jax.Array, batch: rl.Batch) -> jax.Array:
        """The target is the value that acting recorded."""
        return super().value_loss(value, batch._replace(target=batch.value))

    def auxiliary_loss(self, policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: Any) -> Any:
        kl = batch.before.kl_divergence(outputs.policy)
        value_loss = super().value_loss(outputs.value, batch)
        metrics = {"clone_kl": kl, "auxiliary_value_loss": value_loss}
        return value_loss + self.clone_coef * kl, metrics
