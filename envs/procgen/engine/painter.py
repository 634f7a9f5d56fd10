"""Chooses what paints a `Scene`: a kernel, or plain JAX."""

import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp

from envs.procgen.engine.plain_painter import by_whole_frames
from envs.procgen.engine.random_scenes import random_scenes
from envs.procgen.engine.scene import Scene, sprite_table
from jaxrl.kernels.cuda import build as cuda_build
from jaxrl.kernels.cuda import painter as cuda
from jaxrl.kernels.cuda import verdicts
from jaxrl.kernels.cuda.trial import Trial
from jaxrl.kernels.native import painter as native
from jaxrl.kernels.native.build import BuildError
from jaxrl.support.progress import say

PAINTER_TRIAL = "envs.procgen.engine.painter:painter_trial"
TRIAL_FRAMES = 256

_say_once = functools.cache(say)


def paint(texels: jax.Array, scene: Scene) -> jax.Array:
    """An RGB frame. Every way gives the same bits."""
    ways: dict[str, Any] = {}
    try:
        native.load()
        ways["cpu"] = natively
    except BuildError as error:
        if jax.default_backend() == "cpu":
            warnings.warn(
                f"Procgen's frames are painted slowly in plain JAX: {error}.", stacklevel=1
            )
    if cuda_build.has_gpu():
        if reason := _against_cuda():
            _say_once(f"The CUDA painter is not used ({reason}), so XLA's runs.")
        else:
            ways["cuda"] = in_cuda
    return jax.lax.platform_dependent(texels, scene, **ways, default=by_whole_frames)


def _against_cuda() -> str | None:
    if jax.process_count() > 1:  # They must compile one program, and cannot confer while tracing.
        return "there are several hosts"
    if not (verdict := verdicts.verdict(PAINTER_TRIAL)).wins:
        return verdict.reason
    try:
        cuda.load()
    except BuildError as error:
        return str(error)
    return None


def painter_trial(count: int = TRIAL_FRAMES) -> Trial:
    inputs = jax.device_put(random_scenes(count))
    ours, xla = (
        functools.partial(jax.jit(jax.vmap(way, (None, 0))), *inputs)
        for way in (in_cuda, by_whole_frames)
    )
    return Trial(bool((ours() == xla()).all()), ours, xla)


def in_cuda(texels: jax.Array, scene: Scene) -> jax.Array:
    return natively(texels, scene, cuda.paint)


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
