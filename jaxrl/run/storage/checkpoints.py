"""Orbax checkpoints: named arrays, and a JSON note with the format version and checksums.

Orbax neither notices a flipped bit nor falls back from a damaged checkpoint, so this does both.
"""

import contextlib
import functools
import hashlib
import json
import logging
import sys
import tempfile
import threading
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.config.formats import CHECKPOINT_VERSION, up_to_date
from jaxrl.run.storage.folder import check_format, saved_steps
from jaxrl.run.storage.named_arrays import Arrays
from jaxrl.run.storage.orbax_paths import plainly_named, readable_state
from jaxrl.support.errors import RunFailed, UserError
from jaxrl.support.progress import say

FULL_DISK = "No space left on device", "Disk quota exceeded", "File too large"

_starting_a_save = threading.Lock()  # Orbax numbers saves with one counter for all threads.


class Checkpoint(NamedTuple):
    path: Path
    arrays: Arrays
    note: dict[str, Any]

    @property
    def step(self) -> int:
        return int(self.path.name)


class CheckpointWriter:
    """Saves in the background, and removes an old checkpoint only once a newer one is whole."""

    def __init__(self, folder: Path, keep: int, also_keep: Sequence[int] = ()) -> None:
        ocp, self._folder = import_orbax(), folder
        policies = ocp.checkpoint_managers
        self._rules = [policies.CustomSteps(()), policies.LatestN(keep)]
        self._rules.append(policies.CustomSteps(also_keep))
        kept = policies.AnyPreservationPolicy(self._rules)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=kept,
            cleanup_tmp_directories=True,
            create=False,
            multiprocessing_options=_this_process_alone(),
        )
        with self._explained():
            folder.mkdir(parents=True, exist_ok=True)
            self._open = contextlib.ExitStack()
            plain = self._open.enter_context(plainly_named(folder))
            self._manager = ocp.CheckpointManager(plain, options=options)

    def save(self, step: int, arrays: Arrays, note: dict[str, Any]) -> None:
        args = import_orbax().args
        index = {name: [x.dtype.name, list(x.shape), _crc(x)] for name, x in arrays.items()}
        note = {"format_version": CHECKPOINT_VERSION, **note, "arrays": index}
        items = args.Composite(
            state=args.StandardSave({name: x for name, x in arrays.items() if x.size}),
            note=args.JsonSave({**note, "sha256": _digest(note)}),
        )
        with _starting_a_save, self._explained():
            if not self._manager.save(step, args=items):
                raise OSError(f"a later checkpoint than step {step} is already there")

    def keep_for_good(self, step: int) -> None:
        self._rules.append(import_orbax().checkpoint_managers.CustomSteps([step]))

    def keep_for_now(self, steps: Sequence[int]) -> None:
        """Replaces those that were given before."""
        self._rules[0] = import_orbax().checkpoint_managers.CustomSteps(steps)

    def wait(self) -> None:
        """Returns once the last save is whole."""
        with self._explained():
            self._manager.wait_until_finished()

    def check(self) -> None:
        """Raises if a save has failed in the background."""
        with self._explained():
            self._manager.check_for_errors()

    def close(self) -> None:
        """Waits for the last save."""
        with self._open, self._explained():
            self._manager.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore report a full disk in many types.
            raise RunFailed(
                f"Cannot write a checkpoint in {self._folder}: {_cause(error)}. "
                "Earlier checkpoints are unharmed."
            ) from error


def prove_usable(folder: Path) -> None:
    """Saves a small checkpoint inside `folder` and reads it back, before any training is spent."""
    # After one write fails, Orbax's others may still be making files while these are removed.
    with tempfile.TemporaryDirectory("", ".trial-", folder, ignore_cleanup_errors=True) as trial:
        try:
            with contextlib.closing(CheckpointWriter(Path(trial), keep=1)) as writer:
                writer.save(1, {"trial": np.arange(3)}, {})
            _read(Path(trial, "1"))
        except Exception as error:
            if _cause(error) in FULL_DISK:
                raise RunFailed(
                    f"Cannot write a checkpoint in {folder}: {_cause(error)}."
                ) from error
            raise UserError(
                f"A checkpoint cannot be saved in {folder} and read back ({_cause(error)}). Its "
                "file system must let folders be renamed."
            ) from error


