"""Paints a `Scene` in integers: a backdrop, tiles over it, and sprites over those."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.backend.platforms import cpu_barrier
from jaxrl.kernels.cuda import painter as cuda
from jaxrl.kernels.cuda.build import has_gpu, switched_on
from jaxrl.kernels.native import painter as native
from jaxrl.kernels.native.build import BuildError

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
    return scene._replace(gauges=frame if scene.gauges is None else _over(frame, scene.gauges))


def paint(texels: jax.Array, scene: Scene) -> jax.Array:
    """An RGB frame. Every way gives the same bits."""
    kernels = {"cpu": native} | ({"cuda": cuda} if switched_on() and has_gpu() else {})
    ways = {}
    for platform, kernel in kernels.items():
        try:
            kernel.load()
            ways[platform] = functools.partial(natively, kernel=kernel.paint)
        except BuildError as error:
            if platform == "cuda" or jax.default_backend() == "cpu":
                warnings.warn(
                    f"Procgen's frames are painted slowly in plain JAX: {error}.", stacklevel=1
                )
    return jax.lax.platform_dependent(texels, scene, **ways, default=by_whole_frames)


def natively(texels: jax.Array, scene: Scene, kernel: Any = native.paint) -> jax.Array:
    """By a kernel, which skips what does not show."""
    cells = taps = beneath = jnp.zeros(0, jnp.int32)
    if tiles := scene.tiles:
        cells = jnp.stack([tiles.offsets, tiles.sizes])
        taps = jnp.stack([jnp.vstack(tap) for tap in (*tiles.rows, *tiles.columns)])
    if scene.beneath:
        beneath = _table([scene.beneath])
    overlays = (jnp.zeros(0, jnp.uint32) if x is None else x for x in (scene.marks, scene.gauges))
    backdrop, sprites = jnp.stack(scene.backdrop), _table(scene.sprites)
    return kernel(texels, backdrop, cells, taps, sprites, beneath, *overlays)


def by_whole_frames(texels: jax.Array, scene: Scene) -> jax.Array:
    """In a fixed number of steps, as suits a TPU: every pixel looks at everything."""
    canvas = _fetch(texels, scene.backdrop.rows[:, None] + scene.backdrop.columns)
    if scene.beneath:
        canvas = _with_sprites(texels, canvas, _table([scene.beneath]))
    if scene.tiles:
        canvas = _with_tiles(texels, canvas, scene.tiles)
    if scene.marks is not None:
        canvas = _over(canvas, scene.marks)
    canvas = _with_sprites(texels, canvas, _table(scene.sprites))
    if scene.gauges is not None:
        canvas = _over(canvas, scene.gauges)
    return jax.lax.bitcast_convert_type(canvas, jnp.uint8)[..., :3]


def _table(groups: Sequence[Sprites]) -> jax.Array:
    """[field, sprite]"""
    return jnp.concatenate([jnp.stack(group) for group in groups], axis=1)


def _with_tiles(texels: jax.Array, canvas: jax.Array, tiles: Tiles) -> jax.Array:
    """Tiles overlap, so a pixel may lie under four."""
    for column in tiles.columns:
        sizes = tiles.sizes[:, column.cell]
        starts = tiles.offsets[:, column.cell] + _of_size(sizes, column.texels)
        for row in tiles.rows:
            index = starts[row.cell] + _of_size(sizes[row.cell], row.texels[..., None])
            canvas = _over(canvas, _fetch(texels, index))
    return canvas


def _with_sprites(texels: jax.Array, canvas: jax.Array, table: jax.Array) -> jax.Array:
    ys, xs = jnp.indices(canvas.shape, jnp.int32, sparse=True)

    def add_sprite(layers: Any, column: jax.Array) -> tuple[Any, None]:
        sprite = Sprites(*column)
        colours = jnp.where(sprite.layer >= 0, _colours(texels, sprite, xs, ys), 0)
        return _over(layers, colours), None

    in_order = table[:, jnp.argsort(Sprites(*table).layer, stable=True)]
    return jax.lax.scan(add_sprite, canvas, in_order.T, unroll=8)[0]


def _colours(texels: jax.Array, sprite: Sprites, xs: jax.Array, ys: jax.Array) -> jax.Array:
    dx, dy = xs - sprite.left, ys - sprite.top
    u = (sprite.u + sprite.du_dx * dx + sprite.du_dy * dy) >> 16
    v = (sprite.v + sprite.dv_dx * dx + sprite.dv_dy * dy) >> 16
    in_box = (dx >= 0) & (xs < sprite.right) & (dy >= 0) & (ys < sprite.bottom)
    in_picture = (u >= 0) & (u < sprite.width) & (v >= 0) & (v < sprite.height)
    index = jnp.where(in_box & in_picture, sprite.offset + v * sprite.width + u, 0)
    return _scaled(_fetch(texels, index), sprite.opacity.astype(jnp.uint32))


def _of_size(sizes: jax.Array, choices: jax.Array) -> jax.Array:
    chosen = choices[0]
    for size in range(1, len(choices)):
        chosen = jnp.where(sizes == size, choices[size], chosen)
    return chosen


def row_starts(rows: jax.Array, width: Any) -> jax.Array:
    return jnp.where(rows < 0, NOTHING, rows * width)


def _fetch(texels: jax.Array, index: jax.Array) -> jax.Array:
    """Behind a barrier, or the arithmetic that follows is not vectorised either."""
    colours = texels.at[index].get(mode="clip", wrap_negative_indices=False)
    return cpu_barrier(colours)


def _over(below: jax.Array, above: jax.Array) -> jax.Array:
    return above + _scaled(below, 255 - (above >> 24))


def _scaled(colours: jax.Array, factor: jax.Array) -> jax.Array:
    """Each byte times `factor` / 255, rounded, two bytes at a time."""

    def two_bytes(pair: jax.Array) -> jax.Array:
        products = (pair & EVERY_OTHER_BYTE) * factor
        sums = products + ((products >> 8) & EVERY_OTHER_BYTE) + np.uint32(0x00800080)
        return (sums >> 8) & EVERY_OTHER_BYTE

    return two_bytes(colours) | (two_bytes(colours >> 8) << 8)
