"""Windows of steps, cut on demand from demonstrations that lie unpacked on disk."""

import tempfile
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.backend.cache import cache_dir
from jaxrl.parts.demonstrations.file import Demonstrations, returns_to_go
from jaxrl.support.errors import UserError


class Examples(NamedTuple):
    """[example, step] arrays. Past its episode's end a window repeats the last step, not `real`."""

    obs: Any
    mask: Any
    action: Any
    return_to_go: Any
    timestep: Any
    real: Any


class Unpacked:
    """Its files have no names, so the system removes them however the process ends."""

    def __init__(self, data: Demonstrations) -> None:
        self._spec, self.steps, folder = data.spec, data.steps, cache_dir("demonstrations")
        files, rows = dict[str, Any](), dict[str, np.ndarray]()
        try:
            for chunk in data.read():
                chunk["return_to_go"] = returns_to_go(chunk, bool(data.goal))
                lengths, *_ = map(chunk.pop, ("length", "success", "truncated"))
                chunk["timestep"] = np.concatenate([np.arange(n, dtype=np.int32) for n in lengths])
                chunk["steps_left"] = lengths.repeat(lengths) - 1 - chunk["timestep"]
                for name, array in chunk.items():
                    if name not in files:
                        files[name] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                        rows[name] = array[:0].copy()
                    files[name].write(array.tobytes())
            self._columns = {
                name: np.memmap(files[name], row.dtype, "r", shape=(data.steps, *row.shape[1:]))
                for name, row in rows.items()
            }
        except OSError as error:
            raise UserError(
                f"Cannot unpack {data.path} in {folder}: {error.strerror}. JAXRL_CACHE moves it."
            ) from None
        finally:
            for file in files.values():
                file.close()

    def windows(self, starts: np.ndarray, length: int) -> Examples:
        offsets, left = np.arange(length), self._columns["steps_left"][starts][:, None]
        rows = starts[:, None] + np.minimum(offsets, left)
        taken = {name: np.asarray(column)[rows] for name, column in self._columns.items()}
        parts = [x for name, x in taken.items() if name.startswith("obs")]
        obs = jax.tree.unflatten(jax.tree.structure(self._spec.observation), parts)
        labels = (taken[name] for name in ("action", "return_to_go", "timestep"))
        return Examples(obs, taken.get("mask"), *labels, offsets <= left)  # type: ignore[call-arg]
