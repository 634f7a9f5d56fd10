"""A world's cells, as an array of kinds that is indexed by [y, x]."""

from typing import Any

import jax
import jax.numpy as jnp


def cell_at(cells: jax.Array, x: jax.Array, y: jax.Array, outside: int) -> jax.Array:
    """The kind of cell that each point lies in."""
    height, width = cells.shape
    column, row = (jnp.floor(v).astype(jnp.int32) for v in (x, y))
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return jnp.where(inside, cells.ravel().at[row * width + column].get(mode="clip"), outside)


def filled(cells: jax.Array, x: Any, y: Any, width: Any, height: Any, kind: Any) -> jax.Array:
    """With a rectangle set, from its lower left cell. One with no width changes nothing."""
    rows, columns = jnp.ogrid[: cells.shape[0], : cells.shape[1]]
    inside = (columns >= x) & (columns < x + width) & (rows >= y) & (rows < y + height)
    return jnp.where(inside, jnp.asarray(kind, cells.dtype), cells)
