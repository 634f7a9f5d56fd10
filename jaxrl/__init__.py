"""Reinforcement learning in JAX. These names, and those of `envs`, are the public interface."""

from jaxrl.backend.platforms import repeat_if
from jaxrl.core.distributions import Categorical, Gaussian, MultiCategorical
from jaxrl.core.environment import HostEnv, JaxEnv, Outcome, Pool, Published, Step
from jaxrl.core.experience import Rollout
from jaxrl.core.normalisers import Moments, RewardScale, explained_variance, standardise
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Spec
from jaxrl.core.wrapper import Wrapper
from jaxrl.networks.impala import ImpalaTrunk
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.policy import PolicyState
from jaxrl.networks.transformer import DecisionTransformer
from jaxrl.parts.agent import Agent
from jaxrl.parts.augmentations import augment_images
from jaxrl.parts.batch import Batch
from jaxrl.parts.descent import gradient_step
from jaxrl.parts.epochs import fit
from jaxrl.parts.estimators import GAE, UGTC
from jaxrl.parts.estimators.base import Estimate, Estimator, Transitions
from jaxrl.parts.estimators.gae import gae
from jaxrl.parts.exploration import EpsilonSchedule, Stall, epsilon_greedy
from jaxrl.parts.loss_layers import with_loss_layers
from jaxrl.parts.minibatches import check_minibatches
from jaxrl.parts.off_policy import OffPolicy
from jaxrl.parts.optimisers import clipped_optimiser
from jaxrl.parts.replay import Replay
from jaxrl.parts.replay_agent import ReplayAgent
from jaxrl.parts.targets import update_target
from jaxrl.support.errors import RunFailed, UserError
from jaxrl.support.settings import Count, Fraction, Index, NonNegative, Positive, Range

# isort: split
# The agents are written on the names above, as a user's are, and each group on those before it.
from jaxrl.agents.bc import BC
from jaxrl.agents.ppo import PPO

# isort: split
from jaxrl.agents.drac import DrAC
from jaxrl.agents.phasic import Phasic
from jaxrl.agents.plr import PLR

# isort: split
from jaxrl.agents.a2c import A2C
from jaxrl.agents.dcpg import DCPG
from jaxrl.agents.dqn import DQN
from jaxrl.agents.dt import DT
from jaxrl.agents.plr_drac import PLRDrAC
from jaxrl.agents.ppg import PPG
from jaxrl.agents.pqn import PQN
from jaxrl.agents.sac import SAC
from jaxrl.agents.td3 import TD3
from jaxrl.commands import evaluate, report, study
from jaxrl.config.pure import Training, make_train
from jaxrl.run.storage.loading import load
from jaxrl.run.training import train
from jaxrl.runners.play.policy import Policy

__all__ = [
    "A2C",
    "BC",
    "DCPG",
    "DQN",
    "DT",
    "GAE",
    "PLR",
    "PPG",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "UGTC",
    "Agent",
    "Batch",
    "Box",
    "Categorical",
    "Count",
    "DecisionTransformer",
    "Discrete",
    "DrAC",
    "EpsilonSchedule",
    "Estimate",
    "Estimator",
    "Fraction",
    "Gaussian",
    "HostEnv",
    "ImpalaTrunk",
    "Index",
    "JaxEnv",
    "Moments",
    "MultiCategorical",
    "MultiDiscrete",
    "NonNegative",
    "OffPolicy",
    "Outcome",
    "Outputs",
    "PLRDrAC",
    "Phasic",
    "Policy",
    "PolicyState",
    "Pool",
    "Positive",
    "Published",
    "Range",
    "Replay",
    "ReplayAgent",
    "RewardScale",
    "Rollout",
    "RunFailed",
    "Spec",
    "Stall",
    "Step",
    "Training",
    "Transitions",
    "UserError",
    "Wrapper",
    "augment_images",
    "check_minibatches",
    "clipped_optimiser",
    "epsilon_greedy",
    "evaluate",
    "explained_variance",
    "fit",
    "gae",
    "gradient_step",
    "load",
    "make_train",
    "repeat_if",
    "report",
    "standardise",
    "study",
    "train",
    "update_target",
    "with_loss_layers",
]
