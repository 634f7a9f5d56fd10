"""Pyre: its environment alone, and whole training, beside the reference's recorded rates."""

from typing import Any

import envs
from benchmarks.speed.env_contender import against_recorded, over_recorded
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.timing import Contender, race
from jaxrl.config.methods import default_config
from jaxrl.config.presets import preset_for

# Steps per CPU second of openenv-pyre (201b36d) on one EPYC core. Its environment's are of the
# step alone, without the encoding of an observation.
RECORDED = {"easy": 1470, "medium": 1820, "hard": 2050}
RECORDED_TRAINING = 244
# The reference's network, epochs and minibatch, on rollouts that need no padding.
BATCHED = {"whole_episodes": False, "num_envs": 128, "num_steps": 8, "log_episodes": False}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    return {"races": {"environment, one core": _alone(options), "training": _training(options)}}


def _alone(options: BenchmarkOptions) -> dict[str, Any]:
    chosen = {f"jaxrl, {name}": {"difficulty": name} for name in RECORDED}
    chosen["jaxrl, medium, the reference's encoding"] = {
        "difficulty": "medium",
        "preset": "reference",
    }
    jobs = {name: {"env": "pyre", "env_options": o, "num_envs": 256} for name, o in chosen.items()}
    return against_recorded(
        options, jobs, {n: RECORDED[o["difficulty"]] for n, o in chosen.items()}
    )


def _training(options: BenchmarkOptions) -> dict[str, Any]:
    jobs = {
        "jaxrl A2C, the reference's network": _job("a2c", "reference", BATCHED, updates=4),
        "jaxrl PPO, the default preset": _job("ppo", "default", {}, updates=8),
    }
    contenders = [Contender(name, OURS, job) for name, job in jobs.items() if options.wants(name)]
    results = race(contenders, options.rounds)
    ratios = over_recorded(results, dict.fromkeys(jobs, RECORDED_TRAINING))
    return {"settings": jobs, "contenders": results, "ratios": ratios}


def _job(algo: str, preset: str, changes: dict[str, Any], updates: int) -> dict[str, Any]:
    job = preset_for(default_config(algo), envs.make("pyre", preset=preset).preset) | changes
    job |= {"algo": algo, "env": "pyre", "env_options": {"preset": preset}, "num_devices": 1}
    return job | {"total_steps": updates * job["num_envs"] * job["num_steps"]}
