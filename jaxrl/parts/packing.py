"""An Optax transform on a few long vectors, so that its step is a few large kernels.

Neighbouring small tensors share a vector. A large one keeps its own, since joining would copy it.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.backend.platforms import by_platform, cpu_barrier

LARGE = 2**17  # Checkpoints hold the vectors, so another value would be another format.


def packed(transform: optax.GradientTransformation) -> optax.GradientTransformation:
    """The same steps as `transform`, which must not depend on the tensors' shapes."""

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        vectors, state = transform.update(_pack(gradient), state)
        return _unpack(vectors, like=gradient), state

    return optax.GradientTransformation(lambda params: transform.init(_pack(params)), update)


def global_norm(tree: Any) -> jax.Array:
    """An accelerator would launch a kernel for each tensor's sum."""
    return by_platform(tree, cpu=optax.tree.norm, accelerator=lambda x: optax.tree.norm(_pack(x)))


def groups(sizes: Sequence[int]) -> list[list[int]]:
    """For each vector, the indices of its tensors."""
    runs = itertools.groupby(range(len(sizes)), lambda i: i if sizes[i] >= LARGE else None)
    return [list(indices) for _, indices in runs]


def _pack(tree: Any) -> list[jax.Array]:
    # Flat before they are joined, or a CPU copies them an element at a time.
    flat = cpu_barrier([x.ravel() for x in jax.tree.leaves(tree)])
    return [jnp.concatenate([flat[i] for i in group]) for group in groups([x.size for x in flat])]


def _unpack(vectors: Any, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    sizes, flat = [x.size for x in leaves], []
    for vector, group in zip(vectors, groups(sizes), strict=True):
        flat += jnp.split(vector, np.cumsum([sizes[i] for i in group[:-1]], dtype=int))
    return jax.tree.unflatten(structure, map(jnp.reshape, flat, (x.shape for x in leaves)))
