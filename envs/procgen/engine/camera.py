"""Turns a world into a `Scene`: which pixels each picture covers, and which texels they take.

A picture covers the pixels from its rounded start to its rounded end. Texels are stepped through
in 16.16 fixed point from the first pixel's centre, and the nearest is taken.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine.arithmetic import HALF_TURN, divide, in_float64, mul, rounded
from envs.procgen.engine.art import Art
from envs.procgen.engine.entities import Entities, choose, last_row
from envs.procgen.engine.grid import cell_at
from envs.procgen.engine.scene import NOTHING, ONE, Backdrop, Sprites, Taps, Tiles, row_starts
from jaxrl.backend.platforms import cpu_barrier

# Tiles overlap by this share of a cell, so that no gap shows.
TILE_OVERLAP = np.float32(0.02)


class Span(NamedTuple):
    """A picture along one axis."""

    first: jax.Array
    end: jax.Array
    texel: jax.Array
    stride: jax.Array

    def of_one_texel(self) -> "Span":
        """A filled rectangle, which never loses a last pixel as a picture can."""
        return self._replace(texel=0 * self.texel, stride=0 * self.stride)

    def covers(self, side: int) -> jax.Array:
        """For each pixel, along a new last axis."""
        pixels = jnp.arange(side, dtype=jnp.int32)
        return (self.first[..., None] <= pixels) & (pixels < self.end[..., None])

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
    cut_out: Any = False,
    offset: Any = 0.0,
    shift: Any = 0.0,
    stretch: Any = 1.0,
    *,
    side: int,
) -> Span:
    """Of `size` texels. `offset` moves it by pixels, and `shift` and `stretch` by shares of it.

    A `cut_out` is a sprite or tile at full opacity. For these alone, as measured, the original
    rounds the stride down before it finds the first texel.
    """
    start, length = start + offset + mul(length, shift), mul(length, stretch)
    first, end = (jnp.clip(jnp.floor(x + 0.5), 0, side) for x in (start, start + length))
    # XLA would multiply by the reciprocal of a constant length, which can be a bit out.
    stride = rounded(size / (length + 0 * size)) * ONE
    texel = jnp.ceil((first + 0.5 - start) * jnp.where(cut_out > 0, jnp.floor(stride), stride)) - 1
    return Span(*(x.astype(jnp.int32) for x in (first, end, texel, jnp.floor(stride))))


class Box(NamedTuple):
    """In pixels, from the top left."""

    left: Any
    top: Any
    width: Any
    height: Any


class Camera:
    """Shows a square of `cells` around a point, on `side` pixels."""

    def __init__(
        self, art: Art, side: int, cells: int, centre: tuple[Any, Any] | None = None
    ) -> None:
        """Without a `centre`, the square starts at the origin."""
        self.art, self.side, self.cells = art, side, cells
        self._shows_outside = True
        self._centre = centre or (np.float32(cells / 2), np.float32(cells / 2))
        self._unit = np.float32(side) / np.float32(cells)
        self._view = np.float32(side) / self._unit
        self._left, self._bottom = (mul(self._unit, c - self._view / 2) for c in self._centre)

    @classmethod
    def following(
        cls, art: Art, side: int, cells: int, centre: tuple[Any, Any], world: tuple[int, int]
    ) -> "Camera":
        """Or without `center_agent`, one that shows all of a world so wide and high, alone."""
        if art.look.center_agent:
            return cls(art, side, cells, centre)
        camera = cls(art, side, max(world), (np.float32(world[0] / 2), np.float32(world[1] / 2)))
        camera._shows_outside = False
        return camera

    def backdrop(
        self, picture: jax.Array, shift: jax.Array, width: int, height: int | None = None
    ) -> Backdrop:
        """As tall as the world, and slid by `shift` of the width that it has to spare."""
        if not self.art.look.use_backgrounds:
            return self._black()
        offset, columns, rows = self.art.placement(picture)
        aspect, shape = self.art.aspect(picture), np.float32(width / (height := height or width))
        slide = -mul(shift, aspect - shape), divide(aspect, shape)
        across = span(
            self._screen_x(0), self._length(width), columns, False, 0.0, *slide, side=self.side
        )
        down = span(self._screen_y(height), self._length(height), rows, side=self.side)
        return Backdrop.of(
            offset, columns, down.texels(rows, self.side), across.texels(columns, self.side)
        )

    def repeating_backdrop(
        self, picture: jax.Array, left: jax.Array, top: float, length: float
    ) -> Backdrop:
        """Squares side by side from `left`, each at least as large as the frame. All in pixels."""
        if not self.art.look.use_backgrounds:
            return self._black()
        offset, width, height = self.art.placement(picture)
        in_view = jnp.floor(-left / length) + jnp.arange(-1, 2)
        across = span(left, length, width, False, 0.0, in_view, side=self.side)
        down = span(top, length, height, side=self.side).texels(height, self.side)
        return Backdrop.of(offset, width, down, across.texels(width, self.side).max(0))

    def stacked_backdrop(self, picture: jax.Array, width: int, height: int) -> Backdrop:
        """Squares as wide as the world, one above another up to `height`."""
        if not self.art.look.use_backgrounds:
            return self._black()
        offset, columns, rows = self.art.placement(picture)
        wide, tall = (float(np.float32(cells) * self._unit) for cells in (width, height))
        length, count = self._length(width), int(tall / wide)
        across = span(self._screen_x(0), length, columns, side=self.side).texels(columns, self.side)
        if count < height // width:  # Rounding has lost one, and the others are stretched.
            length = jnp.float32(tall / count)
        squares = np.arange(count)
        down = span(self._screen_y(height), length, rows, False, length * squares, side=self.side)
        return Backdrop.of(offset, columns, down.texels(rows, self.side).max(0), across)

    def tiles(
        self, cells: jax.Array, outside: int, pictures: Sequence[Any], one_size: bool = False
    ) -> Tiles:
        """`pictures` has one for each kind of cell, or None, as it must have for kind 0."""
        outside = outside if self._shows_outside else 0
        kinds, lefts, tops, length = self._cells_in_view(cells, outside)
        drawn = [picture for picture in pictures if picture is not None]
        starts = [NOTHING if x is None else self.art.placement(x)[0] for x in pictures]
        ranks = np.cumsum([picture is not None for picture in pictures], dtype=np.int32) - 1
        _, widths, heights = self.art.placement(jnp.array(drawn[: 1 if one_size else None]))
        rows = [
            Taps(tap.cell, row_starts(tap.texels, widths[:, None]))
            for tap in self._taps(tops, length, heights)
        ]
        columns = self._taps(lefts, length, widths)
        return Tiles(jnp.array(starts)[kinds], jnp.asarray(ranks)[kinds], tuple(rows), columns)

    def dots(self, cells: jax.Array, share: np.float32) -> jax.Array:
        """The pixels of a square in the middle of each of these cells, `share` of a tile across."""
        marked, lefts, tops, length = self._cells_in_view(cells, False)
        x, y = (
            last_row(
                span(x, length, 1, False, 0.0, (1 - share) / 2, share, side=self.side)
                .covers(self.side)
                .T
            )
            for x in (lefts, tops)
        )
        return marked[:, x][y] & (x >= 0) & (y >= 0)[:, None]

    def bar(self, x: Any, y: Any, width: Any, height: Any) -> jax.Array:
        """The pixels of a rectangle that is given in cells from the frame's top left."""
        across, down = (
            span(self._length(start), self._length(length), 1, side=self.side).covers(self.side)
            for start, length in ((x, width), (y, height))
        )
        return across & down[:, None]

    def box(self, entities: Entities) -> Box:
        left, top = (
            self._screen_x(entities.x - entities.rx),
            self._screen_y(entities.y + entities.ry),
        )
        return Box(left, top, self._length(2 * entities.rx), self._length(2 * entities.ry))

    def sprites(self, entities: Entities, layer: Any = 0, **taller: float) -> Sprites:
        """Layer 1 is drawn over layer 0. `taller` is a `shift` and a `stretch`, downward."""
        return self._sprites(entities, self.box(entities), layer, **taller)

    def badges(self, entities: Entities) -> Sprites:
        """Of things that stay on the screen, whose measures are shares of it from its top left."""
        edges = entities.x - entities.rx, entities.y + entities.ry, 2 * entities.rx, 2 * entities.ry
        return self._sprites(entities, Box(*(self._length(mul(self._view, x)) for x in edges)), 1)

    def strips(self, entities: Entities, aspect: Any, upright: Any, most: int) -> Sprites:
        """Each is drawn as a row of copies of about `aspect`, or if `upright` as a column.

        Those in view must have at most `most` copies between them.
        """
        if self.art.flat:
            return self.sprites(entities)
        box = self.box(entities)
        long, short = choose(upright, (box.height, box.width), (box.width, box.height))
        copies = jnp.maximum(_whole_times(long, short, aspect), 1)
        shown = entities.alive & (box.top < self.side) & (box.top + box.height > 0)
        shown &= (box.left < self.side) & (box.left + box.width > 0)
        ends, slots = (shown * copies).cumsum(), jnp.arange(most)
        owner = (ends <= slots[:, None]).sum(axis=1)
        columns = box, divide(long, copies), ends - copies, jnp.broadcast_to(upright, long.shape)
        box, length, first, upright = jax.tree.map(lambda x: x.at[owner].get(mode="clip"), columns)
        along = mul(length, slots - first)
        box = choose(upright, box._replace(height=length), box._replace(width=length))
        pieces = entities.at(owner)._replace(alive=slots < ends[-1], rotation=None, opacity=None)
        return self._sprites(pieces, box, 0, (along * ~upright, along * upright))

    def _sprites(
        self, entities: Entities, box: Box, layer: Any, nudge: Any = (0.0, 0.0), **taller: float
    ) -> Sprites:
        if self.art.flat:  # The original fills the bare box.
            entities, taller = entities._replace(rotation=None, opacity=None, mirrored=None), {}
        # Or a CPU would work each of these out again for every field of the result.
        entities, box = cpu_barrier((entities, box))
        offset, width, height = self.art.placement(entities.picture)
        opacity = 1 if entities.opacity is None else entities.opacity
        across = span(box.left, box.width, width, opacity == 1, nudge[0], side=self.side)
        down = span(box.top, box.height, height, opacity == 1, nudge[1], side=self.side, **taller)
        if self.art.flat:
            across, down = across.of_one_texel(), down.of_one_texel()
        (left, right, u, du), (top, bottom, v, dv) = across, down
        if entities.mirrored is not None:
            u, du = choose(entities.mirrored, (width * ONE - 1 - u, -du), (u, du))
        mapping: Any = left, right, top, bottom, u, du, 0, v, 0, dv
        if (angle := entities.rotation) is not None:
            reversed_ = width * ONE - u, -du, 0, height * ONE - v, 0, -dv
            mapping = choose(abs(angle) == HALF_TURN, (*mapping[:4], *reversed_), mapping)
            box = box._replace(
                top=box.top + box.height * taller.get("shift", 0),
                height=box.height * taller.get("stretch", 1),
            )
            turned = _turned(*box, angle, width, height, self.side)
            mapping = choose((angle != 0) & (abs(angle) != HALF_TURN), turned, mapping)
        strength = (jnp.asarray(256 * opacity).astype(jnp.int32) * 255) >> 8
        columns = jnp.where(entities.alive, layer, -1), offset, width, height, strength, *mapping
        return Sprites(*(x.astype(jnp.int32).ravel() for x in jnp.broadcast_arrays(*columns)))

    def _black(self) -> Backdrop:
        return Backdrop(*[jnp.full(self.side, NOTHING, jnp.int32)] * 2)

    def _length(self, cells: Any) -> jax.Array:
        return mul(jnp.float32(cells), self._unit)

    def _screen_x(self, x: Any) -> jax.Array:
        return self._length(x) - self._left

    def _screen_y(self, y: Any) -> jax.Array:
        return self._length(self._view - jnp.float32(y)) + self._bottom

    def _cells_in_view(self, cells: jax.Array, outside: Any) -> tuple[Any, ...]:
        """Their kinds by [y, x], where their tiles start across and down, and a tile's length."""
        xs, ys = (
            jnp.floor(c - self.cells / 2) - 1 + jnp.arange(self.cells + 3) for c in self._centre
        )
        lefts = self._screen_x(rounded(xs) - TILE_OVERLAP)
        tops = self._length(rounded(self._view - rounded(ys + 1)) - TILE_OVERLAP) + self._bottom
        length = (1 + 2 * TILE_OVERLAP) * self._unit
        xs, ys = cpu_barrier((xs, ys))
        return cpu_barrier(cell_at(cells, xs, ys[:, None], outside)), lefts, tops, length

    def _taps(self, starts: jax.Array, length: Any, sizes: jax.Array) -> tuple[Taps, Taps]:
        """Along one axis, a pixel lies under two tiles at most: the earlier, and the later."""
        tiles = cpu_barrier(span(starts, length, sizes[:, None], True, side=self.side))
        tiles, pixels = tiles.of_one_texel() if self.art.flat else tiles, jnp.arange(self.side)
        later = jnp.maximum(last_row(tiles.covers(self.side)[0].T), 1)
        texels = tiles.texels(sizes[:, None, None], self.side)
        return Taps(later - 1, texels[:, later - 1, pixels]), Taps(later, texels[:, later, pixels])


@in_float64
def _whole_times(long: jax.Array, short: jax.Array, aspect: jax.Array) -> jax.Array:
    return (long / (short * aspect)).astype(jnp.int32)


def _turned(
    left: Any, top: Any, across: Any, down: Any, angle: Any, width: Any, height: Any, side: int
) -> tuple[jax.Array, ...]:
    """The bounds and mapping of a rotated picture. It covers the pixels whose centres it holds."""
    cos, sin = cpu_barrier((jnp.cos(angle), jnp.sin(angle)))
    x, y = left + across / 2, top + down / 2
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
