"""Advantage actor-critic (Mnih et al., 2016), with all environments in step."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax

import jaxrl as rl


class A2C(rl.PPO):
    """A2C's update. Nothing corrects for the policy's drift, so one gradient step is the norm."""

    preset_section = "a2c"
    defaults: ClassVar[Mapping[str, Any]] = {"num_steps": 8}
    without_settings = ("clip", "value_clip", "target_kl")
    needs_next_obs = needs_unread_parts = False
    advantage_ddof = 0

    epochs = 1
    num_minibatches = 1
    advantage_norm = "off"

    def policy_terms(self, log_prob: jax.Array, batch: rl.Batch) -> dict[str, jax.Array]:
        return {"policy_loss": -log_prob * batch.advantage}
