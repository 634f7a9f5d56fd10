"""Stable-Baselines3 and sb3-contrib with the reference's encoder: `python sb3_minihack.py JOB`."""

from typing import Any

import gymnasium
import stable_baselines3 as sb3
import torch
from frames import RemotePool
from sb3_contrib import RecurrentPPO
from sb3_ppo import RemoteVecEnv
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from worker import read_job, serve

ACTIONS, FEATURES, JOINED = 12, 256, 4896


class GlyphEncoder(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.Space) -> None:
        super().__init__(space, FEATURES)

        def stack(first: nn.Module, second: nn.Module) -> nn.Module:
            return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten())

        self.near = stack(nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1))
        self.whole = stack(nn.Conv2d(1, 16, 5, stride=2), nn.Conv2d(16, 32, 3, stride=2))
        self.merge = nn.Sequential(nn.Linear(JOINED, FEATURES), nn.ReLU())

    def forward(self, obs: dict[str, torch.Tensor]) -> torch.Tensor:
        near, whole = (obs[part][:, None, ..., 0] for part in ("local", "global"))
        return self.merge(torch.cat([self.near(near), self.whole(whole)], dim=1))


def make(job: dict[str, Any], env: RemoteVecEnv) -> Any:
    """The reference's settings are these libraries' defaults, but for the replay's size."""
    shared = {
        "policy_kwargs": {"features_extractor_class": GlyphEncoder},
        "device": job["torch_device"],
    }
    if job["algo"] == "dqn":
        return sb3.DQN("MultiInputPolicy", env, buffer_size=job["replay_size"], **shared)
    if job["algo"] == "ppo-rnn":
        return RecurrentPPO("MultiInputLstmPolicy", env, **shared)
    method = {"ppo": sb3.PPO, "a2c": sb3.A2C}[job["algo"]]
    return method("MultiInputPolicy", env, n_steps=job["num_steps"], **shared)


def main(job: dict[str, Any]) -> None:
    pool = RemotePool(job["pool"])
    model = make(job, RemoteVecEnv(pool, job | {"actions": ACTIONS}))

    def one_round() -> dict[str, float]:
        model.learn(job["total_steps"], reset_num_timesteps=False)
        return {"overhead_sec": pool.take_overhead()}

    serve(one_round, version=f"stable-baselines3 {sb3.__version__}, torch {torch.__version__}")


if __name__ == "__main__":
    main(read_job())
