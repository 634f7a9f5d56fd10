"""Advantage actor-critic (Mnih et al., 2016), with all environments in step."""

from typing import ClassVar

import jax
from flax import struct

from jaxrl.agents.losses import Metrics, OnPolicySettings, Samples, actor_critic_loss
from jaxrl.agents.on_policy import OnPolicy
from jaxrl.distributions import Distribution
from jaxrl.settings import settings


@settings
class A2CSettings(OnPolicySettings):
    """The update. Nothing corrects for the policy's drift, so one gradient step is the norm."""

    agent: ClassVar[str] = "a2c"


@struct.dataclass
class A2C(OnPolicy):
    advantage_ddof: ClassVar[int] = 0

    def loss(
        self, policy: Distribution, value: jax.Array, samples: Samples
    ) -> tuple[jax.Array, Metrics]:
        terms = {"policy_loss": -policy.log_prob(samples.action) * samples.advantage}
        squared_error, heads = (value - samples.target) ** 2, self.estimator.head_weights
        return actor_critic_loss(policy, squared_error, terms, samples, self.options, heads)
