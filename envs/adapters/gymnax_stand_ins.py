"""Imports gymnax and reads its spaces without JAX's arrays, the first of which fixes the device."""

import contextlib
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from envs.adapters.lazy_imports import import_deferring


class _Table:
    """A constant of one of gymnax's modules, which only index them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._values = _array(*args, **kwargs)

    def __getitem__(self, index: Any) -> jax.Array:
        return jnp.asarray(self._values)[index]


def _array(values: Any, dtype: Any = None) -> np.ndarray:
    array = np.array(values, dtype)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))


def import_gymnax() -> None:
    if "gymnax" not in sys.modules:
        with mock.patch.object(jnp, "array", _Table):
            # It imports these only to draw, and they take most of its start-up.
            import_deferring("gymnax", ("seaborn", "matplotlib.pyplot"))


@contextlib.contextmanager
def with_numpy() -> Iterator[None]:
    """An environment that is made in here has the right spaces, and is good for nothing else."""
    random = SimpleNamespace(key=int, bernoulli=lambda key, p, shape: np.zeros(shape))
    stand_ins = {
        "jnp": SimpleNamespace(**vars(np) | {"array": _array}),
        "jax": SimpleNamespace(lax=SimpleNamespace(select=np.where), random=random),
    }
    modules = [
        x for name, x in sys.modules.copy().items() if name.startswith("gymnax.environments")
    ]
    with contextlib.ExitStack() as stack:
        for module in modules:
            for name in stand_ins.keys() & vars(module).keys():
                stack.enter_context(mock.patch.object(module, name, stand_ins[name]))
        yield
