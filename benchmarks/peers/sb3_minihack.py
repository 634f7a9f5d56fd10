"""Stable-Baselines3 and sb3-contrib with the reference's encoder: `python sb3_minihack.py JOB`."""

from typing import Any

import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
from frames import RemotePool
from sb3_contrib import RecurrentPPO
from sb3_ppo import RemoteVecEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from worker import read_job, serve

ACTIONS, FEATURES, JOINED = 12, 256, 4896
LOGGED = {"entropy_loss": ("entropy", -1), "value_loss": ("value_loss", 0.5), "loss": ("loss", 1)}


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


class Log(BaseCallback):
    """A row for each rollout and the update that follows it, with jaxrl's names and scales."""

    def _on_training_start(self) -> None:
        self.rows: list[dict[str, float]] = []
        self._ended: list[float] = []
        self._running = np.zeros(self.training_env.num_envs)

    def _on_step(self) -> bool:
        self._running += self.locals["rewards"]
        self._ended += list(self._running[self.locals["dones"]])
        self._running[self.locals["dones"]] = 0
        return True

    def _on_rollout_start(self) -> None:
        row = {"timesteps": self.num_timesteps, "episodes": len(self._ended)}
        row |= {"episode_return": float(np.mean(self._ended))} if self._ended else {}
        for name, (ours, scale) in LOGGED.items():
            if (value := self.logger.name_to_value.get(f"train/{name}")) is not None:
                row[ours] = scale * float(value)
        self.rows.append(row)
        self._ended = []

    _on_training_end = _on_rollout_start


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
    sb3.common.utils.set_random_seed(job["seed"])
    model = make(job, env := RemoteVecEnv(pool, job | {"actions": ACTIONS}))
    env.action_space.seed(job["seed"])

    def logged_run() -> dict[str, Any]:
        model.learn(job["total_steps"], log := Log(), log_interval=None)
        return {"rows": log.rows}

    def one_round() -> dict[str, float]:
        model.learn(job["total_steps"], reset_num_timesteps=False)
        return {"overhead_sec": pool.take_overhead()}

    version = f"stable-baselines3 {sb3.__version__}, torch {torch.__version__}"
    serve(logged_run if job.get("logs") else one_round, version=version)


if __name__ == "__main__":
    main(read_job())
