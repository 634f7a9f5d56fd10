"""MiniHack's four RL baselines with the reference's settings, beside Stable-Baselines3's."""

import functools
from typing import Any

import envs
from benchmarks.speed.hardware import hardware
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.timing import Contender, race, ratios
from jaxrl.config.methods import default_config
from jaxrl.config.presets import preset_for
from jaxrl.runners.pools import open_pool

PEER = "Stable-Baselines3"
# PPO has a sixteenth of its rollout, with the same minibatch size and epochs.
ROUNDS = {
    "ppo": {"num_steps": 128, "total_steps": 1024},
    "ppo-rnn": {"total_steps": 1024},
    "a2c": {"total_steps": 2000},
    "dqn": {"total_steps": 2400},
}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    """The peer's games are stepped by our worker processes too."""
    env, races = envs.make("minihack", preset="reference"), {}
    for algo, sizes in ROUNDS.items():
        config = default_config(algo)
        job = config.override(preset_for(config, env.preset) | sizes).values()
        job |= {"algo": algo, "env": "minihack", "env_options": {"preset": "reference"}}
        job |= {"num_devices": 1, "torch_device": "cuda" if hardware().platform == "gpu" else "cpu"}
        contenders = [Contender("jaxrl", OURS, job)] if options.wants(f"jaxrl {algo}") else []
        skipped: dict[str, Any] = {}
        if options.wants(f"{PEER} {algo}") and (
            command := options.peer("sb3_contrib", "sb3_minihack.py", skipped)
        ):
            pool = functools.partial(open_pool, env, job["num_envs"], 1)
            contenders.append(Contender(PEER, command, job, pool))
        results = race(contenders, options.rounds) | skipped
        races[algo] = {"contenders": results, "ratios": ratios(results, [("jaxrl", PEER)])}
    return {"races": races}
