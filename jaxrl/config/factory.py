"""Builds the agent that settings describe, and joins it to an environment."""

import contextlib
from typing import Any

import flax.linen as nn
import jax

from jaxrl.backend.layout import Layout
from jaxrl.config.data_budget import find_data
from jaxrl.config.field_names import check_field_names
from jaxrl.config.groups import Config
from jaxrl.core.environment import Environment, HostEnv, JaxEnv
from jaxrl.core.mix import members_of
from jaxrl.core.spaces import Discrete, Spec, is_image
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.base import Network, WholeNetwork
from jaxrl.networks.encoder import Torso
from jaxrl.networks.kernel_choice import choose_kernels
from jaxrl.networks.own_modules import holds_ids
from jaxrl.parts.agent import Agent, Setup, chooses_tasks, placed
from jaxrl.parts.demonstrations.examples import Unpacked
from jaxrl.runners.checks.agent import check_agent
from jaxrl.runners.checks.environment import check_choosable
from jaxrl.runners.compiled.scanned_trainer import ScannedTrainer
from jaxrl.runners.host.trainer import HostedTrainer
from jaxrl.runners.offline import OfflineTrainer
from jaxrl.runners.trainer import Trainer
from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.settings import is_traced, values_of

PLAIN = Kernels()


def make_torso(config: Config) -> nn.Module | None:
    """The user's network, if there is one."""
    if config.torso is None:
        return None
    return config.torso.owner(**values_of(config.torso), **config.torso_arguments)


def make_network(config: Config, spec: Spec, kernels: Kernels, setup: Setup) -> Network:
    """The agent is asked while it still holds the plainest network."""
    options, torso = config.network, make_torso(config)
    plain = ActorCritic(spec, options, 1, kernels, torso=torso)
    agent = config.agent(plain, config.update, config.estimator, setup=setup)
    built = agent.build_network(Torso(spec, options, torso))
    if isinstance(built, Network):
        return built
    name = config.agent.__name__
    if not isinstance(built, nn.Module):
        raise UserError(f"{name}.build_network must return a flax.linen.Module.")
    if options.recurrent:
        raise UserError(f"recurrent is for the built-in heads, and {name} has its own network.")
    return WholeNetwork(spec, options, built, kernels)


def make_agent(config: Config, env: Environment, kernels: Kernels = PLAIN) -> Agent:
    """`on_fastest_path` puts it on the run's own kernels and devices."""
    run = config.run
    identity = object() if any(map(is_traced, jax.tree.leaves(config.torso))) else None
    tasks = env.task_range or range(0)
    task = (
        env.frame_stack,
        bool(env.success_stat),
        tasks.start,
        len(tasks),
        len(members_of(env)) or 1,
    )
    setup = Setup(run.num_envs, run.num_steps, *task, identity=identity)
    network = make_network(config, env.spec, kernels, setup)
    return config.agent(network, config.update, config.estimator, float(run.total_updates), setup)


def without_unread_parts(config: Config, env: Environment) -> Environment:
    """A user's own network or agent may read any part, and so gets them all."""
    if not config.network.unread_parts or config.agent.needs_unread_parts or config.torso:
        return env
    unread, parts = config.network.unread_parts, env.spec.parts
    if len(parts) > 1 and parts.keys() <= {*unread}:
        raise UserError(f"unread_parts names all of {env.name}'s parts, so nothing would be read.")
    for name in unread:
        if name not in parts:
            named = f" It shows {' and '.join(parts)}." if any(parts) else ""
            hint = suggestion(name, parts) or named
            raise UserError(f"unread_parts names {name!r}, which {env.name} does not show.{hint}")
    return env.observing(config.network.parts_read(env.spec))


def options_for_choosing(config: Config, options: Any) -> dict[str, Any]:
    """An environment's other defaults for an agent that chooses tasks, such as a JAX engine."""
    return dict(getattr(options, "for_choosing_tasks", {})) if chooses_tasks(config.agent) else {}


def with_choosable_tasks(config: Config, env: Environment) -> Environment:
    """The options that the user gave it still stand."""
    if env.remake and (wanted := options_for_choosing(config, env.options)):
        return env.remake(values_of(env.options) | wanted, {})
    return env


