"""A user's change to an environment's observations or rewards."""

import jax

from jaxrl.core.environment import Observation


class Wrapper:
    """Pure functions of one environment's arrays, in `jax.numpy`. They serve both kinds alike."""

    def observation(self, obs: Observation) -> Observation:
        """Its shape and type may change."""
        return obs

    def reward(self, reward: jax.Array) -> jax.Array:
        """What the agent learns from. Logs and scores keep the environment's own."""
        return reward
