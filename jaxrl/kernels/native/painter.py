"""Procgen's painter in C++. `painter.cc` gives the layout of a scene's parts."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.kernels.native import build


@functools.cache
def load() -> str:
    library = build.library((), False, "painter.cc")
    return build.register(library, "painter", ("forward",))[1][0]


def painting_by(load: Callable[[], str]) -> Callable[..., jax.Array]:
    """`load` names the kernel."""

    @jax.custom_batching.custom_vmap
    def paint(texels: jax.Array, backdrop: jax.Array, *parts: jax.Array) -> jax.Array:
        *frames, _, side = backdrop.shape
        result = jax.ShapeDtypeStruct((*frames, side, side, 3), jnp.uint8)
        return jax.ffi.ffi_call(load(), result)(texels, backdrop, *parts)

    @paint.def_vmap
    def paint_many(count: int, batched: list[bool], texels: jax.Array, *parts: jax.Array) -> Any:
        """One call for all the frames, which share their texels."""
        assert not batched[0]
        pairs = zip(parts, batched[1:], strict=True)
        stacked = (x if own else jax.lax.broadcast(x, [count]) for x, own in pairs)
        return paint(texels, *stacked), True

    return paint


paint = painting_by(load)
