"""A world's cells, as an array of kinds that is indexed by [y, x]."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# To a cell's neighbours, as x and y, in the order in which ties between them are broken.
STEPS = np.array([(-1, 0), (0, -1), (0, 1), (1, 0)], np.int32)


def cell_at(cells: jax.Array, x: jax.Array, y: jax.Array, outside: int) -> jax.Array:
    """The kind of cell that each point lies in."""
    height, width = cells.shape
    column, row = (jnp.floor(v).astype(jnp.int32) for v in (x, y))
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return jnp.where(inside, cells.ravel().at[row * width + column].get(mode="clip"), outside)


def indices_of(shape: tuple[int, ...]) -> jax.Array:
    return jnp.arange(shape[0] * shape[1], dtype=jnp.int32).reshape(shape)


def centre_of(index: Any, width: int) -> dict[str, jax.Array]:
    """The x and y of the middle of cells."""
    return {"x": index % width + 0.5, "y": index // width + 0.5}


def beside(cells: jax.Array, dx: int, dy: int, outside: Any) -> jax.Array:
    """For each cell, the one that lies so far from it."""
    return jax.lax.pad(cells, jnp.asarray(outside, cells.dtype), [(-dy, dy, 0), (-dx, dx, 0)])


def neighbours(cells: jax.Array, outside: Any) -> jax.Array:
    """[step, y, x]"""
    return jnp.stack([beside(cells, dx, dy, outside) for dx, dy in STEPS.tolist()])


def filled(cells: jax.Array, x: Any, y: Any, width: Any, height: Any, kind: Any) -> jax.Array:
    """With a rectangle set, from its lower left cell. One with no width changes nothing."""
    rows, columns = jnp.ogrid[: cells.shape[0], : cells.shape[1]]
    inside = (columns >= x) & (columns < x + width) & (rows >= y) & (rows < y + height)
    return jnp.where(inside, jnp.asarray(kind, cells.dtype), cells)
