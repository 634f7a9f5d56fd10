"""UGTC-PPO in PyTorch, written from the reference's description: `python torch_ugtc.py JOB_JSON`.

With `tuned` off it computes as the reference does: float32, NCHW, float frames in the rollout,
whole minibatches. The frames come from the parent's own pool through `frames.py`, so both sides of
the comparison play the same games at the same cost.
"""

import collections
import statistics
from typing import Any

import numpy as np
import torch
from frames import RemotePool
from torch import Tensor, nn
from torch.distributions import Categorical
from worker import read_job, serve


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, z: Tensor) -> Tensor:
        return z + self.second(self.first(z.relu()).relu_())


def impala() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
        layers += [Residual(outputs), Residual(outputs)]
    return nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(2048, 256), nn.ReLU())


def head(outputs: int, gains: tuple[float | None, float]) -> nn.Module:
    layers = nn.Linear(256, 64), nn.Linear(64, outputs)
    for layer, gain in zip(layers, gains, strict=True):
        if gain is not None:
            nn.init.orthogonal_(layer.weight, gain)
        if gains[0] is not None:
            nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1])


class Network(nn.Module):
    def __init__(self, bfloat16: bool) -> None:
        super().__init__()
        self.encoder = impala()
        self.policy = head(15, (None, 0.01))
        self.values = nn.ModuleList(head(1, (2**0.5, 1.0)) for _ in range(4))
        self.bfloat16 = bfloat16

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=self.bfloat16):
            if frames.dtype == torch.uint8:  # The permuted view is already channels-last.
                frames = frames.permute(0, 3, 1, 2).float() / 255
            features = self.encoder(frames).float()
        return self.policy(features), torch.cat([value(features) for value in self.values], -1)


