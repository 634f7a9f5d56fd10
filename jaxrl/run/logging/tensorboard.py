"""Writes the logs as TensorBoard's event files."""

import importlib.util
import socket
import struct
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder
from jaxrl.support.errors import UserError

FOLDER = "tensorboard"


def require_writer() -> None:
    if not importlib.util.find_spec("tensorboardX"):
        raise UserError("tensorboard needs `pip install tensorboardX`: the tensorboard extra.")


class Boards:
    """A folder of events for each seed.

    The caller's thread writes them, so a failed write is its error. `SummaryWriter` has a thread
    of its own, which would die of it and leave the caller waiting.
    """

    def __init__(self, run_dir: Path) -> None:
        self._run, self._files = RunFolder(run_dir.absolute()), dict[int, Path]()
        self._writing = threading.Lock()

    def log(self, seed: int, step: int, scalars: Mapping[str, Any]) -> None:
        from tensorboardX.summary import scalar

        values = [scalar(name, float(value)).value[0] for name, value in scalars.items()]
        if not values:
            return
        with self._writing:
            if seed not in self._files:
                self._files[seed] = self._start(seed, step)
            _append(self._files[seed], [{"step": step, "summary": {"value": values}}])

    def close(self) -> None:
        self._files.clear()

    def _start(self, seed: int, step: int) -> Path:
        folder = self._run.path / FOLDER / f"seed-{seed}"
        # A START hides the events from its step on: what a killed run logged past its checkpoint.
        # A folder's first hides nothing, and those of earlier releases have none, so there are two.
        first = self._first_new_step(seed, step) if folder.exists() else 0
        start = {"step": first, "session_log": {"status": "START"}}
        folder.mkdir(parents=True, exist_ok=True)
        seconds, rest = divmod(time.time_ns(), 10**9)  # Files are read in their names' order.
        file = folder / f"events.out.tfevents.{seconds}.{socket.gethostname()}.{rest:09}"
        _append(file, [{"file_version": "brain.Event:2"}, start, start])
        return file

    def _first_new_step(self, seed: int, step: int) -> int:
        """Resuming cut the tables back to the checkpoint, and they have since gained this row."""
        tables = self._run.train_log, self._run.eval_log, self._run.curriculum_log
        steps = [int(r["timesteps"]) for t in tables for r in read_rows(t) if r["seed"] == seed]
        if step not in steps:
            return step
        steps.remove(step)
        return max(steps, default=-1) + 1


def _append(path: Path, events: list[dict[str, Any]]) -> None:
    """A record is its length and then its event, each followed by a checksum."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    with path.open("ab") as file:
        for fields in events:
            event = Event(wall_time=time.time(), **fields).SerializeToString()
            for part in (struct.pack("<Q", len(event)), event):
                file.write(part + struct.pack("<I", masked_crc32c(part)))
