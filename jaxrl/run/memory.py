"""Refuses a run that cannot fit in memory, before anything compiles or is allocated."""

import contextlib
import math
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxrl.agents.policy import init_policy
from jaxrl.config import Config
from jaxrl.devices.layout import Layout
from jaxrl.environment import Environment, HostEnv, JaxEnv
from jaxrl.errors import UserError
from jaxrl.kernels.paths import Kernels
from jaxrl.rollout.evaluation import MAX_HOST_BATCH
from jaxrl.rollout.factory import make_agent
from jaxrl.spaces import is_image

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
ENVIRONMENTS = "the environments (lower num_envs)"


def host_memory() -> int:
    """Bytes that this process can still take: what is free, within a container's limit."""
    limits = [psutil.virtual_memory().available]
    for path in CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return min(limits)


def estimate(
    config: Config, env: Environment, env_shards: int = 1, seed_shards: int = 1
) -> dict[str, int]:
    """Rough bytes of each large part of one shard of a run, under a label that names its remedy."""
    run, network, agent = config.run, config.network, make_agent(config, env, Kernels())
    heads = agent.network.value_heads
    weights = _bytes(jax.eval_shape(lambda: init_policy(agent.network, jax.random.key(0), False)))
    num_envs = run.num_envs // env_shards
    steps = num_envs * run.num_steps
    observation = _bytes(env.spec.observation_shapes())

    # Float32 activations of one sample, with as much again for their gradients.
    floats = (heads + 1) * sum(network.head_sizes) + sum(network.encoder_sizes)
    for part, space in env.spec.parts.items():
        floats += math.prod(space.shape) * (network.embedding_size if network.embeds(space) else 1)
        impala = is_image(space) and not network.convolutions(part)
        for block, channels in enumerate(network.channels if impala else ()):
            floats += 2 * math.prod(space.shape[:2]) * channels // 4**block
    memory = _bytes(jax.eval_shape(lambda: agent.network.empty_memory(1)))
    sample = 8 * floats + 8 * memory * network.recurrent

    evaluated = run.eval_episodes
    if isinstance(env, JaxEnv):
        per_env = 3 * _bytes(jax.eval_shape(lambda: env.reset(jax.random.key(0)))) + sample // 4
    else:
        assert isinstance(env, HostEnv)
        per_env = env.bytes_per_env + 4 * observation
        evaluated = min(evaluated, env.evaluation_envs or MAX_HOST_BATCH)
    if config.offline:
        per_step = num_envs = 0
        window = run.num_envs * agent.context
        if design := getattr(agent.network, "design", None):
            sample += (
                8 * 3 * design.layers * (12 * design.width + 3 * design.heads * design.context)
            )
        batch = 3 * window * observation + _samples_at_once(config, env, window) * sample
        parts = {"a batch (lower batch_size)": batch}
    elif config.estimator:
        copies = 1 + run.overlap + (run.split_pool == "on")
        per_step = (observation + 2 * memory + 64 + 24 * heads) * copies
        at_once = _samples_at_once(config, env, config.update.minibatch(steps))
        parts = {
            "the shuffles (lower epochs or the rollout)": steps * config.update.epochs * 16,
            "a minibatch's activations (raise num_minibatches)": at_once * sample,
        }
    else:
        per_step, replay = 64, jax.eval_shape(lambda: agent.ring.empty(num_envs))
        parts = {
            "the replay (lower replay_size)": _bytes(replay),
            "a batch's activations (lower batch_size)": config.update.batch_size * 2 * sample,
        }
    parts |= {
        "the rollout (lower num_envs or num_steps)": steps * per_step,
        "the network and optimiser (make the network smaller)": 8 * weights,
        ENVIRONMENTS: num_envs * per_env,
    }
    if config.compiles(env):
        other_seeds = run.num_seeds // seed_shards - 1
        parts["the other seeds (lower num_seeds)"] = other_seeds * sum(parts.values())
    return {
        **parts,
        "evaluation (lower eval_episodes)": evaluated * per_env + 8 * run.eval_episodes,
    }


def _samples_at_once(config: Config, env: Environment, minibatch: int) -> int:
    cpu = Kernels("native")
    if jax.default_backend() != "cpu" or config.run.kernels == "xla":
        return minibatch
    return min(minibatch, (cpu.micro_batch if env.spec.images else cpu.vector_batch) or minibatch)


def check_memory(config: Config, env: Environment, layout: Layout) -> None:
    parts, own = estimate(config, env, layout.env_shards, layout.seed_shards), layout.on_this_host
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