def checked_agent(config: Config, env: Environment) -> Agent:
    """Refuses whatever can be seen to be wrong without tracing anything."""
    check_field_names(config, env.options)
    config.check()
    if config.agent.needs_discrete_actions and not isinstance(env.spec.action, Discrete):
        raise UserError(
            f"{config.algo.upper()} needs discrete actions, and {env.name} has {env.spec.action}."
        )
    run = config.run
    shapes_rollouts = run.whole_episodes or run.overlap or run.split_pool == "on"
    if shapes_rollouts and config.agent.experience != "rollouts":
        raise UserError(
            f"whole_episodes, overlap and split_pool are not for {config.algo.upper()}."
        )
    if len(members_of(env)) > run.num_envs and not config.offline:
        raise UserError(f"num_envs is {run.num_envs}, too few for a mix of {len(members_of(env))}.")
    if chooses_tasks(config.agent):
        check_choosable(env, config.algo)
    agent = make_agent(config, env)
    with contextlib.suppress(jax.errors.ConcretizationTypeError):  # A traced setting has no value.
        agent.check()
    return agent


def reading_line(config: Config, env: Environment) -> str:
    """How each part of the observation, and the action, is read."""
    spec, options, parts = env.spec, config.network, []
    theirs = {part.name: part for part in spec.translation.parts} if spec.translation else {}
    embeds = holds_ids if config.torso else options.embeds
    read = spec.parts if config.torso else options.parts_read(spec)
    for name, space in read.items():
        kind = "a category" if isinstance(space, Discrete) else "numbers"
        kind = "ids" if embeds(space) else "an image" if is_image(space) else kind
        if bounds := spec.image_range(space):
            kind += f" from {bounds[0]:g} to {bounds[1]:g}"
        if name in theirs and (shape := theirs[name].their_shape) != space.shape:
            kind += f", rearranged from {shape}"
        elif name in theirs and theirs[name].start:
            kind += f", counted from {theirs[name].start}"
        parts.append(f"{name and f'{name!r} '}{space} as {kind}")
    unread = [name for name in options.unread_parts if name not in read]
    parts += [f"{name!r} is left out by unread_parts" for name in unread]
    if spec.translation:
        parts += [f"{name!r} is text, and left out" for name in spec.translation.dropped]
    actions = f"{spec.action}{', masked' * spec.masked}"
    if spec.translation and any(starts := spec.translation.action_start):
        actions += f", counted from {', '.join(map(str, starts))}"
    if spec.action_scale():
        actions += ", scaled to its bounds"
    return " ".join([f"Observation: {'; '.join(parts)}. Action: {actions}.", *env.remarks])


def check_own_code(config: Config, env: Environment, agent: Agent) -> None:
    """Traces a user's agent or network. Ours are spared that time, since the tests do it."""
    if config.sources.keys() & {"agent", "network"}:
        check_agent(agent, env, config.torso is not None)


def on_fastest_path(
    config: Config, agent: Agent, layout: Layout | None = None, before: Kernels | None = None
) -> tuple[Agent, str | None]:
    """Also returns a line for the user, if the path is a fall-back.

    `before` are the kernels of a run that is resumed.
    """
    run = config.run
    # Hosts may time a kernel differently, and only a run, which has a layout, makes them agree.
    timed = not run.deterministic and (layout is not None or jax.process_count() == 1)
    kernels, notice = choose_kernels(
        agent.network, run.kernels, run.precision, timed=timed, before=before
    )
    return placed(agent, kernels, layout), notice


def make_trainer(config: Config, env: Environment, agent: Agent) -> Trainer:
    if config.offline:
        return OfflineTrainer(agent, Unpacked(find_data(config, env)))
    if isinstance(env, JaxEnv):
        return ScannedTrainer(agent, env, config.run)
    assert isinstance(env, HostEnv)
    return HostedTrainer(agent, env, config.run)


def seed_groups(config: Config, env: Environment) -> list[range]:
    """The seeds that train as one state: all that play a JAX environment, else each alone."""
    seeds = config.run.seeds
    return [seeds] if config.compiles(env) else [range(seed, seed + 1) for seed in seeds]
