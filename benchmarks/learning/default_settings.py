"""Every online agent's defaults on gymnax's classic and bsuite tasks, beside random play."""

import statistics
from pathlib import Path
from typing import Any

import jax

import envs
import jaxrl
from benchmarks.learning.runs import finished_run
from envs.adapters import gymnax_ids
from jaxrl.config.methods import ALGORITHMS
from jaxrl.core.environment import JaxEnv
from jaxrl.core.spaces import Box, Discrete
from jaxrl.run.logging.machine import provenance
from jaxrl.runners.compiled.vector_env import VectorEnv
from jaxrl.runners.play.evaluation import play_out

# MNISTBandit downloads its data.
TASKS = [
    name
    for name in gymnax_ids.IDS
    if name.endswith(("-v0", "-v1", "-bsuite")) and not name.startswith("MNIST")
]
SEEDS, RANDOM_EPISODES = 3, 200


def check(runs: Path) -> dict[str, Any]:
    return {**provenance(), "tasks": {task: _returns(runs / "defaults", task) for task in TASKS}}


def _returns(runs: Path, task: str) -> dict[str, Any]:
    env = envs.make(task)
    assert isinstance(env, JaxEnv)
    returns: dict[str, Any] = {"random": _random_return(env)}
    for algo, (agent, _) in ALGORITHMS.items():
        fits = isinstance(env.spec.action, Discrete) or not agent.needs_discrete_actions
        fits &= not issubclass(agent, jaxrl.PLR | jaxrl.DrAC)  # These need levels, or images.
        if fits and agent.experience != "demonstrations":
            summary = finished_run(runs / task / algo, env, algo, num_seeds=SEEDS, eval_interval=0)
            seeds = [seed["final_eval"] for seed in summary["seeds"]]
            returns[algo] = {"steps": summary["total_timesteps"], "seeds": seeds}
    return returns


def _random_return(env: JaxEnv) -> float:
    space, (act_key, key) = env.spec.action, jax.random.split(jax.random.key(0))

    def act(_: Any, t: jax.Array) -> jax.Array:
        now, shape = jax.random.fold_in(act_key, t), (RANDOM_EPISODES, *space.shape)
        if isinstance(space, Discrete):
            return jax.random.randint(now, shape, 0, space.n)
        assert isinstance(space, Box)
        return jax.random.uniform(now, shape, "float32", *space.bounds)

    return statistics.fmean(play_out(VectorEnv(env, RANDOM_EPISODES), act, key).returns.tolist())
