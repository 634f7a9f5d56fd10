"""Weights as a few long vectors, so that an optimiser's step is a few large kernels.

Neighbouring small tensors share a vector. A large one keeps its own, since joining would copy it.
Between updates, and so in checkpoints, each of the optimiser's moments is a single vector.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

LARGE = 2**17


class Packing:
    def __init__(self, params: Any) -> None:
        leaves, self._structure = jax.tree.flatten(params)
        self._shapes, sizes = [x.shape for x in leaves], [x.size for x in leaves]
        runs = itertools.groupby(range(len(sizes)), lambda i: i if sizes[i] >= LARGE else None)
        self._groups = [list(indices) for _, indices in runs]
        self._sizes = [[sizes[i] for i in group] for group in self._groups]

    def pack(self, tree: Any) -> list[jax.Array]:
        # Flat before they are joined, or XLA copies them an element at a time.
        flat = jax.lax.optimization_barrier([x.ravel() for x in jax.tree.leaves(tree)])
        return [jnp.concatenate([flat[i] for i in group]) for group in self._groups]

    def unpack(self, vectors: list[jax.Array]) -> Any:
        flat = itertools.chain(*map(_cut, vectors, self._sizes))
        return jax.tree.unflatten(self._structure, map(jnp.reshape, flat, self._shapes))

    def split_state(self, optimiser: Any) -> Any:
        lengths = list(map(sum, self._sizes))
        return jax.tree.map(lambda x: _cut(x, lengths) if x.ndim else x, optimiser)

    def join_state(self, optimiser: Any) -> Any:
        def is_split(x: Any) -> bool:
            return isinstance(x, list)

        return jax.tree.map(
            lambda x: jnp.concatenate(x) if is_split(x) else x, optimiser, is_leaf=is_split
        )


def _cut(vector: jax.Array, lengths: list[int]) -> list[jax.Array]:
    return list(jnp.split(vector, np.cumsum(lengths)[:-1]))
