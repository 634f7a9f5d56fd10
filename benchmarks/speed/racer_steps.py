"""The racer: its environment alone, and whole training beside PyTorch."""

import functools
from typing import Any

import envs
from benchmarks.speed.env_contender import against_recorded
from benchmarks.speed.hardware import hardware
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.timing import Contender, race, ratios
from jaxrl.runners.pools import open_pool

# Steps per CPU second of one environment of curriculum-car-racer (7289f98), on one EPYC core.
RECORDED = {"reference": 1500, "heading-up": 1500, "off": 3200}
TORCH = "PyTorch as the reference"
# On a CPU, an eighth of the rollout: the same work for each step, in minibatches of the same 1,024.
SHORTENED = {"num_steps": 64, "num_minibatches": 1}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    return {"races": {"environment, one core": _alone(options), "training": _training(options)}}


def _alone(options: BenchmarkOptions) -> dict[str, Any]:
    # The throttle is never negative, so that cars get somewhere, and crash.
    job = {"env": "racer", "num_envs": 64, "lowest_action": [0, -1]}
    jobs = {
        f"jaxrl, camera {camera}": job | {"env_options": {"preset": "curriculum", "camera": camera}}
        for camera in RECORDED
    }
    return against_recorded(options, jobs, dict(zip(jobs, RECORDED.values(), strict=True)))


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
