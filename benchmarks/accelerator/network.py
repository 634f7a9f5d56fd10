"""An agent's network apart from any environment: its gradient, and the arithmetic in it."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.speed.our_contender import Job, set_up
from jaxrl.config.factory import make_agent, on_fastest_path
from jaxrl.networks.policy import PolicyState
from jaxrl.parts.batch import Batch
from jaxrl.parts.descent import loss_gradient


def agent_for(job: Job, path: str = "xla", precision: str = "float32") -> Any:
    """No environment is stepped, so Procgen's shapes stand in for it."""
    chosen = {"kernels": path, "precision": precision, "synthetic": job["env"] == "bigfish"}
    config, env = set_up(job | chosen)
    return on_fastest_path(config, make_agent(config, env))[0]


def random_minibatch(agent: Any, rows: int, key: jax.Array) -> tuple[PolicyState, Batch]:
    """New weights, and steps that they might have played on noise."""
    keys, space = jax.random.split(key, 4), agent.spec.observation
    obs = jax.random.bits(keys[0], (rows, *space.shape), jnp.uint8).astype(space.dtype)
    action = jax.random.randint(keys[1], (rows,), 0, agent.spec.action.n)
    log_prob = jnp.full(rows, -math.log(agent.spec.action.n))
    target = jax.random.normal(keys[2], (rows, agent.value_heads))
    columns = {
        "log_prob": log_prob,
        "value": 0 * target,
        "advantage": target[:, 0],
        "target": target,
    }
    return agent.init(keys[3], 1).policy, Batch(obs=obs, action=action, **columns)


def gradient(agent: Any, policy: PolicyState, data: Batch) -> Any:
    return loss_gradient(agent, agent.loss, policy, data, jax.random.key(0))[0]


def outputs(agent: Any, policy: PolicyState, data: Batch) -> tuple[jax.Array, jax.Array]:
    found = agent.forward(policy, data.obs, None)
    return found.policy.log_prob(data.action), found.value


def count_flops(job: Job) -> dict[str, float]:
    """For one step, by XLA's count: a gradient, and training, which leaves out the environment."""
    agent, rows = agent_for(job), 1024
    inputs = jax.eval_shape(functools.partial(random_minibatch, agent, rows), jax.random.key(0))

    def count(function: Any) -> float:
        costs: Any = jax.jit(functools.partial(function, agent)).lower(*inputs).cost_analysis()
        return costs["flops"] / rows

    backward = count(gradient)
    return {"gradient": backward, "training": count(outputs) + agent.epochs * backward}