class Trainer:
    def __init__(self, job: dict[str, Any], pool: Any) -> None:
        self.job, self.pool, self.uncertainty = job, pool, 1.0
        self.device = torch.device(job["torch_device"])
        self.network: Any = Network(job["bfloat16"]).to(self.device)
        if job["tuned"]:
            torch.backends.cudnn.benchmark = True
            self.network.to(memory_format=torch.channels_last)
        self.optimiser = torch.optim.Adam(
            self.network.parameters(), job["learning_rate"], eps=1e-5, fused=job["tuned"] or None
        )
        if job["compile"]:
            self.network = torch.compile(self.network, dynamic=False)
        self.obs = self.stored(pool.reset())
        self.updates, self.returns = 0, np.zeros(job["num_envs"])
        self.seen: dict[str, list[Any]] = collections.defaultdict(list)

    def stored(self, frames: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(frames).to(self.device)
        return (
            tensor if self.job["tuned"] else tensor.permute(0, 3, 1, 2).contiguous().float() / 255
        )

    @torch.no_grad()
    def collect(self) -> list[Tensor]:
        frames, rows = self.obs.new_empty((self.job["num_steps"], *self.obs.shape)), []
        for t in range(len(frames)):
            frames[t] = self.obs
            logits, values = self.network(self.obs)
            policy = Categorical(logits=logits, validate_args=False)
            action = policy.sample()
            obs, reward, done = self.pool.step(action.cpu().numpy())
            self.returns += reward
            self.seen["episode_return"].extend(self.returns[done])
            self.returns[done] = 0
            outcome = (torch.from_numpy(x).float().to(self.device) for x in (reward, done))
            rows.append((action, policy.log_prob(action), values, *outcome))
            self.obs = self.stored(obs)
        action, log_prob, values, reward, done = map(torch.stack, zip(*rows, strict=True))
        values = torch.cat([values, self.network(self.obs)[1][None]])
        estimate = self.estimate(values, reward, done)
        return [x.flatten(0, 1) for x in (frames, action, log_prob, *estimate)]

    def estimate(self, values: Tensor, reward: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:
        pair = torch.stack([values[..., 0], values[..., 1:].mean(-1)], -1)
        lambdas, discount = pair.new_tensor([0.8, 0.99]), self.job["gamma"] * (1 - done[..., None])
        traces = torch.zeros_like(pair)
        for t in reversed(range(len(reward))):
            error = reward[t, :, None] + discount[t] * pair[t + 1] - pair[t]
            traces[t] = error + discount[t] * lambdas * traces[t + 1]
        sigma = values[:-1, :, 1:].std(-1)
        self.uncertainty = 0.99 * self.uncertainty + 0.01 * sigma.mean().item()
        gate = torch.sigmoid(-5 * (sigma / (self.uncertainty + 1e-8) - 1))
        self.seen["mean_gate"], self.seen["sigma"] = [gate.mean()], [sigma.mean()]
        blend = gate * traces[:-1, :, 1] + (1 - gate) * traces[:-1, :, 0]
        return (blend - blend.mean()) / (blend.std() + 1e-8), (traces + pair)[:-1]

    def loss(
        self, frames: Tensor, action: Tensor, old: Tensor, advantage: Tensor, target: Tensor
    ) -> Tensor:
        logits, values = self.network(frames)
        policy = Categorical(logits=logits, validate_args=False)
        ratio = (policy.log_prob(action) - old).exp()
        surrogate = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        fast = 0.5 * (values[:, 0] - target[:, 0]).square().mean()
        slow = 0.5 * (values[:, 1:] - target[:, 1:]).square().mean()
        entropy = policy.entropy().mean()
        if self.job.get("logs"):
            log_ratio = ratio.detach().log()
            self.seen["value_loss"].append((fast + slow).item())
            self.seen["entropy"].append(entropy.item())
            self.seen["approx_kl"].append((ratio - 1 - log_ratio).mean().item())
            self.seen["clip_fraction"].append(((ratio - 1).abs() > 0.2).float().mean().item())
        return surrogate - 0.01 * entropy + 0.5 * (fast + slow)

    def train_once(self) -> dict[str, float]:
        self.seen.clear()
        if self.job.get("anneal_lr"):
            left = 1 - self.updates / (self.job["total_steps"] // self.job["steps_per_update"])
            self.optimiser.param_groups[0]["lr"] = self.job["learning_rate"] * left
        data, self.updates = self.collect(), self.updates + 1
        for _ in range(self.job["epochs"]):
            order = torch.randperm(len(data[0]), device=self.device)
            for minibatch in order.chunk(self.job["num_minibatches"]):
                self.optimiser.zero_grad()
                for piece in minibatch.split(self.job["micro_batch"] or len(minibatch)):
                    loss = self.loss(*(x[piece] for x in data))
                    (loss * len(piece) / len(minibatch)).backward()
                nn.utils.clip_grad_norm_(self.network.parameters(), 0.5)
                self.optimiser.step()
        loss.item()  # Waits for the device.
        seen = self.seen if self.job.get("logs") else {}
        means = {name: statistics.fmean(map(float, x)) for name, x in seen.items() if x}
        return {"overhead_sec": self.pool.take_overhead(), **means}


class NetworkAlone(Trainer):
    """Takes gradients of `network_alone` steps, whose frames are already on the device."""

    def __init__(self, job: dict[str, Any], pool: Any) -> None:
        super().__init__(job, pool)
        self.minibatch = [x[: job["network_alone"]] for x in self.collect()]

    def train_once(self) -> dict[str, float]:
        for _ in range(self.job["total_steps"] // self.job["network_alone"]):
            self.optimiser.zero_grad()
            loss = self.loss(*self.minibatch)
            loss.backward()
        loss.item()  # Waits for the device.
        return {}


def main(trainer: Any) -> None:
    torch.manual_seed(1)
    job = read_job()
    serve(trainer(job, RemotePool(job["pool"])).train_once, version=f"torch {torch.__version__}")


if __name__ == "__main__":
    main(NetworkAlone if read_job().get("network_alone") else Trainer)
