"""Chooses what paints a `Scene`: a kernel, or plain JAX."""

import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp

from envs.procgen.engine.plain_painter import by_whole_frames
from envs.procgen.engine.scene import Scene, sprite_table
from jaxrl.kernels.cuda import painter as cuda
from jaxrl.kernels.cuda.build import has_gpu, switched_on
from jaxrl.kernels.native import painter as native
from jaxrl.kernels.native.build import BuildError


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
        beneath = sprite_table([scene.beneath])
    overlays = (jnp.zeros(0, jnp.uint32) if x is None else x for x in (scene.marks, scene.gauges))
    backdrop, sprites = jnp.stack(scene.backdrop), sprite_table(scene.sprites)
    return kernel(texels, backdrop, cells, taps, sprites, beneath, *overlays)
