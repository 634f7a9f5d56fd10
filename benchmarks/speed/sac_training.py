"""SAC on HalfCheetah and on Pendulum, beside SBX and Stable-Baselines3."""

import functools
from typing import Any

import envs
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.timing import Contender, race, ratios
from jaxrl.runners.pools import open_pool

PEERS = {"SBX": "sbx", "Stable-Baselines3": "stable_baselines3"}
TASKS = ("HalfCheetah-v4", "Pendulum-v1")
# One gradient step of the actor, the critics and the temperature for each step played.
JOB = {
    "algo": "sac",
    "num_devices": 1,
    "total_steps": 250,
    "num_envs": 1,
    "num_steps": 250,
    "batch_size": 256,
    "replay_size": 1_000_000,
    "learning_starts": 100,
    "head_sizes": [256, 256],
}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    return {"races": {task: _race(options, task) for task in TASKS}}


def _race(options: BenchmarkOptions, task: str) -> dict[str, Any]:
    env, skipped = envs.make(task), dict[str, Any]()
    action: Any = env.spec.action
    job = JOB | {"env": task, "bounds": [bound.tolist() for bound in action.bounds]}
    contenders = [Contender("jaxrl", OURS, job)] if options.wants("jaxrl") else []
    for name, package in PEERS.items():
        if options.wants(name) and (command := options.peer(package, "sb3_sac.py", skipped)):
            pool = functools.partial(open_pool, env, 1, 1)
            contenders.append(Contender(name, command, job | {"package": package}, pool))
    results = race(contenders, options.rounds) | skipped
    pairs = [("jaxrl", name) for name in PEERS]
    return {"settings": job, "contenders": results, "ratios": ratios(results, pairs)}
