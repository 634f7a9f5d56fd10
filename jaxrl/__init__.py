"""Reinforcement learning in JAX. These names, and those of `envs`, are the public interface."""

from jaxrl.environment import HostEnv, JaxEnv, Outcome, Pool, Step
from jaxrl.errors import RunFailed, UserError
from jaxrl.estimators.base import Estimate, Estimator, Transitions, gae
from jaxrl.spaces import Box, Discrete, Spec
from jaxrl.trained import Policy, load
from jaxrl.training import train

__all__ = [
    "Box",
    "Discrete",
    "Estimate",
    "Estimator",
    "HostEnv",
    "JaxEnv",
    "Outcome",
    "Policy",
    "Pool",
    "RunFailed",
    "Spec",
    "Step",
    "Transitions",
    "UserError",
    "gae",
    "load",
    "train",
]
