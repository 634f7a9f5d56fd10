"""Orbax checkpoints: a flat dict of named arrays, and a JSON note beside it."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

KEEP = 3


def flatten(state: Any) -> dict[str, np.ndarray]:
    """Host copies of a pytree's arrays by path. Copies, because the state's buffers get donated."""

    def copy(leaf: Any) -> np.ndarray:
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.array(jax.random.key_data(leaf) if is_key else leaf)

    return {_name(path): copy(leaf) for path, leaf in jax.tree.leaves_with_path(state)}


def unflatten(arrays: dict[str, np.ndarray], like: Any, prefix: str = "") -> Any:
    """The pytree `like`, of arrays or shapes, filled from `arrays`."""

    def fill(path: Any, leaf: Any) -> Any:
        array = arrays[prefix + _name(path)]
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return jax.random.wrap_key_data(array) if is_key else jax.device_put(array)

    return jax.tree.map_with_path(fill, like)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":")


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        import orbax.checkpoint as ocp

        self._ocp = ocp
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(KEEP)
        )
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    def save(self, step: int, state: Any, note: dict[str, Any]) -> None:
        args = self._ocp.args
        self._manager.save(
            step,
            args=args.Composite(state=args.StandardSave(flatten(state)), note=args.JsonSave(note)),
        )

    def close(self) -> None:
        self._manager.close()
