"""The file of demonstrations: a zip of `header.json` and of chunks of whole episodes as `.npy`.

Only one chunk is ever in memory, whether it is being written or read.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core.environment import Environment
from jaxrl.core.spaces import Discrete, Spec, shape_of
from jaxrl.support.errors import UserError
from jaxrl.support.files import as_json, checksums, local_path
from jaxrl.support.settings import values_of

KIND, FORMAT_VERSION, HEADER = "jaxrl demonstrations", 1, "header.json"
CHUNK_BYTES = 2**24
type Columns = dict[str, np.ndarray]


class Episode(NamedTuple):
    """Arrays over its steps. Each action goes with the observation before it."""

    obs: Any
    mask: Any
    action: np.ndarray
    reward: np.ndarray
    success: float | None = None
    """The environment's goal, if it has one."""
    score: float = math.nan
    """The return as logs report it, before any clipping or scaling of the rewards."""
    truncated: bool = False


def step_shapes(spec: Spec) -> dict[str, jax.ShapeDtypeStruct]:
    """One row of each array that has a row for every step."""
    shapes = {f"obs{part and '.'}{part}": shape_of(space) for part, space in spec.parts.items()}
    shapes |= {"mask": mask} if (mask := spec.mask_shape()) is not None else {}
    return shapes | {"action": shape_of(spec.action), "reward": jax.ShapeDtypeStruct((), "float32")}


def returns_to_go(chunk: Columns, by_goal: bool) -> np.ndarray:
    if by_goal:
        return chunk["success"].repeat(chunk["length"])
    episodes = np.split(chunk["reward"], chunk["length"].cumsum()[:-1])
    return np.concatenate([rewards[::-1].cumsum()[::-1] for rewards in episodes])


def write(path: Path, env: Environment, episodes: Iterable[Episode]) -> None:
    """The file appears only once it is whole."""
    header: dict[str, Any] = {
        "kind": KIND,
        "format_version": FORMAT_VERSION,
        "goal": env.success_stat,
        "files": checksums(env.task_files),
    }
    header |= {"spec": env.spec.to_json(), "settings": {"env": env.name, **values_of(env.options)}}
    returns, largest, steps, count = [], 0.0, 0, 0
    # Named by the process, since several runs may record into the cache at once.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            for chunk in _chunks(env.spec, episodes):
                for name, array in chunk.items():
                    with archive.open(f"{count}/{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
                if not np.isfinite(chunk["reward"]).all():
                    raise UserError(f"{env.name} gave a reward that is not finite.")
                to_go, lengths = returns_to_go(chunk, bool(env.success_stat)), chunk["length"]
                returns += to_go[lengths.cumsum() - lengths].tolist()
                largest = max(largest, float(abs(to_go).max()))
                steps, count = steps + len(to_go), count + 1
            if not returns:
                raise UserError("No episode was kept, so there is nothing to write.")
            header |= {"chunks": count, "episodes": len(returns), "steps": steps}
            header |= {"mean_return": np.mean(returns), "best_return": max(returns)}
            archive.writestr(HEADER, as_json(header | {"largest_return": largest}, indent=2))
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _chunks(spec: Spec, episodes: Iterable[Episode]) -> Iterator[Columns]:
    shapes, waiting, steps = step_shapes(spec), list[Episode](), 0
    step_bytes = sum(x.size * x.dtype.itemsize for x in shapes.values())

    def joined() -> Columns:
        parts = zip(*(jax.tree.leaves(episode[:4]) for episode in waiting), strict=True)
        chunk = {
            name: np.concatenate(rows).astype(shape.dtype)
            for (name, shape), rows in zip(shapes.items(), parts, strict=True)
        }
        chunk["length"] = np.array([len(episode.reward) for episode in waiting], np.int32)
        chunk["truncated"] = np.array([episode.truncated for episode in waiting], bool)
        return chunk | {"success": np.array([episode.success for episode in waiting], np.float32)}

    for episode in episodes:
        waiting.append(episode)
        if (steps := steps + len(episode.reward)) * step_bytes >= CHUNK_BYTES:
            yield joined()
            waiting, steps = [], 0
    if waiting:
        yield joined()


@dataclasses.dataclass(frozen=True)
class Demonstrations:
    """What a file's header says. Where there is a `goal`, a return is an episode's success."""

    path: Path
    checksum: str
    spec: Spec
    settings: dict[str, Any]
    """The environment's name and options."""
    goal: str | None
    chunks: int
    episodes: int
    steps: int
    mean_return: float
    best_return: float
    largest_return: float
    files: dict[str, str]
    """The checksums of the task's files."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Demonstrations":
        with _reading(path := local_path(path)) as archive:
            header = json.loads(archive.read(HEADER))
            if header["kind"] != KIND:
                raise ValueError(f"it holds {header['kind']}")
            if header["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {header['format_version']}, and this jaxrl reads "
                    f"up to {FORMAT_VERSION}. Upgrade jaxrl."
                )
            sums = sorted((member.filename, member.CRC) for member in archive.infolist())
            checksum = hashlib.sha256(str([s for s in sums if s[0] != HEADER]).encode()).hexdigest()
            header = {"files": {}} | header
            header |= {"path": path, "checksum": checksum[:16]}
            header["settings"] = {**header["settings"]}
            header["spec"] = Spec.from_json(header["spec"])
            return cls(**{field.name: header[field.name] for field in dataclasses.fields(cls)})

    def read(self) -> Iterator[Columns]:
        """Each chunk, checked: `step_shapes`'s arrays, and three with a row for each episode."""
        shapes, steps = step_shapes(self.spec), 0
        with _reading(self.path) as archive:
            for index in range(self.chunks):
                chunk = {}
                marks_time_limits = f"{index}/truncated.npy" in archive.namelist()
                for name in (*shapes, "length", "success", *["truncated"] * marks_time_limits):
                    with archive.open(f"{index}/{name}.npy") as member:
                        chunk[name] = np.lib.format.read_array(member)
                        member.read()  # Its checksum is compared at its end.
                chunk.setdefault("truncated", np.zeros_like(chunk["length"], bool))
                self._check(chunk, shapes)
                if (steps := steps + len(chunk["reward"])) > self.steps:
                    break
                yield chunk
            if not 0 < steps == self.steps:
                raise ValueError(f"it does not have the {self.steps} steps of its header")

    def _check(self, chunk: Columns, shapes: dict[str, jax.ShapeDtypeStruct]) -> None:
        lengths, space = chunk["length"], self.spec.action
        if lengths.min() < 1 or lengths.shape != chunk["success"].shape:
            raise ValueError("an episode is empty, or has no entry in success")
        for name, row in shapes.items():
            shape = int(lengths.sum()), *row.shape
            if (chunk[name].shape, chunk[name].dtype) != (shape, row.dtype):
                raise ValueError(f"{name} should be {row.dtype}{list(shape)}")
            if row.dtype.kind == "f" and not np.isfinite(chunk[name]).all():
                raise ValueError(f"{name} is not finite")
        if isinstance(space, Discrete) and not np.isin(chunk["action"], range(space.n)).all():
            raise ValueError(f"an action lies outside {space}")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # A damaged archive or array header can raise nearly anything.
        raise UserError(
            f"{path} is damaged, or is no file of `python -m train.record`: {error}"
        ) from None
