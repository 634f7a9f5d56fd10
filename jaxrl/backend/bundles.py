"""Joins a pytree's small arrays, since a GPU launches a kernel to store or to choose each one."""

import collections
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.backend.platforms import launches_kernels

# A larger row, such as a frame, would cost more to copy than to launch a kernel for.
LARGEST_ROW_BYTES = 2**13
# What a loop stacks is copied once more when its bundle is opened.
LARGEST_STACKED_ROW_BYTES = 2**7
WORDS = jnp.float32, jnp.int32, jnp.uint32


@struct.dataclass
class Bundle:
    """A pytree as a few arrays. Away from a GPU they are its own leaves."""

    arrays: list[jax.Array]
    members: tuple[tuple[tuple[int, tuple[int, ...], Any], ...], ...] = struct.field(False)
    """For each array, the index, row shape and type of the leaves that it holds."""
    structure: Any = struct.field(False)

    @classmethod
    def of(cls, tree: Any, largest_row: int = LARGEST_ROW_BYTES) -> "Bundle":
        """Leaves are joined row by row, if they have as many rows and a type that goes together."""
        largest_row = largest_row if launches_kernels() else 0
        leaves, structure = jax.tree.flatten(tree)
        leaves, groups = list(map(jnp.asarray, leaves)), collections.defaultdict[Any, list](list)
        for index, x in enumerate(leaves):
            row_bytes = math.prod(x.shape[1:]) * x.dtype.itemsize
            joins = x.ndim and x.size and row_bytes <= largest_row and _is_plain(x.dtype)
            kind = (len(x), _carrier(x.dtype)) if joins else index
            groups[kind].append((index, x.shape[1:], x.dtype))

        def joined(members: list[Any]) -> jax.Array:
            own = [leaves[index] for index, *_ in members]
            if len(own) == 1:
                return own[0]
            rows = (x.view(_carrier(x.dtype)).reshape(len(x), -1) for x in own)
            return jnp.concatenate(list(rows), -1)

        members = tuple(map(tuple, groups.values()))
        return cls(list(map(joined, groups.values())), members, structure)

    def opened(self) -> Any:
        """The arrays may have gained or lost first axes."""
        leaves = {}
        for array, members in zip(self.arrays, self.members, strict=True):
            if len(members) == 1:
                leaves[members[0][0]] = array
                continue
            ends = np.cumsum([math.prod(shape) for _, shape, _ in members])
            for part, (index, shape, dtype) in zip(
                jnp.split(array, ends[:-1], -1), members, strict=True
            ):
                leaves[index] = part.reshape(*array.shape[:-1], *shape).view(dtype)
        return self.structure.unflatten([leaves[index] for index in sorted(leaves)])


def bundled_scan(body: Callable[..., Any], first: tuple[Any, Any], rows: Any) -> Any:
    """`lax.scan` with a carry of two parts. The second is bundled, and so are the results."""

    def turn(carry: tuple[Any, Bundle], row: Any) -> Any:
        (whole, small), results = body((carry[0], carry[1].opened()), row)
        return (whole, Bundle.of(small)), Bundle.of(results, LARGEST_STACKED_ROW_BYTES)

    if not launches_kernels():
        return jax.lax.scan(body, first, rows)
    (whole, small), results = jax.lax.scan(turn, (first[0], Bundle.of(first[1])), rows)
    return (whole, small.opened()), results.opened()


def _is_plain(dtype: Any) -> bool:
    return not jnp.issubdtype(dtype, jax.dtypes.extended)


def _carrier(dtype: Any) -> Any:
    return np.dtype(np.uint32) if dtype in WORDS else dtype
