"""Brax's own PPO, with the settings that its training notebook has for most tasks."""

import importlib.metadata
import json
import time

import jax
from brax import envs
from brax.training.agents.ppo.train import train
from worker import read_job

NOTEBOOK = {
    "num_envs": 2048,
    "unroll_length": 5,
    "batch_size": 1024,
    "num_minibatches": 32,
    "num_updates_per_batch": 4,
    "learning_rate": 3e-4,
    "discounting": 0.97,
    "entropy_cost": 1e-2,
    "reward_scaling": 10,
    "normalize_observations": True,
    "episode_length": 1000,
}

if __name__ == "__main__":
    job, reached, started = read_job(), [], time.perf_counter()
    *_, metrics = train(
        envs.get_environment(job["env"], **job["env_options"]),
        num_timesteps=job["total_steps"],
        seed=job["seed"],
        deterministic_eval=True,
        progress_fn=lambda steps, _: reached.append(steps),
        **NOTEBOOK,
    )
    result = {
        "final_eval": float(metrics["eval/episode_reward"]),
        "steps": int(reached[-1]),
        "elapsed_sec": time.perf_counter() - started,
        "version": f"brax {importlib.metadata.version('brax')}, jax {jax.__version__}",
    }
    print(json.dumps(result))
