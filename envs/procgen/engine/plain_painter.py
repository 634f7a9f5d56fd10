"""Paints a `Scene` in plain JAX, as suits a GPU or TPU."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from envs.procgen.engine.entities import last_row
from envs.procgen.engine.scene import Scene, Sprites, Tiles, over, scaled, sprite_table
from jaxrl.backend.platforms import cpu_barrier

# Up to this many, every pixel looks at every sprite.
FEW_SPRITES = 64
# In random play, 41 sprites lie over one of coinrun's patches in one frame of a thousand.
PATCH, USUAL_DEPTH, FURTHER_DEPTH = 8, 48, 4


def by_whole_frames(texels: jax.Array, scene: Scene) -> jax.Array:
    """An RGB frame, from a few passes over all of its pixels."""
    canvas = _fetch(texels, scene.backdrop.rows[:, None] + scene.backdrop.columns)
    if scene.beneath:
        canvas = _with_sprites(texels, canvas, [scene.beneath])
    if scene.tiles:
        canvas = _with_tiles(texels, canvas, scene.tiles)
    if scene.marks is not None:
        canvas = over(canvas, scene.marks)
    canvas = _with_sprites(texels, canvas, scene.sprites)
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


def _with_sprites(texels: jax.Array, canvas: jax.Array, groups: Sequence[Sprites]) -> jax.Array:
    table = sprite_table(groups)
    if table.shape[1] > FEW_SPRITES and len(canvas) % PATCH == 0:
        return _by_patches(texels, canvas, Sprites(*table))
    in_order = table[:, jnp.argsort(Sprites(*table).layer, stable=True)]
    ys, xs = jnp.indices(canvas.shape, jnp.int32, sparse=True)
    return _all_over(canvas, _colours(texels, Sprites(*in_order[..., None, None]), xs, ys))


def _by_patches(texels: jax.Array, canvas: jax.Array, sprites: Sprites) -> jax.Array:
    """A pixel looks only at the sprites that reach its square of the frame."""
    shape = (len(canvas) // PATCH, PATCH) * 2
    depths = _depths(sprites, len(canvas))
    # Without the barrier, XLA stores the terms that a row of pixels shares.
    ys, xs = jax.lax.optimization_barrier(jnp.indices(canvas.shape, jnp.int32).reshape(2, *shape))

    def with_next(count: int, painted: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        patches, done = painted
        wanted = done + jnp.arange(count, dtype=jnp.int16)
        rows = last_row(depths == wanted[:, None, None, None])[:, :, None, :, None]
        reaching = Sprites(*(x.at[rows].get(mode="clip") for x in sprites))
        reaching = reaching._replace(layer=jnp.where(rows < 0, -1, 0))
        return _all_over(patches, _colours(texels, reaching, xs, ys)), done + count

    painted = with_next(USUAL_DEPTH, (canvas.reshape(shape), jnp.int16(0)))
    deepest, with_more = depths.max(), functools.partial(with_next, FURTHER_DEPTH)
    with jax.named_scope("deep_sprites"):
        patches, _ = jax.lax.while_loop(lambda x: x[1] <= deepest, with_more, painted)
    return patches.reshape(canvas.shape)


def _depths(sprites: Sprites, side: int) -> jax.Array:
    """[y, x, sprite]: how many others it is drawn over in that patch, or -1 if it is not there."""
    edges = jnp.arange(0, side, PATCH, dtype=jnp.int32)[:, None]
    across = (sprites.left < edges + PATCH) & (sprites.right > edges)
    down = (sprites.top < edges + PATCH) & (sprites.bottom > edges) & (sprites.layer >= 0)
    reaches, count = down[:, None] & across, len(sprites.layer)
    order = count * sprites.layer + jnp.arange(count, dtype=jnp.int32)
    # One exact product does the work of a sort and a running sum.
    factors = (x.astype(jnp.bfloat16) for x in (reaches, order[:, None] < order))
    below = jnp.matmul(*factors, preferred_element_type=jnp.float32)
    return jnp.where(reaches, below.astype(jnp.int16), -1)


def _all_over(canvas: jax.Array, layers: jax.Array) -> jax.Array:
    return functools.reduce(jax.jit(over), jnp.unstack(layers), canvas)


def _colours(texels: jax.Array, sprite: Sprites, xs: jax.Array, ys: jax.Array) -> jax.Array:
    dx, dy = xs - sprite.left, ys - sprite.top
    u = (sprite.u + sprite.du_dx * dx + sprite.du_dy * dy) >> 16
    v = (sprite.v + sprite.dv_dx * dx + sprite.dv_dy * dy) >> 16
    in_box = (dx >= 0) & (xs < sprite.right) & (dy >= 0) & (ys < sprite.bottom)
    in_picture = (u >= 0) & (u < sprite.width) & (v >= 0) & (v < sprite.height)
    index = jnp.where(
        (sprite.layer >= 0) & in_box & in_picture, sprite.offset + v * sprite.width + u, 0
    )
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
