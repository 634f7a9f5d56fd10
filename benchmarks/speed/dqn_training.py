"""DQN: Slither beside PyTorch, and CartPole beside Rejax."""

import functools
from typing import Any

import envs
from benchmarks.speed.hardware import hardware
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.timing import Contender, race, ratios
from jaxrl.config.methods import default_config
from jaxrl.config.presets import preset_for
from jaxrl.runners.pools import open_pool

TORCH = "PyTorch as the reference"
# Eight games, as the reference has in practice. A round of 16 ticks fills the first batch.
SLITHER = {
    "num_envs": 8,
    "num_steps": 16,
    "total_steps": 128,
    "batch_size": 64,
    "replay_size": 20_000,
}
CARTPOLE = {
    "total_steps": 20_000,
    "num_envs": 10,
    "batch_size": 128,
    "replay_size": 50_000,
    "learning_starts": 1000,
    "double": True,
    "dueling": False,
    "n_step": 1,
    "obs_norm": False,
    "learning_rate": 1e-3,
    "anneal_lr": False,
    "max_grad_norm": 10.0,
    "target_interval": 100,
    "head_sizes": [64, 64],
    "activation": "relu",
}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    env = envs.make("slither", preset="reference")
    slither = preset_for(default_config("dqn"), env.preset) | SLITHER
    slither |= {"env": "slither", "env_options": {"preset": "reference"}}
    slither["torch_device"] = "cuda" if hardware().platform == "gpu" else "cpu"
    pool = functools.partial(open_pool, env, SLITHER["num_envs"], 1)
    cartpole = CARTPOLE | {"env": "CartPole-v1"}
    races = {
        "Slither": _race(options, slither, options.rounds, TORCH, "torch", pool),
        "CartPole-v1": _race(options, cartpole, options.short_rounds, "Rejax", "rejax"),
    }
    return {"races": races}


def _race(
    options: BenchmarkOptions,
    job: dict[str, Any],
    rounds: int,
    peer: str,
    package: str,
    pool: Any = None,
) -> dict[str, Any]:
    job, skipped = job | {"algo": "dqn", "num_devices": 1}, dict[str, Any]()
    contenders = [Contender("jaxrl", OURS, job)] if options.wants("jaxrl") else []
    if options.wants(peer) and (command := options.peer(package, f"{package}_dqn.py", skipped)):
        contenders.append(Contender(peer, command, job, pool))
    results = race(contenders, rounds) | skipped
    return {"settings": job, "contenders": results, "ratios": ratios(results, [("jaxrl", peer)])}
