"""Builds the agent that settings describe, and joins it to an environment."""

from jaxrl.agents.ppo import PPO
from jaxrl.config import Config
from jaxrl.devices.layout import Layout
from jaxrl.environment import Environment, HostEnv, JaxEnv
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.rollout.hosted import HostedTrainer
from jaxrl.rollout.scanned import ScannedTrainer
from jaxrl.rollout.trainer import Trainer


def make_agent(
    config: Config, env: Environment, kernels: Kernels, layout: Layout | None = None
) -> PPO:
    network = ActorCritic(env.spec, config.network, len(config.estimator.head_weights), kernels)
    updates = float(config.run.total_updates)
    return PPO(network, config.ppo, config.estimator, updates, layout or Layout())


def make_trainer(
    config: Config, env: Environment, kernels: Kernels, layout: Layout | None = None
) -> Trainer:
    run, agent = config.run, make_agent(config, env, kernels, layout)
    if isinstance(env, JaxEnv):
        return ScannedTrainer(agent, env, run.num_envs, run.num_steps, run.num_seeds)
    assert isinstance(env, HostEnv)
    return HostedTrainer(agent, env, run)


def seed_groups(config: Config, env: Environment) -> list[range]:
    """The seeds that train as one state: all of them on a JAX environment, else each alone."""
    seeds = config.run.seeds
    return [seeds] if isinstance(env, JaxEnv) else [range(seed, seed + 1) for seed in seeds]
