"""Paints a `Scene` in integers: a backdrop, tiles over it, and sprites over those."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.platforms import cpu_barrier

ONE = 2**16
# As any part of a texel's index, it makes the sum negative, which stands for the clear texel.
NOTHING = -(2**29)
PATCHES_ACROSS, PATCHES_AT_ONCE = 8, 8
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


def paint(texels: jax.Array, scene: Scene) -> jax.Array:
    """An RGB frame. A CPU does least work for each frame in turn, and an accelerator for all."""
    sprites = jnp.concatenate([jnp.stack(group) for group in scene.sprites], axis=1)
    return jax.lax.platform_dependent(
        texels,
        scene._replace(sprites=()),
        sprites,
        cpu=jax.custom_batching.sequential_vmap(functools.partial(paint_with, by_patches)),
        default=functools.partial(paint_with, by_whole_frames),
    )


def paint_with(add_sprites: Any, texels: jax.Array, scene: Scene, sprites: jax.Array) -> jax.Array:
    def ground(hidden: Any) -> jax.Array:
        index = scene.backdrop.rows[:, None] + scene.backdrop.columns
        canvas = _fetch(texels, jnp.where(hidden, 0, index))
        return add_sprites(texels, canvas, jnp.stack(scene.beneath)) if scene.beneath else canvas

    if not scene.tiles:
        canvas = ground(hidden=False)
    elif add_sprites is by_patches:
        canvas = _with_top_tiles(texels, _tile_layers(scene.tiles), ground)
    else:
        canvas = _with_all_tiles(texels, _tile_layers(scene.tiles), ground(hidden=False))
    if scene.marks is not None:
        canvas = _over(canvas, scene.marks)
    canvas = add_sprites(texels, canvas, sprites)
    if scene.gauges is not None:
        canvas = _over(canvas, scene.gauges)
    return jax.lax.bitcast_convert_type(canvas, jnp.uint8)[..., :3]


def _tile_layers(tiles: Tiles) -> list[jax.Array]:
    """Frames of texels, lowest first. Tiles overlap, so a pixel may lie under four."""
    layers = []
    for column in tiles.columns:
        sizes = tiles.sizes[:, column.cell]
        starts = cpu_barrier(tiles.offsets[:, column.cell] + _of_size(sizes, column.texels))
        for row in tiles.rows:
            layers.append(starts[row.cell] + _of_size(sizes[row.cell], row.texels[..., None]))
    return cpu_barrier(layers)


def _with_all_tiles(texels: jax.Array, layers: Any, canvas: jax.Array) -> jax.Array:
    for layer in layers:
        canvas = cpu_barrier(_over(canvas, _fetch(texels, layer)))
    return canvas


def _with_top_tiles(texels: jax.Array, layers: Any, ground: Any) -> jax.Array:
    """The same, but it reads only what shows: seldom more than the top tile or the backdrop."""
    top, stacked = layers[0], False
    for layer in layers[1:]:
        top, stacked = jnp.where(layer > 0, layer, top), stacked | ((layer > 0) & (top > 0))
    colours = _fetch(texels, cpu_barrier(top))
    canvas = ground(hidden=(opaque := colours >> 24 == 255))
    return jax.lax.cond(
        (stacked & ~opaque).any(),
        lambda: _with_all_tiles(texels, layers, canvas),
        lambda: _over(canvas, colours),
    )


def by_patches(texels: jax.Array, canvas: jax.Array, table: jax.Array) -> jax.Array:
    """Cuts the sprites that show into small squares, and blends in one after another."""
    sprites, size = Sprites(*table), len(canvas) // PATCHES_ACROSS
    across = (sprites.right - sprites.left + size - 1) // size
    patches = across * ((sprites.bottom - sprites.top + size - 1) // size)
    counts = jnp.concatenate([jnp.where(sprites.layer == layer, patches, 0) for layer in (0, 1)])
    ends = counts.cumsum()

    def add_some(round_: jax.Array, canvas: jax.Array) -> jax.Array:
        patch = round_ * PATCHES_AT_ONCE + jnp.arange(PATCHES_AT_ONCE)
        turn = jnp.searchsorted(ends, patch, "right", method="scan_unrolled")
        sprite = Sprites(*table[:, (which := turn % len(across)), None, None])
        row, column = jnp.divmod(ends[turn] - 1 - patch, jnp.maximum(across[which], 1))
        top, left = (
            sprite.top + row[:, None, None] * size,
            sprite.left + column[:, None, None] * size,
        )
        ys, xs = top + jnp.arange(size)[:, None], left + jnp.arange(size)
        colours = jnp.where((patch < ends[-1])[:, None, None], _colours(texels, sprite, xs, ys), 0)
        colours, corners = cpu_barrier((colours, jnp.stack([top, left]).reshape(2, -1)))
        for i in range(PATCHES_AT_ONCE):
            corner = corners[0, i].astype(jnp.uint32), corners[1, i].astype(jnp.uint32)
            below = jax.lax.dynamic_slice(canvas, corner, (size, size))
            canvas = jax.lax.dynamic_update_slice(canvas, _over(below, colours[i]), corner)
        return canvas

    rounds = (ends[-1] + PATCHES_AT_ONCE - 1) // PATCHES_AT_ONCE
    return jax.lax.fori_loop(0, rounds, add_some, jnp.pad(canvas, (0, size)))[:-size, :-size]


def by_whole_frames(texels: jax.Array, canvas: jax.Array, table: jax.Array) -> jax.Array:
    """The same frame in a fixed number of steps: every pixel looks at every sprite."""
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
