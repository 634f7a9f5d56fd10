"""The racer: its environment alone, and whole training beside PyTorch."""

import functools
import os
import sys
from typing import Any

import jax

import envs
from benchmarks.hardware import hardware
from benchmarks.options import OURS, BenchmarkOptions
from benchmarks.peers.worker import read_job, serve
from benchmarks.race import Contender, race, ratios
from jaxrl.program import Program
from jaxrl.rollout.batch import Batch
from jaxrl.rollout.pools import open_pool

# Steps per CPU second of one environment of curriculum-car-racer (7289f98), on one EPYC core.
RECORDED = {"reference": 1500, "heading-up": 1500, "off": 3200}
CARS, STEPS = 64, 512
TORCH = "PyTorch as the reference"
# On a CPU, an eighth of the rollout: the same work for each step, in minibatches of the same 1,024.
SHORTENED = {"num_steps": 64, "num_minibatches": 1}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    return {"races": {"environment, one core": _alone(options), "training": _training(options)}}


def _alone(options: BenchmarkOptions) -> dict[str, Any]:
    command, cpu = [sys.executable, "-m", "benchmarks.racer"], {"JAX_PLATFORMS": "cpu"}
    cameras = {f"jaxrl, camera {camera}": camera for camera in RECORDED}
    contenders = [
        Contender(name, command, {"camera": camera, "total_steps": CARS * STEPS}, environment=cpu)
        for name, camera in cameras.items()
        if options.wants(name)
    ]
    results = race(contenders, options.rounds)
    over_recorded = {
        f"{name} / the reference as recorded": {
            key: rate / RECORDED[cameras[name]] for key, rate in row["steps_per_sec"].items()
        }
        for name, row in results.items()
        if "rounds" in row
    }
    return {"contenders": results, "ratios": over_recorded}


def _training(options: BenchmarkOptions) -> dict[str, Any]:
    """Without the KL stop or the curriculum's trials, so that both sides do the same work."""
    env, platform = envs.make("racer", preset="reference"), hardware().platform
    job: dict[str, Any] = {
        **env.preset,
        **(SHORTENED if platform == "cpu" else {}),
        "target_kl": None,
    }
    job |= {"algo": "ppo", "env": "racer", "num_devices": 1}
    job |= {"env_options": {"preset": "reference", "curriculum": False}}
    job["total_steps"] = job["num_envs"] * job["num_steps"]
    contenders = [Contender("jaxrl", OURS, job)] if options.wants("jaxrl") else []
    skipped: dict[str, Any] = {}
    if options.wants(TORCH) and (command := options.peer("torch", "torch_racer.py", skipped)):
        job = job | {"torch_device": "cuda" if platform == "gpu" else "cpu"}
        pool = functools.partial(open_pool, env, job["num_envs"], 1)
        contenders.append(Contender(TORCH, command, job, pool))
    results = race(contenders, options.rounds) | skipped
    return {"settings": job, "contenders": results, "ratios": ratios(results, [("jaxrl", TORCH)])}


def main() -> None:
    """Random driving on all ten tracks, resets included, with every observation kept."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    env: Any = envs.make("racer", camera=read_job()["camera"])
    batch = Batch(env, CARS)

    def rollout(cars: Any, key: jax.Array) -> Any:
        def step(cars: Any, key: jax.Array) -> Any:
            action = jax.random.uniform(key, (CARS, 2), minval=jax.numpy.array([0, -1]))
            cars, outcome = batch.step_with_key(key, cars, action)
            return cars, (outcome.obs, outcome.reward)

        key, now = jax.random.split(key)
        return key, *jax.lax.scan(step, cars, jax.random.split(now, 16))

    key = jax.random.key(0)
    cars = jax.jit(batch.reset)(key)
    program = Program(rollout, cars, key)

    def one_round() -> dict[str, float]:
        nonlocal cars, key
        for _ in range(STEPS // 16):
            key, cars, _ = jax.block_until_ready(program(cars, key))
        return {}

    serve(one_round, version=f"jax {jax.__version__}")


if __name__ == "__main__":
    main()
