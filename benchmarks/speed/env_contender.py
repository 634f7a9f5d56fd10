"""A contender that only steps a JAX environment: random actions on one core, resets included."""

import os
import sys
from typing import Any

import jax
import jax.numpy as jnp

import envs
from benchmarks.peers.worker import read_job, serve
from benchmarks.speed.options import BenchmarkOptions
from benchmarks.speed.timing import Contender, race
from jaxrl.backend.program import Program
from jaxrl.core.spaces import Discrete
from jaxrl.runners.compiled.vector_env import VectorEnv

STEPS, STEPS_A_CALL = 512, 8


def against_recorded(
    options: BenchmarkOptions, jobs: dict[str, dict[str, Any]], recorded: dict[str, float]
) -> dict[str, Any]:
    """A race of `jobs`, each with `env`, `env_options` and `num_envs`, beside recorded rates."""
    command, cpu = (
        [sys.executable, "-m", "benchmarks.speed.env_contender"],
        {"JAX_PLATFORMS": "cpu"},
    )
    contenders = [
        Contender(name, command, job | {"total_steps": job["num_envs"] * STEPS}, environment=cpu)
        for name, job in jobs.items()
        if options.wants(name)
    ]
    results = race(contenders, options.rounds)
    return {"contenders": results, "ratios": over_recorded(results, recorded)}


def over_recorded(results: dict[str, Any], recorded: dict[str, float]) -> dict[str, Any]:
    return {
        f"{name} / the reference as recorded": {
            key: rate / recorded[name] for key, rate in row["steps_per_sec"].items()
        }
        for name, row in results.items()
        if "rounds" in row
    }


def main() -> None:
    """Every observation is kept, as a rollout would keep it."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    job = read_job()
    env: Any = envs.make(job["env"], **job["env_options"])
    batch, space = VectorEnv(env, job["num_envs"]), env.spec.action

    def random_actions(key: jax.Array, mask: Any) -> jax.Array:
        if isinstance(space, Discrete):
            return jax.random.categorical(key, jnp.where(mask, 0, -jnp.inf))
        lowest = jnp.array(job["lowest_action"])
        return jax.random.uniform(key, (batch.num_envs, *space.shape), minval=lowest)

    def rollout(state: Any, key: jax.Array) -> Any:
        def step(state: Any, keys: jax.Array) -> Any:
            actions = random_actions(keys[0], state.action_mask)
            state, outcome = batch.step_with_key(keys[1], state, actions)
            return state, (outcome.obs, outcome.reward)

        key, now = jax.random.split(key)
        return key, *jax.lax.scan(step, state, jax.random.split(now, (STEPS_A_CALL, 2)))

    key = jax.random.key(0)
    state = jax.jit(batch.reset)(key)
    program = Program(rollout, state, key, donate=0)

    def one_round() -> dict[str, float]:
        nonlocal state, key
        for _ in range(STEPS // STEPS_A_CALL):
            key, state, _ = jax.block_until_ready(program(state, key))
        return {}

    serve(one_round, version=f"jax {jax.__version__}")


if __name__ == "__main__":
    main()
