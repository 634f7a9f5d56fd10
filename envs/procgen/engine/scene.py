"""What a frame shows, in integers: a backdrop, tiles over it, and sprites over those."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

ONE = 2**16
# As any part of a texel's index, it makes the sum negative, which stands for the clear texel.
NOTHING = -(2**29)
EVERY_OTHER_BYTE = np.uint32(0x00FF00FF)


class Backdrop(NamedTuple):
    """A pixel's texel is at the sum of its row's and its column's numbers."""

    rows: jax.Array
    columns: jax.Array

    @classmethod
    def of(cls, offset: Any, width: Any, rows: jax.Array, columns: jax.Array) -> "Backdrop":
        return cls(offset + row_starts(rows, width), columns)


class Taps(NamedTuple):
    """For each pixel along an axis, a tile that may be over it, and its part of a texel index."""

    cell: jax.Array
    texels: jax.Array
    """[size, pixel], for each size of picture."""


class Tiles(NamedTuple):
    offsets: jax.Array
    """[y, x]: where the picture of each cell in view starts."""
    sizes: jax.Array
    """[y, x]: which size that picture has."""
    rows: tuple[Taps, ...]
    columns: tuple[Taps, ...]


class Sprites(NamedTuple):
    """Pictures within boxes of pixels. u and v are the 16.16 texel of a box's top left pixel."""

    layer: jax.Array
    """0, 1, or -1 for one that is not drawn."""
    offset: jax.Array
    width: jax.Array
    height: jax.Array
    opacity: jax.Array
    left: jax.Array
    right: jax.Array
    top: jax.Array
    bottom: jax.Array
    u: jax.Array
    du_dx: jax.Array
    du_dy: jax.Array
    v: jax.Array
    dv_dx: jax.Array
    dv_dy: jax.Array


class Scene(NamedTuple):
    backdrop: Backdrop
    sprites: tuple[Sprites, ...]
    """Within a layer, later ones are drawn over earlier ones."""
    tiles: Tiles | None = None
    beneath: Sprites | None = None
    """Drawn before the tiles."""
    marks: Any = None
    """A frame of premultiplied colours, drawn between the tiles and the sprites."""
    gauges: Any = None
    """Another, drawn last."""


def colour(red: int, green: int, blue: int, alpha: int = 255) -> np.uint32:
    parts = [round(x * alpha / 255) for x in (red, green, blue)]
    return np.uint32(int.from_bytes(bytes([*parts, alpha]), "little"))


def with_gauges_over(scene: Scene, frame: jax.Array) -> Scene:
    """With an opaque or clear `frame` between its sprites and its own gauges."""
    return scene._replace(gauges=frame if scene.gauges is None else over(frame, scene.gauges))


def sprite_table(groups: Sequence[Sprites]) -> jax.Array:
    """[field, sprite]"""
    return jnp.concatenate([jnp.stack(group) for group in groups], axis=1)


def row_starts(rows: jax.Array, width: Any) -> jax.Array:
    return jnp.where(rows < 0, NOTHING, rows * width)


def over(below: jax.Array, above: jax.Array) -> jax.Array:
    return above + scaled(below, 255 - (above >> 24))


def scaled(colours: jax.Array, factor: jax.Array) -> jax.Array:
    """Each byte times `factor` / 255, rounded, two bytes at a time."""

    def two_bytes(pair: jax.Array) -> jax.Array:
        products = (pair & EVERY_OTHER_BYTE) * factor
        sums = products + ((products >> 8) & EVERY_OTHER_BYTE) + np.uint32(0x00800080)
        return (sums >> 8) & EVERY_OTHER_BYTE

    return two_bytes(colours) | (two_bytes(colours >> 8) << 8)
