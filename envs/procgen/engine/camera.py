"""Turns a world into a `Scene`: which pixels each picture covers, and which texels they take.

A picture covers the pixels from its rounded start to its rounded end. Texels are stepped through
in 16.16 fixed point from the first pixel's centre, and the nearest is taken.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine.arithmetic import in_float64, mul, rounded
from envs.procgen.engine.art import Art
from envs.procgen.engine.entities import Entities, choose, last_row
from envs.procgen.engine.grid import cell_at
from envs.procgen.engine.painter import NOTHING, ONE, Backdrop, Sprites, Taps, Tiles

# Tiles overlap by this share of a cell, so that no gap shows.
TILE_OVERLAP = np.float32(0.02)


class Span(NamedTuple):
    """A picture along one axis."""

    first: jax.Array
    end: jax.Array
    texel: jax.Array
    stride: jax.Array

    def texels(self, size: Any, side: int) -> jax.Array:
        """For each pixel, along a new last axis, or NOTHING."""
        first, end, texel, stride = (x[..., None] for x in self)
        pixels = jnp.arange(side, dtype=jnp.int32)
        texels = (texel + stride * (pixels - first)) // ONE
        return jnp.where((first <= pixels) & (pixels < end) & (texels < size), texels, NOTHING)


@in_float64
def span(
    start: Any,
    length: Any,
    size: Any,
    shift: Any = 0.0,
    stretch: Any = 1.0,
    *,
    side: int,
    cut_out: bool = False,
) -> Span:
    """Of `size` texels. `shift` and `stretch` move and scale it, by shares of its length.

    A `cut_out` is a sprite or tile at full opacity. For these alone, as measured, the original
    rounds the stride down before it finds the first texel.
    """
    start, length = start + mul(length, shift), mul(length, stretch)
    first, end = (jnp.clip(jnp.floor(x + 0.5), 0, side) for x in (start, start + length))
    stride = rounded(size / length) * ONE
    texel = jnp.ceil((first + 0.5 - start) * (jnp.floor(stride) if cut_out else stride)) - 1
    return Span(*(x.astype(jnp.int32) for x in (first, end, texel, jnp.floor(stride))))


class Camera:
    """Shows a square of `cells` around a point, on `side` pixels."""

    def __init__(
        self, art: Art, side: int, cells: int, centre: tuple[Any, Any] | None = None
    ) -> None:
        """Without a `centre`, the square starts at the origin."""
        self.art, self.side, self._cells = art, side, cells
        self._centre = centre or (np.float32(cells / 2), np.float32(cells / 2))
        self._unit = np.float32(side) / np.float32(cells)
        self._view = np.float32(side) / self._unit
        self._left, self._bottom = (mul(self._unit, c - self._view / 2) for c in self._centre)

    def backdrop(self, picture: jax.Array, shift: jax.Array, world: int) -> Backdrop:
        """As tall as a square `world`, and slid by `shift` of the width that it has to spare."""
        offset, width, height = self.art.placement(picture)
        aspect, length = self.art.aspect(picture), np.float32(world) * self._unit
        slide = -mul(shift, aspect - 1)
        across = span(self._screen_x(0), length, width, slide, aspect, side=self.side)
        down = span(self._screen_y(world), length, height, side=self.side)
        return Backdrop.of(
            offset, width, down.texels(height, self.side), across.texels(width, self.side)
        )

    def repeating_backdrop(
        self, picture: jax.Array, left: jax.Array, top: float, length: float
    ) -> Backdrop:
        """Squares side by side from `left`, each at least as large as the frame. All in pixels."""
        offset, width, height = self.art.placement(picture)
        in_view = jnp.floor(-left / length) + jnp.arange(-1, 2)
        across = span(left, length, width, in_view, side=self.side).texels(width, self.side)
        down = span(top, length, height, side=self.side).texels(height, self.side)
        return Backdrop.of(offset, width, down, across.max(0))

    def tiles(self, cells: jax.Array, outside: int, pictures: jax.Array, like: int) -> Tiles:
        """`pictures` has one for each kind of cell, or -1. All are the size of picture `like`."""
        xs, ys = (
            jnp.floor(c - self._cells / 2) - 1 + jnp.arange(self._cells + 3) for c in self._centre
        )
        shown = pictures[cell_at(cells, xs, ys[:, None], outside)]
        offsets = jnp.where(shown < 0, NOTHING, self.art.placement(shown)[0])
        width, height = int(self.art.widths[like]), int(self.art.heights[like])
        length = (1 + 2 * TILE_OVERLAP) * self._unit
        left = self._screen_x(rounded(xs) - TILE_OVERLAP)
        across = span(left, length, width, side=self.side, cut_out=True)
        top = mul(rounded(self._view - rounded(ys + 1)) - TILE_OVERLAP, self._unit) + self._bottom
        down = span(top, length, height, side=self.side, cut_out=True)
        return Tiles(offsets, width, self._taps(down, height), self._taps(across, width))

    def sprites(
        self, entities: Entities, opacity: Any = None, layer: Any = 0, **taller: float
    ) -> Sprites:
        """Layer 1 is drawn over layer 0. `taller` is a `shift` and a `stretch`, downward."""
        offset, width, height = self.art.placement(entities.picture)
        left, top = (
            self._screen_x(entities.x - entities.rx),
            self._screen_y(entities.y + entities.ry),
        )
        box = left, top, mul(2 * entities.rx, self._unit), mul(2 * entities.ry, self._unit)
        solid = opacity is None
        across = span(left, box[2], width, side=self.side, cut_out=solid)
        down = span(top, box[3], height, side=self.side, cut_out=solid, **taller)
        u, du = across.texel, across.stride
        if entities.mirrored is not None:
            u, du = choose(entities.mirrored, (width * ONE - 1 - u, -du), (u, du))
        mapping = (
            across.first,
            across.end,
            down.first,
            down.end,
            u,
            du,
            0,
            down.texel,
            0,
            down.stride,
        )
        if entities.rotation is not None:
            turned = _turned(*box, entities.rotation, width, height, self.side)
            mapping = choose(entities.rotation != 0, turned, mapping)
        strength = 255 if solid else (jnp.asarray(256 * opacity).astype(jnp.int32) * 255) >> 8
        columns = jnp.where(entities.alive, layer, -1), offset, width, height, strength, *mapping
        return Sprites(*(x.astype(jnp.int32).ravel() for x in jnp.broadcast_arrays(*columns)))

    def _screen_x(self, x: Any) -> jax.Array:
        return mul(jnp.float32(x), self._unit) - self._left

    def _screen_y(self, y: Any) -> jax.Array:
        return mul(self._view - jnp.float32(y), self._unit) + self._bottom

    def _taps(self, tiles: Span, size: int) -> tuple[Taps, Taps]:
        """Along one axis, a pixel lies under two tiles at most: the earlier, and the later."""
        texels = tiles.texels(size, self.side).T
        later = jnp.maximum(last_row(texels >= 0), 1)
        pixels = jnp.arange(self.side)
        return Taps(later - 1, texels[pixels, later - 1]), Taps(later, texels[pixels, later])


def _turned(
    left: Any, top: Any, across: Any, down: Any, angle: Any, width: Any, height: Any, side: int
) -> tuple[jax.Array, ...]:
    """The bounds and mapping of a rotated picture. It covers the pixels whose centres it holds."""
    cos, sin, x, y = jnp.cos(angle), jnp.sin(angle), left + across / 2, top + down / 2
    reach_x = (abs(cos) * across + abs(sin) * down) / 2
    reach_y = (abs(sin) * across + abs(cos) * down) / 2
    edges = x - reach_x, x + reach_x, y - reach_y, y + reach_y
    bounds = [jnp.clip(jnp.floor(edge + 0.5), 0, side) for edge in edges]
    dx, dy = bounds[0] + 0.5 - x, bounds[2] + 0.5 - y
    du, dv = ONE * width / across, ONE * height / down
    u = ONE / 2 * width + du * (cos * dx + sin * dy)
    v = ONE / 2 * height + dv * (cos * dy - sin * dx)
    mapping = *bounds, u, du * cos, du * sin, v, -dv * sin, dv * cos
    return tuple(value.astype(jnp.int32) for value in mapping)
