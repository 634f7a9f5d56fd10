"""Slither's DQN in PyTorch, written from the reference's description.

Float32 and NCHW, as there. It plays our arena, and its replay is vectorised and keeps each
observation once, both of which favour it.
"""

import collections
import copy
import itertools
import math
from typing import Any

import numpy as np
import torch
from frames import RemotePool
from torch import Tensor, nn
from worker import read_job, serve

ACTIONS, GAMMA, N_STEP, LIMIT = 14, 0.85, 3, 500


def dense(*sizes: int) -> list[nn.Module]:
    pairs = itertools.pairwise(sizes)
    return [layer for pair in pairs for layer in (nn.Linear(*pair), nn.LeakyReLU())]


class Hybrid(nn.Module):
    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs, side = 12, job["matrix_size"]
        shapes = (job[f"conv_{name}"] for name in ("channels", "sizes", "strides"))
        for outputs, size, stride in zip(*shapes, strict=True):
            layers += [nn.Conv2d(inputs, outputs, size, stride), nn.LeakyReLU()]
            inputs, side = outputs, (side - size) // stride + 1
        (merged,), (hidden,) = job["merge_sizes"], job["head_sizes"]
        self.matrix = nn.Sequential(*layers, nn.Flatten())
        self.sectors = nn.Sequential(*dense(99, *job["encoder_sizes"]))
        self.merge = nn.Sequential(*dense(inputs * side**2 + job["encoder_sizes"][-1], merged))
        self.value, self.advantage = (
            nn.Sequential(*dense(merged, hidden), nn.Linear(hidden, n)) for n in (1, ACTIONS)
        )

    def forward(self, matrix: Tensor, sectors: Tensor) -> Tensor:
        features = self.merge(torch.cat([self.matrix(matrix), self.sectors(sectors)], 1))
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(1, keepdim=True)


class Trainer:
    def __init__(self, job: dict[str, Any], pool: Any) -> None:
        self.job, self.pool, self.device = job, pool, torch.device(job["torch_device"])
        self.online = Hybrid(job).to(self.device)
        self.target = copy.deepcopy(self.online)
        self.optimiser = torch.optim.AdamW(
            self.online.parameters(), job["learning_rate"], weight_decay=1e-5
        )
        self.random, self.ticks, self.written = np.random.default_rng(1), 0, 0
        self.records: list[Any] = [None] * job["replay_size"]
        self.priority = np.zeros(job["replay_size"])
        self.pending: list[Any] = [collections.deque() for _ in range(job["num_envs"])]
        self.obs = self.stored(pool.reset())

    def stored(self, obs: dict[str, Any]) -> list[tuple[Tensor, Tensor]]:
        matrix = torch.from_numpy(obs["matrix"]).permute(0, 3, 1, 2).contiguous()
        return list(zip(matrix, torch.from_numpy(obs["sectors"]), strict=True))

    def batched(self, observations: Any) -> tuple[Tensor, Tensor]:
        matrix, sectors = (
            torch.stack(part).to(self.device) for part in zip(*observations, strict=True)
        )
        return matrix.float().div_(255), sectors

    @torch.no_grad()
    def play(self) -> None:
        actions = self.online(*self.batched(self.obs)).argmax(1).cpu().numpy()
        epsilon = 0.08 + 0.92 * math.exp(-self.ticks / self.job["epsilon_ticks"])
        explores = self.random.random(len(actions)) < epsilon
        actions = np.where(explores, self.random.integers(ACTIONS, size=len(actions)), actions)
        obs, rewards, done = self.pool.step(actions)
        following, largest = self.stored(obs), self.priority.max() or 1
        for env, queue in enumerate(self.pending):
            queue.append((self.obs[env], actions[env], rewards[env]))
            while len(queue) == N_STEP or (queue and done[env]):
                total = sum(GAMMA**j * reward for j, (*_, reward) in enumerate(queue))
                slot, self.written = self.written % len(self.records), self.written + 1
                self.records[slot] = (*queue.popleft()[:2], total, following[env], done[env])
                self.priority[slot] = largest
        self.obs = following

    def learn(self) -> None:
        size, sums = self.job["batch_size"], self.priority.cumsum()
        slots = sums.searchsorted((np.arange(size) + self.random.random(size)) / size * sums[-1])
        weight = self.priority[slots] ** -0.4
        obs, action, total, following, done = zip(
            *(self.records[slot] for slot in slots), strict=True
        )
        columns = action, total, done, weight / weight.max()
        chosen, rewards, ended, weights = (
            torch.from_numpy(np.array(x, np.float32)).to(self.device) for x in columns
        )
        with torch.no_grad():
            inputs = self.batched(following)
            best = self.target(*inputs).gather(1, self.online(*inputs).argmax(1, keepdim=True))[
                :, 0
            ]
            later = (1 - ended) * GAMMA**N_STEP * best.clamp(-LIMIT, LIMIT)
            wanted = (rewards.clamp(-LIMIT, LIMIT) + later).clamp(-LIMIT, LIMIT)
        q = self.online(*self.batched(obs)).gather(1, chosen.long()[:, None])[:, 0]
        self.optimiser.zero_grad()
        (weights * nn.functional.huber_loss(q, wanted, reduction="none")).mean().backward()
        nn.utils.clip_grad_norm_(self.online.parameters(), 0.5)
        self.optimiser.step()
        self.priority[slots] = ((q.detach() - wanted).abs().cpu().numpy() + 1e-5) ** 0.6

    def train_once(self) -> dict[str, float]:
        for _ in range(self.job["total_steps"] // self.job["num_envs"]):
            self.play()
            self.ticks += 1
            if self.written >= self.job["batch_size"]:
                self.learn()
            if self.ticks % self.job["target_interval"] == 0:
                self.target.load_state_dict(self.online.state_dict())
        return {"overhead_sec": self.pool.take_overhead()}


if __name__ == "__main__":
    torch.manual_seed(1)
    job = read_job()
    serve(Trainer(job, RemotePool(job["pool"])).train_once, version=f"torch {torch.__version__}")
