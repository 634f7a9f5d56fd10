"""Stable-Baselines3's PPO. Runs in PyTorch's environment: `python sb3_ppo.py JOB_JSON`."""

import json
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
from frames import RemotePool
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from worker import read_job, serve


class RemoteVecEnv(VecEnv):
    """The very environment that the other contenders play, stepped as one batch."""

    def __init__(self, pool: RemotePool, job: dict[str, Any], actions: Any = None) -> None:
        self.pool, observations = pool, _space_of(pool.reset())
        super().__init__(
            job["num_envs"], observations, actions or gymnasium.spaces.Discrete(job["actions"])
        )

    def reset(self) -> np.ndarray:
        return self.pool.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[Any, ...]:
        return *self.pool.step(self.actions), [{} for _ in range(self.num_envs)]

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = get_attr


def _space_of(batch: Any) -> gymnasium.Space:
    if isinstance(batch, dict):
        return gymnasium.spaces.Dict({name: _space_of(part) for name, part in batch.items()})
    limit = np.iinfo(batch.dtype).max if batch.dtype.kind == "i" else np.inf
    return gymnasium.spaces.Box(-limit, limit, batch.shape[1:], batch.dtype)


def make(job: dict[str, Any], env: VecEnv) -> Any:
    activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[job["activation"]]
    return sb3.PPO(
        "MlpPolicy",
        env,
        learning_rate=job["learning_rate"],
        n_steps=job["num_steps"],
        batch_size=job["num_envs"] * job["num_steps"] // job["num_minibatches"],
        n_epochs=job["epochs"],
        gamma=job["gamma"],
        gae_lambda=job["gae_lambda"],
        ent_coef=job["entropy_coef"],
        policy_kwargs={"net_arch": job["head_sizes"], "activation_fn": activation},
        device="cpu",  # As its documentation advises for networks this small.
    )


def throughput(job: dict[str, Any]) -> None:
    pool = RemotePool(job["pool"])
    model = make(job, RemoteVecEnv(pool, job))

    def one_round() -> dict[str, float]:
        model.learn(job["total_steps"], reset_num_timesteps=False)
        return {"overhead_sec": pool.take_overhead()}

    serve(one_round, version=f"stable-baselines3 {sb3.__version__}, torch {torch.__version__}")


def solve(job: dict[str, Any]) -> None:
    """On Gymnasium's own CartPole, as its users would."""
    sb3.common.utils.set_random_seed(job["seed"])
    env = make_vec_env(job["env"], job["num_envs"], seed=job["seed"])
    test_env = make_vec_env(job["env"], job["eval_episodes"], seed=job["seed"] + 1000)
    if job["obs_norm"]:
        env = VecNormalize(env, norm_reward=job["reward_norm"], gamma=job["gamma"])
        test_env = VecNormalize(test_env, training=False, norm_reward=False)
        test_env.obs_rms = env.obs_rms
    model = make(job, env).learn(job["total_steps"])
    print(json.dumps({"final_eval": evaluate_policy(model, test_env, job["eval_episodes"])[0]}))


if __name__ == "__main__":
    job = read_job()
    (solve if job.get("solve") else throughput)(job)
