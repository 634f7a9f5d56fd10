"""Data-regularised actor-critic (Raileanu et al., 2021): PPO that an augmentation cannot sway."""

from typing import Any, Literal

import jax
import jax.numpy as jnp

import jaxrl as rl


class DrAC(rl.PPO):
    """DrAC's update. PPO's own terms see only the clean frames."""

    needs_next_obs = needs_unread_parts = False

    augmentation: Literal["crop", "cutout", "flip", "rotate", "grey", "convolution"] = "crop"
    """What is done to each image. crop shifts it by up to 12 pixels in 64."""
    drac_coef: rl.NonNegative = 0.1
    """Weight of the terms that hold the policy and the value to those of the clean frame."""

    def augment(self, obs: Any, key: jax.Array) -> Any:
        """A batch of observations, changed in a way that should not matter."""
        return rl.augment_images(self.augmentation, obs, key)

    def loss(self, policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: jax.Array) -> Any:
        key, augment_key, network_key = jax.random.split(key, 3)
        loss, metrics = super().loss(policy, outputs, batch, key)
        changed = batch._replace(obs=self.augment(batch.obs, augment_key))
        augmented = self.outputs_for(policy, changed, network_key)
        clean, value = jax.lax.stop_gradient((outputs.policy, outputs.value))
        # The paper draws one action from the clean policy, and this is the mean over all.
        kl = clean.kl_divergence(augmented.policy)
        head_weights = jnp.array(self.estimator.head_weights)
        value_error = 0.5 * ((augmented.value - value) ** 2 * head_weights).sum(-1)
        loss += self.drac_coef * (clean.entropy() + kl + value_error)
        return loss, metrics | {"augmented_kl": kl, "augmented_value_loss": value_error}

    def check(self) -> None:
        super().check()
        if type(self).augment is DrAC.augment and not self.spec.images:
            raise rl.UserError(
                "DrAC augments uint8 images, and there are none here. For other observations, "
                "override `augment` in a subclass."
            )
