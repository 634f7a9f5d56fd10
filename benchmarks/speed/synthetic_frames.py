"""Random frames with Procgen's shapes, for timing on a machine that has no EnvPool."""

import numpy as np

from envs.procgen import SPEC
from jaxrl.core.environment import HostEnv, Pool, Step
from jaxrl.runners.pools import EpisodeTotals


class SyntheticFrames(HostEnv):
    name = "synthetic"
    spec = SPEC

    def open(self, num_envs: int, seed: int) -> Pool:
        return _FramePool(num_envs, seed)


class _FramePool(Pool):
    def __init__(self, num_envs: int, seed: int) -> None:
        self.num_envs, self._random = num_envs, np.random.default_rng(seed)
        self._batches = self._random.integers(0, 256, (8, num_envs, 64, 64, 3), np.uint8)
        self._totals = EpisodeTotals(num_envs)

    def reset(self) -> tuple[np.ndarray, None]:
        return self._batches[0], None

    def step(self, actions: np.ndarray) -> Step:
        frames = self._batches[self._random.integers(len(self._batches))]
        reward, ended = self._random.random((2, self.num_envs)) < 0.01
        return self._totals.step(frames, reward, ended, np.zeros_like(ended), frames)
