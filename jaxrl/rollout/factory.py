"""Builds the agent that settings describe, and joins it to an environment."""

from typing import Any

from jaxrl.agents.a2c import A2C
from jaxrl.agents.dqn import DQN
from jaxrl.agents.imitation import Imitation
from jaxrl.agents.imitation_settings import DTSettings
from jaxrl.agents.policy import Network
from jaxrl.agents.ppo import PPO
from jaxrl.config import Config
from jaxrl.demonstrations.budget import find_data
from jaxrl.demonstrations.examples import Unpacked
from jaxrl.devices.layout import Layout
from jaxrl.environment import Environment, HostEnv, JaxEnv
from jaxrl.errors import UserError
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.transformer import DecisionTransformer, Design
from jaxrl.replay.ring import Ring
from jaxrl.rollout.hosted import HostedTrainer
from jaxrl.rollout.off_policy import HostedReplayTrainer, ScannedReplayTrainer
from jaxrl.rollout.offline import OfflineTrainer
from jaxrl.rollout.scanned import ScannedTrainer
from jaxrl.rollout.trainer import Trainer
from jaxrl.spaces import Discrete


def choose_kernels(config: Config, env: Environment) -> tuple[Kernels, str | None]:
    return config.network.choose_kernels(env.spec, config.run.kernels, config.run.precision)


def make_agent(
    config: Config, env: Environment, kernels: Kernels, layout: Layout | None = None
) -> Any:
    """Refuses an environment that the agent cannot learn on."""
    if config.estimator is None:
        run, make = config.run, _make_imitation if config.offline else _make_dqn
        if run.whole_episodes or run.overlap or run.split_pool == "on":
            algo = config.algo.upper()
            raise UserError(f"whole_episodes, overlap and split_pool are not for {algo}.")
        return make(config, env, kernels, layout or Layout())
    network = ActorCritic(env.spec, config.network, len(config.estimator.head_weights), kernels)
    agent, updates = {"ppo": PPO, "a2c": A2C}[config.update.agent], float(config.run.total_updates)
    return agent(network, config.update, config.estimator, updates, layout or Layout())


def _make_imitation(
    config: Config, env: Environment, kernels: Kernels, layout: Layout
) -> Imitation:
    options = config.update
    # Cloning keeps a value head, untrained, so that PPO can start from all of its tensors.
    network: Network = ActorCritic(env.spec, config.network, 1, kernels)
    if isinstance(options, DTSettings):
        design = Design(
            width=options.token_size,
            layers=options.transformer_layers,
            heads=options.attention_heads,
            context=options.context,
            timesteps=options.timestep_embeddings,
            dropout=options.dropout,
            return_scale=options.return_scale or 1.0,
            target_return=options.target_return or 0.0,
            counts_rewards=not env.success_stat,
        )
        network = DecisionTransformer(env.spec, config.network, design, kernels)
    return Imitation(network, options, layout)


def _make_dqn(config: Config, env: Environment, kernels: Kernels, layout: Layout) -> DQN:
    run, options = config.run, config.update
    if not isinstance(env.spec.action, Discrete):
        raise UserError(f"DQN needs discrete actions, and {env.name} has {env.spec.action}.")
    ring = Ring(env.spec, options.slots(run.num_envs), options.n_step, env.frame_stack)
    if ring.slots < ring.least_slots:
        raise UserError(
            f"replay_size is {options.replay_size:,}, and {run.num_envs} environments need at "
            f"least {run.num_envs * ring.least_slots:,}."
        )
    network = ActorCritic(env.spec, config.network, int(options.dueling), kernels, q_values=True)
    return DQN(network, ring, options, float(run.total_updates * run.num_steps), layout)


def make_trainer(
    config: Config, env: Environment, kernels: Kernels, layout: Layout | None = None
) -> Trainer:
    run, agent = config.run, make_agent(config, env, kernels, layout)
    if config.offline:
        return OfflineTrainer(agent, Unpacked(find_data(config, env)), run)
    if isinstance(env, JaxEnv):
        return (ScannedTrainer if config.estimator else ScannedReplayTrainer)(agent, env, run)
    assert isinstance(env, HostEnv)
    return (HostedTrainer if config.estimator else HostedReplayTrainer)(agent, env, run)


def seed_groups(config: Config, env: Environment) -> list[range]:
    """The seeds that train as one state: all that play a JAX environment, else each alone."""
    seeds = config.run.seeds
    return [seeds] if config.compiles(env) else [range(seed, seed + 1) for seed in seeds]
