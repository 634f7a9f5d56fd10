"""What a checkpoint records of its policy, and how the policy is built again from that."""

import dataclasses
import glob
from typing import Any

import jax

from jaxrl.config.factory import make_network, make_torso
from jaxrl.config.formats import brought_up_to_date
from jaxrl.config.groups import Config
from jaxrl.config.methods import Algo, NetworkChoice, default_config, with_network
from jaxrl.config.named_code import import_named
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.spaces import Spec
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.base import Network, WholeNetwork
from jaxrl.networks.kernel_choice import choose_kernels
from jaxrl.networks.options import NetworkSettings
from jaxrl.networks.policy import PolicyState, init_policy
from jaxrl.networks.transformer import DecisionTransformer, Design
from jaxrl.parts.agent import Setup
from jaxrl.run.storage.checkpoints import read_latest, read_step
from jaxrl.run.storage.folder import PathLike, RunFolder
from jaxrl.run.storage.named_arrays import Arrays, unflatten
from jaxrl.runners.play.playing import player_of
from jaxrl.runners.play.policy import Policy
from jaxrl.runners.state import TrainState
from jaxrl.support.errors import UserError, listed
from jaxrl.support.progress import say
from jaxrl.support.settings import override, values_of


def describe_policy(network: Network, policy: PolicyState) -> dict[str, Any]:
    """Enough to build a network of ours again. A user's classes are named in `config.yaml`."""
    description = {
        "spec": network.spec.to_json(),
        "network": values_of(network.options),
        "obs_norm": policy.observation_moments is not None,
        "own_torso": network.torso is not None,
    }
    if isinstance(network, WholeNetwork):
        return description | {"own_network": True}
    if isinstance(network, DecisionTransformer):
        return description | {"transformer": network.design._asdict()}
    return description | {"value_heads": network.value_heads, "q_values": network.q_values}


def build_policy(
    description: dict[str, Any],
    arrays: Arrays,
    prefix: str = "",
    precision: str = "auto",
    config: Config | None = None,
) -> Policy:
    """`config` is needed only if the network has parts of a user's."""
    network = _build_network(description, config)
    with jax.enable_x64(False):  # Our kernels take float32, however the run was trained.
        shapes = jax.eval_shape(
            lambda: init_policy(network, jax.random.key(0), description["obs_norm"])
        )
    state = unflatten(arrays, shapes, prefix)
    kernels, notice = choose_kernels(network, precision=precision, training=False)
    if notice:
        say(notice)
    return Policy(network.clone(kernels=kernels), state)


def _playing_agent(config: Config, spec: Spec, task: Any, arrays: Arrays, precision: str) -> Policy:
    """`task` is what `Setup.of_the_task` gave."""
    run = config.run
    setup = Setup(run.num_envs, run.num_steps, *task)
    network = make_network(config, spec, Kernels(), setup)
    network = network.clone(kernels=choose_kernels(network, precision=precision, training=False)[0])
    agent = config.agent(network, config.update, config.estimator, float(run.total_updates), setup)
    key = jax.random.key(0)
    shapes = jax.eval_shape(lambda: TrainState.start(agent.init(key, run.num_envs), key).agent)
    return Policy(player_of(agent), unflatten(arrays, shapes, "agent:"))


def _build_network(description: dict[str, Any], config: Config | None) -> Network:
    spec = Spec.from_json(description["spec"])
    if config and description.get("own_network"):
        return make_network(
            config, spec, Kernels(), Setup(config.run.num_envs, config.run.num_steps)
        )
    options = override(NetworkSettings(), description["network"])
    torso = make_torso(config) if config else None
    if design := description.get("transformer"):
        return DecisionTransformer(spec, options, Design(**design), Kernels(), torso)
    heads, q_values = description["value_heads"], description.get("q_values", False)
    return ActorCritic(spec, options, heads, Kernels(), q_values, torso)


def _own_config(
    folder: RunFolder, description: dict[str, Any], agent: Algo | None, network: NetworkChoice
) -> Config | None:
    """Imports only those of the user's classes that acting needs."""
    if not (description.get("own_network") or description.get("own_torso")):
        return None
    stored = read_settings(folder.config)
    needed = ("agent", "estimator", "network") if description.get("own_network") else ("network",)
    chosen = [key for key, given in {"agent": agent, "network": network}.items() if given]
    import_named({key: stored.get(key) for key in needed}, folder.path, chosen)
    network = stored.get("network") and (network or stored["network"])
    if description.get("own_network"):
        agent = agent or stored.get("agent") or folder.identity()["algo"]
        config = default_config(agent, stored.get("estimator"), network)
        return config.override(brought_up_to_date(stored))
    config = with_network(Config(estimator=None), network)
    return dataclasses.replace(config, torso=override(config.torso, stored))


def load(
    run_dir: PathLike,
    *,
    seed: int | None = None,
    precision: str = "auto",
    latest: bool = False,
    agent: Algo | None = None,
    network: NetworkChoice = None,
) -> Policy:
    """The policy of `seed`, or of the run's first, in its latest whole checkpoint.

    A run with keep_best gives its best one instead, unless the `latest` is asked for. `agent` and
    `network` stand for the classes that the run names, if those have moved.
    """
    folder = RunFolder.existing(run_dir)
    groups, seeds = folder.seed_groups(), folder.saved_seeds()
    if seed is not None and seed not in seeds:
        later = [str(x) for x in folder.path.parent.glob(f"{glob.escape(folder.path.name)}@*")]
        hint = f" Seeds that a study added are in {listed(sorted(later))}." if later else ""
        raise UserError(f"{folder.path} has no checkpoint of seed {seed}. It has {seeds}.{hint}")
    group = next((group for group in groups if seed is None or seed in group), None)
    checkpoint = group and read_latest(folder.checkpoints_of(group))
    if not group or not checkpoint:
        raise UserError(f"{folder.path} has no checkpoint yet.")
    seed = group.start if seed is None else seed
    best = checkpoint.note["counters"].get("best", {}).get(str(seed))
    if best and not latest and best[1] != checkpoint.step:
        checkpoint = read_step(checkpoint.path.parent, best[1])
    arrays = checkpoint.arrays
    if len(group) > 1:
        arrays = {name: x[group.index(seed)] for name, x in arrays.items()}
    padding = checkpoint.note["counters"].get("padding", {}).get(str(seed), 0)
    description = checkpoint.note["policy"]
    import_named({"memory": description["network"].get("memory")}, folder.path)
    if task := checkpoint.note.get("own_play"):
        config = _own_config(folder, {"own_network": True}, agent, network)
        assert config
        policy = _playing_agent(
            config, Spec.from_json(description["spec"]), task, arrays, precision
        )
    else:
        config = _own_config(folder, description, agent, network)
        policy = build_policy(description, arrays, "agent:policy:", precision, config)
    return dataclasses.replace(policy, timesteps=checkpoint.step - padding)
