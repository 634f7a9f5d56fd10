"""Builds the agent that settings describe, and joins it to an environment."""

from jaxrl.agents.a2c import A2C
from jaxrl.agents.on_policy import OnPolicy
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
) -> OnPolicy:
    network = ActorCritic(env.spec, config.network, len(config.estimator.head_weights), kernels)
    updates = float(config.run.total_updates)
    agent = {"ppo": PPO, "a2c": A2C}[config.update.agent]
    return agent(network, config.update, config.estimator, updates, layout or Layout())


def make_trainer(
    config: Config, env: Environment, kernels: Kernels, layout: Layout | None = None
) -> Trainer:
    run, agent = config.run, make_agent(config, env, kernels, layout)
    if isinstance(env, JaxEnv):
        return ScannedTrainer(agent, env, run)
    assert isinstance(env, HostEnv)
    return HostedTrainer(agent, env, run)


def seed_groups(config: Config, env: Environment) -> list[range]:
    """The seeds that train as one state: all of them on a JAX environment, else each alone."""
    seeds = config.run.seeds
    return [seeds] if isinstance(env, JaxEnv) else [range(seed, seed + 1) for seed in seeds]
