"""PPO on small networks, beside Rejax and Stable-Baselines3."""

import functools
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import envs
from benchmarks.failures import last_line
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.timing import (
    Contender,
    ContenderFailed,
    cold_environment,
    race,
    ratios,
    spread,
)
from jaxrl.config.yaml_file import format_settings
from jaxrl.runners.pools import open_pool
from jaxrl.support.progress import say

SHARED = {
    "num_steps": 128,
    "epochs": 4,
    "learning_rate": 1e-3,
    "anneal_lr": False,
    "obs_norm": False,
    "reward_norm": False,
    "max_grad_norm": 0.5,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "entropy_coef": 0.01,
    "head_sizes": [64, 64],
    "eval_episodes": 20,
    "seed": 1,
    "num_devices": 1,
}
TASKS: dict[str, dict[str, Any]] = {
    "CartPole-v1": {"num_envs": 16, "num_minibatches": 4, "activation": "tanh"},
    "Breakout-MinAtar": {"num_envs": 64, "num_minibatches": 8, "activation": "relu"},
}
ROUND_STEPS = 40_960
SOLVED = 475
BUDGETS = (24_576, 51_200, 102_400, 204_800, 409_600, 819_200)
PEERS = {
    "Rejax": ("rejax", "rejax_ppo.py"),
    "Stable-Baselines3": ("stable_baselines3", "sb3_ppo.py"),
}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    skipped: dict[str, Any] = {}
    commands = {"jaxrl": OURS} if options.wants("jaxrl") else {}
    for name, (package, script) in PEERS.items():
        if options.wants(name) and (command := options.peer(package, script, skipped)):
            commands[name] = command

    races = {}
    for env_name, task in TASKS.items():
        env: Any = envs.make(env_name)
        job = {**env.preset, **SHARED, **task, "env": env_name, "total_steps": ROUND_STEPS}
        job |= {"algo": "ppo", "actions": env.spec.action.n}
        pools = {"Stable-Baselines3": functools.partial(open_pool, env, task["num_envs"], 1)}
        contenders = [
            Contender(name, command, job, pools.get(name)) for name, command in commands.items()
        ]
        results = race(contenders, options.short_rounds) | skipped
        pairs = [("jaxrl", name) for name in PEERS]
        races[env_name] = {"settings": job, "contenders": results, "ratios": ratios(results, pairs)}
    return {"races": races, "time_to_solve": _time_to_solve(commands, options.rounds)}


def _time_to_solve(commands: dict[str, list[str]], rounds: int) -> dict[str, Any]:
    """Seconds from the shell to a solved CartPole.

    Each gets the least budget that solves it, with its library's normalisers if that takes less.
    """
    results: dict[str, Any] = {}
    for name, command in commands.items():
        try:
            results[name] = _least_budget(command)
        except ContenderFailed as error:
            results[name] = {"skipped": str(error)}
    solvers = {name: result for name, result in results.items() if "choice" in result}
    for index in range(rounds):
        for name, result in solvers.items():
            say(f"Solving CartPole, round {index + 1} of {rounds}: {name}")
            with tempfile.TemporaryDirectory() as cache:
                for start in ("cold", "warm"):
                    result[start].append(_solve(commands[name], result["choice"], cache)[0])
    for result in solvers.values():
        result |= {f"{start}_sec": spread(result.pop(start)) for start in ("cold", "warm")}
    return results


def _least_budget(command: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        for budget, normalise in itertools.product(BUDGETS, (False, True)):
            choice = {"total_steps": budget, "obs_norm": normalise, "reward_norm": normalise}
            if (score := _solve(command, choice, cache)[1]) >= SOLVED:
                return {"choice": choice, "final_eval": score, "cold": [], "warm": []}
    return {"skipped": f"no budget up to {BUDGETS[-1]:,} steps reached {SOLVED}"}


def _solve(command: list[str], choice: dict[str, Any], cache: str) -> tuple[float, float]:
    """Seconds and final greedy return. Ours is the real command, plot and checkpoint included."""
    job = {**SHARED, **TASKS["CartPole-v1"], "env": "CartPole-v1", **choice}
    with tempfile.TemporaryDirectory() as scratch:
        config, run = Path(scratch, "config.yaml"), Path(scratch, "run")
        config.write_text(format_settings(job | {"eval_interval": 0}))
        words = [*command, json.dumps(job | {"solve": True})]
        if command == OURS:
            words = [sys.executable, "-m", "train.ppo", f"--config={config}", f"--run-dir={run}"]
        started = time.perf_counter()
        done = subprocess.run(words, env=cold_environment(cache), capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            raise ContenderFailed(last_line(done.stderr, done.returncode))
        report = (
            (run / "summary.json").read_text() if command == OURS else done.stdout.splitlines()[-1]
        )
        return seconds, json.loads(report)["final_eval"]
