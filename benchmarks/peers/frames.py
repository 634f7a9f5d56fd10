"""The peer's end of a pool of environments that the benchmark's own process steps."""

import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np


class RemotePool:
    """Keeps count of the time spent passing data, which is no fault of the peer's."""

    def __init__(self, descriptor: int) -> None:
        self._connection = Connection(descriptor)
        self._overhead = 0.0

    def reset(self) -> np.ndarray:
        return self._ask(None)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Observations, rewards and episode ends; resets happen on the same step."""
        return self._ask(actions)

    def take_overhead(self) -> float:
        overhead, self._overhead = self._overhead, 0.0
        return overhead

    def _ask(self, actions: np.ndarray | None) -> Any:
        started = time.perf_counter()
        self._connection.send(actions)
        answer, stepping_seconds = self._connection.recv()
        self._overhead += time.perf_counter() - started - stepping_seconds
        return answer
