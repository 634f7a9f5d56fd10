"""Compares environments by what they hold, since a user's class says nothing of that."""

import zlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# What the library itself attaches to an environment.
ATTACHED = (
    *("name", "spec", "options", "preset", "remake", "task_files"),
    *("held_out", "set_afterwards", "made_with"),
)


def attributes(env: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(env).items() if name not in ATTACHED}


def summary(value: Any) -> str:
    """The same text for equal numbers, text, arrays and environments. Anything else is its type."""
    if isinstance(value, bool | int | float | str | range | np.generic) or value is None:
        return repr(value)
    if isinstance(value, np.ndarray | jax.Array) and _is_plain(value):
        return f"array {zlib.crc32(np.asarray(value).tobytes()):08x}"
    if isinstance(value, Mapping):
        return summary(list(value.items()))
    if isinstance(value, list | tuple):
        return f"({', '.join(map(summary, value))})"
    if getattr(value, "remake", None):  # It was made by name.
        return f"{value.name} {zlib.crc32(repr(value.options).encode()):08x}"
    args, kwargs = getattr(value, "made_with", ((), {}))
    return type(value).__name__ + (summary([*args, *kwargs.items()]) if args or kwargs else "")


def _is_plain(array: Any) -> bool:
    return not isinstance(array, jax.core.Tracer) and jnp.issubdtype(array.dtype, jnp.number)
