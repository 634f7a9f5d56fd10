"""PPO on other libraries' JAX environments, beside Rejax."""

from typing import Any

import envs
from benchmarks.speed.gymnax_ppo import SHARED
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.timing import Contender, race, ratios

TASKS = "navix/Navix-DoorKey-8x8-v0", "jumanji/Snake-v1"
# Rejax reads every observation as one vector of floats, which is our network with no preset.
JOB = SHARED | {"algo": "ppo", "num_envs": 64, "num_minibatches": 8, "activation": "relu"}
ROUND_STEPS = 32_768


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    skipped: dict[str, Any] = {}
    commands = {"jaxrl": OURS} if options.wants("jaxrl") else {}
    if options.wants("Rejax") and (command := options.peer("rejax", "rejax_ppo.py", skipped)):
        commands["Rejax"] = command
    races = {}
    for name in TASKS:
        envs.make(name)  # A missing extra is named before anything runs.
        job = JOB | {"env": name, "total_steps": ROUND_STEPS}
        contenders = [Contender(*each, job) for each in commands.items()]
        results = race(contenders, options.short_rounds) | skipped
        against = ratios(results, [("jaxrl", "Rejax")])
        races[name] = {"settings": job, "contenders": results, "ratios": against}
    return {"races": races}
