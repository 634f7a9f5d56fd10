"""An agent's network apart from any environment: its gradient, and the arithmetic in it."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.speed.our_contender import Job, set_up
from jaxrl.agents.ppo import Dataset, Samples
from jaxrl.config.factory import choose_kernels, make_agent
from jaxrl.networks.policy import PolicyState


def agent_for(job: Job, path: str = "xla", precision: str = "float32") -> Any:
    """No environment is stepped, so Procgen's shapes stand in for it."""
    chosen = {"kernels": path, "precision": precision, "synthetic": job["env"] == "bigfish"}
    config, env = set_up(job | chosen)
    return make_agent(config, env, choose_kernels(config, env)[0])


def random_minibatch(agent: Any, rows: int, key: jax.Array) -> tuple[PolicyState, Dataset]:
    """New weights, and steps that they might have played on noise."""
    keys, space = jax.random.split(key, 4), agent.spec.observation
    obs = jax.random.bits(keys[0], (rows, *space.shape), jnp.uint8).astype(space.dtype)
    action = jax.random.randint(keys[1], (rows,), 0, agent.spec.action.n)
    log_prob = jnp.full(rows, -math.log(agent.spec.action.n))
    target = jax.random.normal(keys[2], (rows, agent.value_heads))
    samples = Samples(action, log_prob, 0 * target, target[:, 0], target, jnp.ones(rows))
    return agent.init(keys[3], 1).policy, Dataset(obs, None, samples)


def gradient(agent: Any, policy: PolicyState, data: Dataset) -> Any:
    return agent.gradient(policy, data, jnp.arange(len(data.obs)))[0]


def outputs(agent: Any, policy: PolicyState, data: Dataset) -> tuple[jax.Array, jax.Array]:
    found = agent.forward(policy, data.obs, None)
    return found.policy.log_prob(data.samples.action), found.value


def count_flops(job: Job) -> dict[str, float]:
    """For one step, by XLA's count: a gradient, and training, which leaves out the environment."""
    agent, rows = agent_for(job), 1024
    inputs = jax.eval_shape(functools.partial(random_minibatch, agent, rows), jax.random.key(0))

    def count(function: Any) -> float:
        costs: Any = jax.jit(functools.partial(function, agent)).lower(*inputs).cost_analysis()
        return costs["flops"] / rows

    backward = count(gradient)
    return {"gradient": backward, "training": count(outputs) + agent.epochs * backward}
