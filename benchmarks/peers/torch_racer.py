"""The racer's PPO in PyTorch, written from the reference's description.

Float32, NCHW and whole minibatches, as there. It plays our environment, which is the faster one.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Independent, Normal
from torch_ugtc import impala, main


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = impala()
        self.scalars = nn.Sequential(nn.Linear(9, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())
        self.mean, self.value = nn.Linear(288, 2), nn.Linear(288, 1)
        self.log_std = nn.Parameter(torch.full((2,), -1.0))
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.orthogonal_(
                    layer.weight, {self.mean: 0.01, self.value: 1}.get(layer, 2**0.5)
                )
                nn.init.zeros_(layer.bias)
        self.mean.bias.data[0] = 0.3

    def forward(self, image: Tensor, scalars: Tensor) -> tuple[Independent, Tensor]:
        features = torch.cat([self.image(image), self.scalars(scalars)], -1)
        normal = Normal(self.mean(features), self.log_std.exp(), validate_args=False)
        return Independent(normal, 1), self.value(features)[:, 0]


class Trainer:
    def __init__(self, job: dict[str, Any], pool: Any) -> None:
        self.job, self.pool, self.device = job, pool, torch.device(job["torch_device"])
        self.network = Network().to(self.device)
        self.optimiser = torch.optim.Adam(self.network.parameters(), job["learning_rate"], eps=1e-5)
        self.obs = self.stored(pool.reset())

    def stored(self, obs: dict[str, Any]) -> tuple[Tensor, Tensor]:
        image, scalars = (torch.from_numpy(obs[k]).to(self.device) for k in ("image", "scalars"))
        return image.permute(0, 3, 1, 2).contiguous().float() / 255, scalars

    @torch.no_grad()
    def collect(self) -> list[Tensor]:
        rows = []
        for _ in range(self.job["num_steps"]):
            policy, value = self.network(*self.obs)
            action = policy.sample()
            obs, reward, done = self.pool.step(action.cpu().numpy())
            outcome = (torch.from_numpy(x).float().to(self.device) for x in (reward, done))
            rows.append((*self.obs, action, policy.log_prob(action), value, *outcome))
            self.obs = self.stored(obs)
        *kept, value, reward, done = map(torch.stack, zip(*rows, strict=True))
        following, trace = self.network(*self.obs)[1], torch.zeros_like(value[0])
        advantage, discount = torch.zeros_like(value), self.job["gamma"] * (1 - done)
        for t in reversed(range(len(value))):
            trace = reward[t] + discount[t] * (following + 0.95 * trace) - value[t]
            advantage[t], following = trace, value[t]
        return [x.flatten(0, 1) for x in (*kept, advantage, advantage + value)]

    def train_once(self) -> dict[str, float]:
        data = self.collect()
        for _ in range(self.job["epochs"]):
            order = torch.randperm(len(data[0]), device=self.device)
            for minibatch in order.chunk(self.job["num_minibatches"]):
                image, scalars, action, old, advantage, target = (x[minibatch] for x in data)
                policy, value = self.network(image, scalars)
                ratio = (policy.log_prob(action) - old).exp()
                advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
                surrogate = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
                loss = (
                    0.5 * (value - target).square() - surrogate - 0.01 * policy.entropy()
                ).mean()
                self.optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self.network.parameters(), 0.5)
                self.optimiser.step()
        loss.item()  # Waits for the device.
        return {"overhead_sec": self.pool.take_overhead()}


if __name__ == "__main__":
    main(Trainer)
