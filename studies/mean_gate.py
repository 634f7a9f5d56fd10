"""The control of ugtc-procgen-fast.yaml: UGTC in all but that its gate ignores the state."""

import jax
import jax.numpy as jnp

import jaxrl as rl


class MeanGate(rl.UGTC):
    """Every step of a rollout takes the mean of the gates that UGTC would have given them."""

    def gate(self, relative_sigma: jax.Array, steps: rl.Transitions) -> jax.Array:
        gates = super().gate(relative_sigma, steps)
        return jnp.full_like(gates, jnp.average(gates, weights=steps.valid))
