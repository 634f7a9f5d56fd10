"""A pytree as a flat dict of NumPy arrays named by their paths, and back."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.core.distributions import is_key
from jaxrl.runners.devices.transfers import fetch, place
from jaxrl.support.errors import UserError

type Arrays = dict[str, np.ndarray]


def flatten(state: Any, copy: bool = True) -> Arrays:
    """Copies, because the state's own buffers are about to be donated. Every host takes part."""
    leaves = jax.tree.leaves_with_path(state)
    return {
        _name(path): fetch(jax.random.key_data(x) if is_key(x) else x, copy) for path, x in leaves
    }


def unflatten(arrays: Mapping[str, np.ndarray], like: Any, prefix: str = "") -> Any:
    """The pytree `like`, of arrays or shapes, filled from `arrays`.

    Nothing is cast, except between the widths that JAX's 64-bit switch chooses.
    """

    def fill(path: Any, leaf: Any) -> jax.Array:
        stored = jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf
        array = arrays.get(name := prefix + _name(path))
        if array is None or not is_like(array, stored):
            found = "nothing" if array is None else f"{array.dtype}{list(array.shape)}"
            raise UserError(
                f"The saved weights and state do not fit these settings: {name} should be "
                f"{stored.dtype}{list(stored.shape)}, and is {found}."
            )
        own = place(array.astype(stored.dtype, copy=False), leaf.sharding)
        return jax.random.wrap_key_data(own) if is_key(leaf) else own

    return jax.tree.map_with_path(fill, like)


def is_like(array: Any, other: Any) -> bool:
    first, second = ((x.shape, x.dtype.name.replace("64", "32")) for x in (array, other))
    return first == second


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":")
