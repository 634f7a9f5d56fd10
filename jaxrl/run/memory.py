"""Refuses a run that cannot fit in memory, before anything compiles or is allocated."""

import contextlib
import math
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from jaxrl.backend.layout import Layout
from jaxrl.config.groups import Config
from jaxrl.core.environment import Environment, HostEnv, JaxEnv
from jaxrl.core.mix import members_of
from jaxrl.core.spaces import is_image
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.base import Network
from jaxrl.networks.transformer import DecisionTransformer
from jaxrl.parts.agent import Agent
from jaxrl.runners.compiled.vector_env import pregenerated_resets
from jaxrl.runners.play.evaluation import MAX_HOST_BATCH
from jaxrl.runners.state import split_replay
from jaxrl.support.errors import UserError

PROCESS = Path("/proc/self")
ENVIRONMENTS = "the environments (lower num_envs)"


def host_memory() -> int:
    """Bytes that this process can still take: what is free, within its own and cgroups' limits."""
    used, room = psutil.Process().memory_info(), [psutil.virtual_memory().available]
    data = getattr(used, "data", 0)  # Only Linux counts it.
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, data)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room.append(limit - taken)
    for group in _cgroups():
        for name in ("memory.max", "memory.limit_in_bytes"):  # Versions 2 and 1.
            with contextlib.suppress(OSError, ValueError):
                room.append(int((group / name).read_text()) - max(used.rss, _held_by(group)))
    return max(0, min(room))


def _cgroups() -> Iterator[Path]:
    """The folders of this process's memory cgroup and its ancestors. Slurm limits the job's."""
    own: dict[str, Path] = {}
    for line in _lines(PROCESS / "cgroup"):
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), Path(path))
    for line in _lines(PROCESS / "mountinfo"):
        _, _, _, root, mounted_at, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and "memory" in options.split(",")):
            group = own.get("" if kind == "cgroup2" else "memory", Path(root))
            # A container may have only a part of the tree mounted.
            inside = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (Path(mounted_at, level) for level in (inside, *inside.parents))


def _held_by(group: Path) -> int:
    """Bytes that all of its processes hold, without the file cache, which gives way."""
    counts = dict(line.split() for line in _lines(group / "memory.stat"))
    names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
    return sum(int(counts.get(name, 0)) for name in names)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def estimate(
    config: Config, env: Environment, agent: Agent, env_shards: int = 1, seed_shards: int = 1
) -> dict[str, int]:
    """Rough bytes of each large part of one shard of a run, under a label that names its remedy."""
    run = config.run
    state, replay = split_replay(
        jax.eval_shape(lambda: agent.init(jax.random.key(0), run.num_envs))
    )
    num_envs = 0 if config.offline else run.num_envs // env_shards
    observation, sample = _bytes(env.spec.observation_shapes()), _activation_bytes(agent.network)

    evaluated = run.eval_episodes * (run.num_seeds if config.compiles(env) else 1)
    resets = 0
    if isinstance(env, JaxEnv):
        members: Any = members_of(env) or [env]
        episodes = [_bytes(jax.eval_shape(x.reset, jax.random.key(0))) for x in members]
        per_env = 3 * max(episodes) + sample // 4
        resets = int(
            np.mean(
                np.multiply(
                    episodes, [pregenerated_resets(x, run.num_steps, run.num_envs) for x in members]
                )
            )
        )
    else:
        assert isinstance(env, HostEnv)
        per_env = env.bytes_per_env + 4 * observation
        evaluated = min(evaluated, env.evaluation_envs or MAX_HOST_BATCH)
    per_step = 64
    if agent.experience == "rollouts":
        memory = _bytes(jax.eval_shape(lambda: agent.network.initial_memory(1)))
        per_step += observation * (2 if agent.needs_next_obs else 1) + 2 * memory
        per_step += 24 * agent.value_heads + 16 * getattr(agent, "epochs", 1)
        if isinstance(env, JaxEnv) and agent.bootstrap_time_limits:
            per_step += (observation + memory) // env.steps_between_time_limits
        per_step *= 1 + run.overlap + (run.split_pool == "on")
    batch = agent.gradient_batch
    gathered = 0 if agent.experience == "rollouts" else 3 * observation
    at_once = _samples_at_once(config, env, batch)
    replay_setting = "phase_updates" if hasattr(agent, "phase_updates") else "replay_size"
    parts = {
        "a gradient step (make its batch smaller)": at_once * sample + batch * gathered,
        f"the replay (lower {replay_setting})": _bytes(replay)
        // (env_shards if agent.per_device else 1),
        "the rollout (lower num_envs or num_steps)": num_envs * run.num_steps * per_step,
        "the network and optimiser (make the network smaller)": 8 * _bytes(state.policy),
        ENVIRONMENTS: num_envs * (per_env + resets),
    }
    if config.compiles(env):
        other_seeds = run.num_seeds // seed_shards - 1
        parts["the other seeds (lower num_seeds)"] = other_seeds * sum(parts.values())
    elif other_seeds := min(run.seeds_at_once, run.num_seeds) - 1:
        parts["the other seeds (lower seeds_at_once)"] = other_seeds * sum(parts.values())
    return {
        **parts,
        "evaluation (lower eval_episodes)": evaluated * per_env + 8 * run.eval_episodes,
    }


def _activation_bytes(network: Network) -> int:
    """One sample's, with as much again for gradients. A user's network is taken to be like ours."""
    options = network.options
    heads = 1 + getattr(network, "value_heads", 0)
    floats = heads * sum(options.head_sizes) + sum(options.encoder_sizes)
    for part, space in network.spec.parts.items():
        floats += math.prod(space.shape) * (options.embedding_size if options.embeds(space) else 1)
        impala = is_image(space) and not options.convolutions(part)
        for block, channels in enumerate(options.channels if impala else ()):
            floats += 2 * math.prod(space.shape[:2]) * channels // 4**block
    if options.recurrent:
        floats += _bytes(jax.eval_shape(lambda: network.initial_memory(1)))
    if isinstance(network, DecisionTransformer):
        design = network.design
        floats += 3 * design.layers * (12 * design.width + 3 * design.heads * design.context)
    return 8 * floats


def _samples_at_once(config: Config, env: Environment, minibatch: int) -> int:
    """On a CPU, a minibatch may be taken in pieces."""
    cpu = Kernels("native")
    if jax.default_backend() != "cpu" or config.run.kernels == "xla":
        return minibatch
    return min(minibatch, (cpu.micro_batch if env.spec.images else cpu.vector_batch) or minibatch)


def check_memory(config: Config, env: Environment, agent: Agent, layout: Layout) -> None:
    parts = estimate(config, env, agent, layout.env_shards, layout.seed_shards)
    own = layout.on_this_host
    on_host = {name: size * len(own.devices) for name, size in parts.items()}
    device_limit = (own.devices[0].memory_stats() or {}).get("bytes_limit")
    if device_limit is None:
        return _require(on_host, host_memory(), "memory")
    if isinstance(env, HostEnv):
        del parts[ENVIRONMENTS]
        _require({ENVIRONMENTS: on_host[ENVIRONMENTS]}, host_memory(), "host memory")
    return _require(parts, device_limit, "memory on each device")


def _require(parts: dict[str, int], available: int, kind: str) -> None:
    if (needed := sum(parts.values())) > available:
        raise UserError(
            f"These settings need about {needed / 1e9:,.1f} GB of {kind}, and "
            f"{available / 1e9:,.1f} GB is free. Most is for {max(parts, key=parts.__getitem__)}."
        )


def _bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
