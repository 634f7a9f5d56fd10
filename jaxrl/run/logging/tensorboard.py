"""Writes the logs as TensorBoard's event files."""

import importlib.util
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.core.errors import UserError

FOLDER = "tensorboard"
FLUSH_SECONDS = 10


def require_writer() -> None:
    if not importlib.util.find_spec("tensorboardX"):
        raise UserError("tensorboard needs `pip install tensorboardX`: the tensorboard extra.")


class Boards:
    """A folder of events for each seed."""

    def __init__(self, run_dir: Path) -> None:
        self._folder, self._writers = run_dir.absolute() / FOLDER, dict[int, Any]()
        self._writing = threading.Lock()

    def log(self, seed: int, step: int, scalars: Mapping[str, Any]) -> None:
        from tensorboardX import SummaryWriter

        with self._writing:
            if seed not in self._writers:
                folder = self._folder / f"seed-{seed}"
                # Hides what a killed run logged past its checkpoint.
                purged = step if folder.exists() else None
                self._writers[seed] = SummaryWriter(
                    str(folder), purge_step=purged, flush_secs=FLUSH_SECONDS
                )
            for name, value in scalars.items():
                self._writers[seed].add_scalar(name, float(value), step)

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
