"""A host environment's part of a checkpoint.

Its state cannot be saved, but the same seed and actions bring it back. So every action is appended
to a file, and a checkpoint records how much of that file it covers. The file holds all hosts'
actions, so it replays on any number of them.
"""

import dataclasses
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxrl.core.spaces import Box, Space
from jaxrl.runners.devices import hosts
from jaxrl.runners.host.collector import observation_checksum
from jaxrl.runners.host.trainer import HostedTrainer
from jaxrl.support.errors import UserError
from jaxrl.support.progress import Progress, say

WAY_OUT = "Add --fresh-episodes to resume with new episodes instead."


@dataclasses.dataclass
class Position:
    """The pool that opened at `first_update` with `pool_seed`, after `updates` rollouts."""

    pool_seed: int
    first_update: int = 0
    updates: int = 0
    actions_crc: int = 0
    observation_checksum: int = 0
    env_sec: float = 0.0
    pools: int | None = None
    """As `--split-pool` chose, so that a resume need not time it again and choose otherwise."""


class ActionFile:
    """The rollouts that a position covers."""

    def __init__(self, folder: Path, position: Position, space: Space, *rollout: int) -> None:
        """`rollout` is the number of its steps and of its environments."""
        self.path = folder / f"actions-{position.first_update}-{position.pool_seed}.bin"
        stored = np.float32 if isinstance(space, Box) else np.min_scalar_type(max(space.sizes) - 1)
        self.row = np.dtype((np.dtype(stored).newbyteorder("<"), (*rollout, *space.shape)))
        self._position = position

    def __iter__(self) -> Iterator[np.ndarray]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for _ in range(self._position.updates):
                if len(data := file.read(self.row.itemsize)) < self.row.itemsize:
                    return
                yield np.frombuffer(data, self.row)[0]

    def is_whole(self) -> bool:
        crc = 0
        for actions in self:
            crc = zlib.crc32(actions.data, crc)
        return crc == self._position.actions_crc


class ActionLog:
    def __init__(self, folder: Path, trainer: HostedTrainer, position: Position) -> None:
        self._trainer, self._position, space = trainer, position, trainer.env.spec.action
        self._file = ActionFile(folder, position, space, trainer.num_steps, trainer.num_envs)
        self._path = self._file.path
        self._last_obs: list[Any] = []

    def replay(self) -> None:
        """Opens the trainer's pool, and brings it to where the log's position was noted."""
        trainer, position = self._trainer, self._position
        with hosts.together():
            if not self._file.is_whole():
                raise UserError(f"The actions in {self._path} are missing or damaged. {WAY_OUT}")
        trainer.open_pool(position.pool_seed)
        if not position.updates:
            return
        stride = trainer.num_envs * trainer.num_steps
        say(
            f"Replaying {position.updates * stride:,} steps to restore the environments, in "
            f"about {tqdm.format_interval(position.env_sec)}. --fresh-episodes skips this."
        )
        started = time.perf_counter()
        with Progress(position.updates * stride, stride) as progress:
            progress.note("replaying")
            for index, rollout in enumerate(self._file, 1):
                self._last_obs = trainer.repeat(rollout)
                progress.update(index * stride, index * stride / (time.perf_counter() - started))
        if self._observation_checksum() != position.observation_checksum:
            raise UserError(
                f"The same seed and actions did not bring {trainer.env.name} back to the same "
                f"observations, so it cannot resume exactly. {WAY_OUT}"
            )

    def append(self, env_sec: float) -> None:
        """Adds the trainer's last rollout. Anything that a killed run left past it is cut off."""
        position, data = self._position, self._trainer.actions.astype(self._file.row.base).tobytes()
        if hosts.is_leader():
            with self._path.open("ab") as file:
                file.truncate(position.updates * len(data))
                file.write(data)
        position.updates += 1
        position.actions_crc = zlib.crc32(data, position.actions_crc)
        self._last_obs = self._trainer.last_obs
        position.env_sec += env_sec

    def note(self) -> dict[str, Any]:
        """The position, once all that it covers is on disk. Every host must call this."""
        self._position.observation_checksum = self._observation_checksum()
        self._position.pools = self._trainer.pools
        if hosts.is_leader():
            with self._path.open("ab") as file:
                os.fsync(file.fileno())
        return dataclasses.asdict(self._position)

    def _observation_checksum(self) -> int:
        return sum(hosts.exchange(observation_checksum(self._last_obs)))
