"""Paints a `Scene` in plain JAX, as suits a GPU or TPU."""

from typing import Any

import jax
import jax.numpy as jnp

from envs.procgen.engine.scene import Scene, Sprites, Tiles, over, scaled, sprite_table
from jaxrl.backend.platforms import cpu_barrier


def by_whole_frames(texels: jax.Array, scene: Scene) -> jax.Array:
    """In a fixed number of steps, as suits a TPU: every pixel looks at everything."""
    canvas = _fetch(texels, scene.backdrop.rows[:, None] + scene.backdrop.columns)
    if scene.beneath:
        canvas = _with_sprites(texels, canvas, sprite_table([scene.beneath]))
    if scene.tiles:
        canvas = _with_tiles(texels, canvas, scene.tiles)
    if scene.marks is not None:
        canvas = over(canvas, scene.marks)
    canvas = _with_sprites(texels, canvas, sprite_table(scene.sprites))
    if scene.gauges is not None:
        canvas = over(canvas, scene.gauges)
    return jax.lax.bitcast_convert_type(canvas, jnp.uint8)[..., :3]


def _with_tiles(texels: jax.Array, canvas: jax.Array, tiles: Tiles) -> jax.Array:
    """Tiles overlap, so a pixel may lie under four."""
    for column in tiles.columns:
        sizes = tiles.sizes[:, column.cell]
        starts = tiles.offsets[:, column.cell] + _of_size(sizes, column.texels)
        for row in tiles.rows:
            index = starts[row.cell] + _of_size(sizes[row.cell], row.texels[..., None])
            canvas = over(canvas, _fetch(texels, index))
    return canvas


def _with_sprites(texels: jax.Array, canvas: jax.Array, table: jax.Array) -> jax.Array:
    ys, xs = jnp.indices(canvas.shape, jnp.int32, sparse=True)

    def add_sprite(layers: Any, column: jax.Array) -> tuple[Any, None]:
        sprite = Sprites(*column)
        colours = jnp.where(sprite.layer >= 0, _colours(texels, sprite, xs, ys), 0)
        return over(layers, colours), None

    in_order = table[:, jnp.argsort(Sprites(*table).layer, stable=True)]
    return jax.lax.scan(add_sprite, canvas, in_order.T, unroll=8)[0]


def _colours(texels: jax.Array, sprite: Sprites, xs: jax.Array, ys: jax.Array) -> jax.Array:
    dx, dy = xs - sprite.left, ys - sprite.top
    u = (sprite.u + sprite.du_dx * dx + sprite.du_dy * dy) >> 16
    v = (sprite.v + sprite.dv_dx * dx + sprite.dv_dy * dy) >> 16
    in_box = (dx >= 0) & (xs < sprite.right) & (dy >= 0) & (ys < sprite.bottom)
    in_picture = (u >= 0) & (u < sprite.width) & (v >= 0) & (v < sprite.height)
    index = jnp.where(in_box & in_picture, sprite.offset + v * sprite.width + u, 0)
    return scaled(_fetch(texels, index), sprite.opacity.astype(jnp.uint32))


def _of_size(sizes: jax.Array, choices: jax.Array) -> jax.Array:
    chosen = choices[0]
    for size in range(1, len(choices)):
        chosen = jnp.where(sizes == size, choices[size], chosen)
    return chosen


def _fetch(texels: jax.Array, index: jax.Array) -> jax.Array:
    """Behind a barrier, or the arithmetic that follows is not vectorised either."""
    colours = texels.at[index].get(mode="clip", wrap_negative_indices=False)
    return cpu_barrier(colours)
