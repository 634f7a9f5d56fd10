"""A replay's part of a checkpoint: `replay-STEP.npz`, beside it.

It has a file of its own so that it can be left out, is written straight from the device's buffer,
and is not read by whatever only wants the policy.
"""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import UserError
from jaxrl.core.progress import say
from jaxrl.run.storage.folder import replacing, saved_steps
from jaxrl.run.storage.migrations import replay_up_to_date
from jaxrl.run.storage.named_arrays import flatten, unflatten
from jaxrl.runners.devices import hosts

ALWAYS_SAVED_BYTES = 256 * 2**20

DAMAGE = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def replay_path(folder: Path, step: int) -> Path:
    return folder / f"replay-{step}.npz"


def is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except DAMAGE:
        return False


class ReplayFiles:
    def __init__(self, folder: Path, when: str) -> None:
        self._folder, self._when, self._saved_step = folder, when, 0

    def save(self, step: int, replay: Any, exiting: bool) -> None:
        """Comes before its checkpoint. Every host must call this."""
        small = sum(x.nbytes for x in jax.tree.leaves(replay)) <= ALWAYS_SAVED_BYTES
        wanted = {"always": True, "auto": small or exiting, "exit": exiting, "never": False}
        if not wanted[self._when] or step == self._saved_step:
            return
        # The last one's checkpoint may still be on its way to the disk.
        kept = [self._saved_step, step, *saved_steps(self._folder)]
        arrays, self._saved_step = flatten(replay, copy=False), step
        if not hosts.is_leader():
            return
        with (
            replacing(self._path(step)) as partial,
            zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, array, allow_pickle=False)
        self._remove_all_but(kept)

    def remove_after(self, step: int) -> None:
        if hosts.is_leader():
            self._remove_all_but([saved for saved in saved_steps(self._folder) if saved <= step])

    def load(self, step: int, shapes: Any) -> Any:
        if not (path := self._path(step)).exists():
            say(
                "No replay was saved with this checkpoint, so learning waits for it to fill again, "
                "and the run is not the same as an unbroken one. See --save-replay."
            )
            return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), shapes)
        self._saved_step = step
        try:
            with np.load(path, allow_pickle=False) as file:
                return unflatten(replay_up_to_date(file), shapes)
        except DAMAGE as error:
            raise UserError(
                f"{path} is damaged ({error}). Move it away to resume with an empty replay."
            ) from None

    def _path(self, step: int) -> Path:
        return replay_path(self._folder, step)

    def _remove_all_but(self, steps: list[int]) -> None:
        for path in set(self._folder.glob("replay-*.npz")) - set(map(self._path, steps)):
            path.unlink()
