"""The authors' PQN, from an interpreter that has it: `python purejaxql_pqn.py JOB_JSON`."""

import functools
import json
import time
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import yaml
from purejaxql import pqn_minatar
from worker import read_job, serve

VERSION = f"purejaxql, jax {jax.__version__}"


def conv_by_patches(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """Their unpadded convolution as a matrix product, whose gradient a CPU runs far faster."""
    side = len(kernel)
    height, width = (length - side + 1 for length in x.shape[1:3])
    shifted = [x[:, i : i + height, j : j + width] for i in range(side) for j in range(side)]
    return jnp.concatenate(shifted, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])


def make(job: dict[str, Any], evaluates: bool) -> Any:
    """Their own settings for MinAtar. If it `evaluates`, it does so at the start and the end."""
    settings = Path(pqn_minatar.__file__).parent / "config" / "alg" / "pqn_minatar.yaml"
    config = yaml.safe_load(settings.read_bytes()) | {
        "ENV_NAME": job["env"],
        "TOTAL_TIMESTEPS": job["total_steps"],
        "TOTAL_TIMESTEPS_DECAY": job["total_steps"],
        "TEST_DURING_TRAINING": evaluates,
        "TEST_INTERVAL": 1,
        "WANDB_MODE": "disabled",
    }
    return jax.jit(pqn_minatar.make_train(config))


def throughput(job: dict[str, Any]) -> None:
    key, started = jax.random.PRNGKey(1), time.perf_counter()
    train = make(job, evaluates=False).lower(key).compile()

    def one_round() -> dict[str, float]:
        jax.block_until_ready(train(key))
        return {}

    serve(one_round, compile_sec=time.perf_counter() - started, version=VERSION)


def learn(job: dict[str, Any]) -> None:
    metrics = make(job, evaluates=True)(jax.random.PRNGKey(job["seed"]))["metrics"]
    result = {
        "version": VERSION,
        "final_eval": float(metrics["test/returned_episode_returns"][-1]),
        "training_return": np.asarray(metrics["returned_episode_returns"]).tolist(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    job = read_job()
    if job.get("patches"):
        nn.Conv = functools.partial(nn.Conv, conv_general_dilated=conv_by_patches)  # type: ignore[misc, assignment]
    learn(job) if job.get("learn") else throughput(job)
