"""A replay's part of a checkpoint: `replay-STEP.zip` beside it, which holds only what is new.

The arrays are cut into blocks, each named by the hash of its bytes. A file has an index of all the
replay's blocks, and those of them that no earlier file has. So any agent's replay costs a save what
it has changed, and nothing that only wants the policy reads it.
"""

import contextlib
import json
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xxhash
import zstandard

from jaxrl.config.formats import read_whole_replay, whole_replay_file
from jaxrl.run.storage.folder import saved_steps
from jaxrl.run.storage.named_arrays import flatten, unflatten
from jaxrl.runners.devices import hosts
from jaxrl.support.errors import UserError

BLOCK_BYTES = 2**17
INDEX = "index.json"
# A file of which less than this is still in use has that part written again, so that it can go.
LEAST_SHARE_IN_USE = 0.25
DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, zstandard.ZstdError),
)


class ReplayFiles:
    """Those of one folder of checkpoints."""

    def __init__(self, folder: Path, when: str = "auto") -> None:
        self._folder, self._when, self._saved_step = folder, when, 0
        self._homes: dict[str, int] = {}
        """For each block of the last save, the step of the file that holds it."""
        self._sizes: dict[int, int] = {}
        """How many blocks each of those files holds."""

    def is_due(self, step: int, exiting: bool) -> bool:
        wanted = exiting if self._when == "exit" else self._when != "never"
        return wanted and step != self._saved_step

    def announce(self, step: int) -> None:
        """Comes before the checkpoint, so that a kill between the two can be told from a choice."""
        if hosts.is_leader():
            self._partial(step).touch()

    def save(self, step: int, replay: Any, exiting: bool) -> None:
        """Comes after its checkpoint is whole. Every host must call this."""
        if not self.is_due(step, exiting):
            return
        arrays, self._saved_step = flatten(replay, copy=False), step
        if not hosts.is_leader():
            return
        with self._partial(step).open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                self._write(archive, step, arrays)
            file.flush()
            os.fsync(file.fileno())
        self._partial(step).replace(self._path(step))
        self._remove_all_but([step, *saved_steps(self._folder)])

    def remove_after(self, step: int) -> None:
        if hosts.is_leader():
            self._remove_all_but([saved for saved in saved_steps(self._folder) if saved <= step])

    def has(self, step: int) -> bool:
        return self._path(step).exists() or self._whole_file(step).exists()

    def was_cut_short(self, step: int) -> bool:
        return self._partial(step).exists() and not self.has(step)

    def fault(self, step: int) -> str | None:
        """What keeps a replay that was meant to be saved from being read."""
        if self.was_cut_short(step):
            return f"The replay of step {step:,} was not saved to its end"
        if not self.has(step):
            return None
        try:
            for _ in self._read(step):
                pass
        except UserError as error:
            return str(error).partition(" (")[0]
        return None

    def load(self, step: int, shapes: Any) -> Any:
        """An empty one, if none was saved."""
        if not self.has(step):
            return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), shapes)
        arrays, self._saved_step = dict(self._read(step)), step
        if self._path(step).exists():
            index = self._index(step)
            self._homes, self._sizes = (
                index["homes"],
                {int(k): n for k, n in index["sizes"].items()},
            )
        return unflatten(arrays, shapes)

    def _write(self, archive: zipfile.ZipFile, step: int, arrays: Mapping[str, np.ndarray]) -> None:
        blocks: dict[str, np.ndarray] = {}
        index = {}
        for name, array in arrays.items():
            own = [(xxhash.xxh3_128_hexdigest(block.data), block) for block in _blocks(array)]
            blocks |= own
            index[name] = array.dtype.name, array.shape, [digest for digest, _ in own]
        in_use = Counter(self._homes[digest] for digest in blocks if digest in self._homes)
        sizes = {k: n for k, n in self._sizes.items() if in_use[k] >= LEAST_SHARE_IN_USE * n > 0}
        homes = {x: self._homes[x] if self._homes.get(x) in sizes else step for x in blocks}
        new, compressor = [x for x in blocks if homes[x] == step], zstandard.ZstdCompressor(1)
        for digest in new:
            archive.writestr(digest, compressor.compress(blocks[digest].data))
        self._homes, self._sizes = homes, sizes | {step: len(new)}
        text = json.dumps({"arrays": index, "homes": homes, "sizes": self._sizes})
        archive.writestr(INDEX, text, zipfile.ZIP_DEFLATED, compresslevel=1)

    def _read(self, step: int) -> Iterator[tuple[str, np.ndarray]]:
        """Hands over one array at a time."""
        path = self._path(step) if self._path(step).exists() else self._whole_file(step)
        try:
            with contextlib.ExitStack() as stack:
                if path == self._whole_file(step):
                    yield from read_whole_replay(path)
                    return
                index, archives = self._index(step), dict[Path, zipfile.ZipFile]()
                decompressor = zstandard.ZstdDecompressor()
                for name, (dtype, shape, digests) in index["arrays"].items():
                    array = np.empty(shape, jnp.dtype(dtype))
                    for block, digest in zip(_blocks(array), digests, strict=True):
                        if (path := self._path(index["homes"][digest])) not in archives:
                            archives[path] = stack.enter_context(zipfile.ZipFile(path))
                        data = decompressor.decompress(archives[path].read(digest))
                        block[:] = np.frombuffer(data, np.uint8)
                    yield name, array
        except DAMAGE as error:
            raise UserError(
                f"{path} is damaged ({error}). Move the files replay-* away to resume with an "
                "empty replay."
            ) from None

    def _index(self, step: int) -> dict[str, Any]:
        with zipfile.ZipFile(self._path(step)) as archive:
            return json.loads(archive.read(INDEX))

    def _path(self, step: int) -> Path:
        return self._folder / f"replay-{step}.zip"

    def _partial(self, step: int) -> Path:
        return self._folder / f"replay-{step}.partial"

    def _whole_file(self, step: int) -> Path:
        return whole_replay_file(self._folder, step)

    def _remove_all_but(self, steps: list[int]) -> None:
        """Keeps the earlier files that those need."""
        needed = set(steps)
        for step in steps:
            with contextlib.suppress(*DAMAGE):
                needed |= set(map(int, self._index(step)["sizes"]))
        kept = {*map(self._path, needed), *map(self._whole_file, steps)}
        for path in set(self._folder.glob("replay-*")) - kept:
            if path.suffix in (".zip", ".npz", ".partial"):
                path.unlink()


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Views of its bytes."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return (flat[start : start + BLOCK_BYTES] for start in range(0, len(flat), BLOCK_BYTES))