def set_aside_after(folder: Path, step: int) -> None:
    """Renames later checkpoints, which are damaged, so that those steps can be saved again."""
    for later in filter(lambda saved: saved > step, saved_steps(folder)):
        aside = tempfile.mkdtemp(prefix=f"damaged-{later}-", suffix=".d", dir=folder)
        (folder / str(later)).replace(aside)


def read_latest(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole; None if none was ever saved. Changes no file."""
    return next(read_newest_first(folder), None)


def read_newest_first(folder: Path) -> Iterator[Checkpoint]:
    steps, found = saved_steps(folder), False
    for step in reversed(steps):
        try:
            checkpoint = _read(folder / str(step))
        except UserError:
            raise
        except Exception as error:  # A truncated file can surface as a bare Exception.
            say(
                f"Checkpoint {folder / str(step)} is damaged ({_cause(error)}), and is passed over."
            )
        else:
            found = True
            yield checkpoint
    if steps and not found:
        raise UserError(f"Every checkpoint in {folder} is damaged.")


def read_step(folder: Path, step: int) -> Checkpoint:
    try:
        return _read(folder / str(step))
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Checkpoint {folder / str(step)} is damaged ({_cause(error)}).") from None


def latest_note(folder: Path) -> dict[str, Any] | None:
    """The newest that is whole, in its own format. Its arrays would take far longer to read."""
    for step in reversed(saved_steps(folder)):
        with contextlib.suppress(Exception):  # Reading the checkpoint says what is wrong.
            return _read_note(folder / str(step))
    return None


def _read_note(path: Path) -> dict[str, Any]:
    note = json.loads((path / "note" / "metadata").read_bytes())
    if note.pop("sha256") != _digest(note):
        raise ValueError("its note does not match its checksum")
    check_format(note, path, CHECKPOINT_VERSION)
    return note


def _read(path: Path) -> Checkpoint:
    note = _read_note(path)
    index = note.pop("arrays")
    arrays = {name: np.empty(shape, dtype) for name, (dtype, shape, _) in index.items()}
    with (
        readable_state(path / "state") as state,
        import_orbax().StandardCheckpointer(
            multiprocessing_options=_this_process_alone()
        ) as reader,
    ):
        stored = {name: array for name, array in arrays.items() if array.size}
        arrays |= reader.restore(state, stored)
    for name, (*_, crc) in index.items():
        if _crc(arrays[name]) != crc:
            raise ValueError(f"{name} does not match its checksum")
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    return Checkpoint(path, *up_to_date(arrays, note))


@functools.cache
def import_orbax() -> Any:
    import orbax.checkpoint

    # It logs a traceback for each failure that it also raises.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    _ignore_stragglers()
    return orbax.checkpoint


def _this_process_alone() -> Any:
    """States are gathered before they are saved, so no save waits for a host that may have died."""
    index = jax.process_index()
    return import_orbax().options.MultiprocessingOptions(index, {index}, f"process-{index}")


def _ignore_stragglers() -> None:
    """After a failure, Orbax's other reads and writes each print a traceback of their own."""
    previous = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            previous(unraisable)

    def is_not_orbaxs(record: logging.LogRecord) -> bool:
        task = record.exc_info and record.exc_info[2]
        return not (task and task.tb_frame.f_globals.get("__name__", "").startswith("orbax."))

    sys.unraisablehook = hook
    logging.getLogger("asyncio").addFilter(is_not_orbaxs)


def _crc(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _digest(note: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(note, sort_keys=True).encode()).hexdigest()


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    text = " ".join(str(error).split()) or type(error).__name__
    for known in FULL_DISK:
        if known in text:
            return known
    return text if len(text) <= 120 else text[:117] + "..."
