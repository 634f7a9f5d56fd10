"""The original `procgen`, playing in an interpreter of its own."""

import json
import subprocess
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed.timing import PEERS
from envs.procgen.options import FRAME
from jaxrl.support.errors import RunFailed


class Theirs(NamedTuple):
    reward: np.ndarray
    starting: np.ndarray
    level: np.ndarray
    frames: np.ndarray


class Original:
    def __init__(
        self, python: str, game: str, mode: str, count: int, seed: int, **options: Any
    ) -> None:
        job = json.dumps(
            {"game": game, "mode": mode, "count": count, "seed": seed, "options": options}
        )
        command = [python, "-W", "ignore", str(PEERS / "original_procgen.py"), job]
        self._count = count
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __enter__(self) -> "Original":
        return self

    def __exit__(self, *error: object) -> None:
        self._process.__exit__(*error)

    def act(self, actions: np.ndarray) -> None:
        self._process.stdin.write(actions.astype(np.uint8).tobytes())
        self._process.stdin.flush()

    def observe(self) -> Theirs:
        """Once at the start, and once after each `act`."""
        array = self._array
        return Theirs(array("float32"), array("bool"), array("int32"), array("uint8", *FRAME.shape))

    def _array(self, dtype: str, *shape: int) -> np.ndarray:
        array = np.empty((self._count, *shape), dtype)
        if self._process.stdout.readinto(array.data.cast("B")) < array.nbytes:
            raise RunFailed("The original stopped. Its interpreter needs procgen and numpy<2.")
        return array
