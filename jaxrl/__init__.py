"""Reinforcement learning in JAX. These names, and those of `envs`, are the public interface."""

from typing import Any

from jaxrl.agents.a2c import A2C
from jaxrl.agents.agent import Agent
from jaxrl.agents.dqn import DQN
from jaxrl.agents.estimators import GAE, UGTC
from jaxrl.agents.estimators.base import Estimate, Estimator, Transitions
from jaxrl.agents.estimators.gae import gae
from jaxrl.agents.imitation import BC, DT
from jaxrl.agents.off_policy import OffPolicy
from jaxrl.agents.ppg import PPG
from jaxrl.agents.ppo import PPO
from jaxrl.agents.pqn import PQN
from jaxrl.agents.sac import SAC
from jaxrl.agents.td3 import TD3
from jaxrl.config.pure import Training, make_train
from jaxrl.core.distributions import Categorical, Gaussian, MultiCategorical
from jaxrl.core.environment import HostEnv, JaxEnv, Outcome, Pool, Published, Step
from jaxrl.core.errors import RunFailed, UserError
from jaxrl.core.experience import Rollout
from jaxrl.core.settings import Range
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Spec
from jaxrl.imports import moved
from jaxrl.networks.impala import ImpalaTrunk
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.policy import PolicyState
from jaxrl.run.storage.loading import load
from jaxrl.run.training import train
from jaxrl.runners.policy import Policy

__all__ = [
    "A2C",
    "BC",
    "DQN",
    "DT",
    "GAE",
    "PPG",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "UGTC",
    "Agent",
    "Box",
    "Categorical",
    "Discrete",
    "Estimate",
    "Estimator",
    "Gaussian",
    "HostEnv",
    "ImpalaTrunk",
    "JaxEnv",
    "MultiCategorical",
    "MultiDiscrete",
    "OffPolicy",
    "Outcome",
    "Outputs",
    "Policy",
    "PolicyState",
    "Pool",
    "Published",
    "Range",
    "Rollout",
    "RunFailed",
    "Spec",
    "Step",
    "Training",
    "Transitions",
    "UserError",
    "gae",
    "load",
    "make_train",
    "train",
]

moved.install()


def __getattr__(name: str) -> Any:
    return moved.submodule(__name__, name)
