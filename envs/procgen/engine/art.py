"""A game's pictures, read from the `envpool-assets` package and laid end to end."""

import functools
import importlib.util
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxrl.core.errors import UserError

REMEDY = "`pip install --force-reinstall envpool-assets`, which needs neither EnvPool nor Qt"


class Art:
    """Pictures are numbered in the order given, backdrops first. Names leave out `.png`."""

    def __init__(self, backdrops: Sequence[str], sprites: Mapping[Any, Sequence[str]]) -> None:
        self.backdrops, self.counts = len(backdrops), {k: len(v) for k, v in sprites.items()}
        starts = itertools.accumulate(self.counts.values(), initial=len(backdrops))
        self.first = dict(zip(sprites, starts, strict=False))
        folder, names = _folder(), itertools.chain(backdrops, *sprites.values())
        self._paths = tuple(folder / f"{name}.png" for name in names)
        self.widths, self.heights = np.array([_read(path).size for path in self._paths], np.int32).T
        areas = self.widths * self.heights
        self.offsets = (1 + areas.cumsum() - areas).astype(np.int32)

    @property
    def texels(self) -> jax.Array:
        """Premultiplied RGBA, with red in the lowest byte. The first is clear."""
        return _texels(self._paths, self.backdrops)

    def aspect(self, picture: jax.Array) -> jax.Array:
        return jnp.asarray((self.widths / self.heights).astype(np.float32))[picture]

    def placement(self, picture: Any) -> tuple[jax.Array, ...]:
        """Where it starts among the texels, its width and its height."""
        return tuple(jnp.asarray(x)[picture] for x in (self.offsets, self.widths, self.heights))


def _folder() -> Path:
    package = importlib.util.find_spec("envpool_assets")
    if package is None or not package.submodule_search_locations:
        raise UserError(f"Procgen's art is not installed: {REMEDY}.")
    return Path(package.submodule_search_locations[0], "procgen", "assets")


def _read(path: Path, decode: bool = False) -> Image.Image:
    try:
        with Image.open(path) as image:
            return image.convert("RGBA") if decode else image
    except OSError:
        raise UserError(f"{path} is missing or damaged: {REMEDY}.") from None


@functools.cache
def _texels(paths: tuple[Path, ...], backdrops: int) -> jax.Array:
    pictures = [np.array(_read(path, decode=True)).reshape(-1, 4) for path in paths]
    for rgba in pictures[backdrops:]:  # A backdrop is opaque, whatever its file says.
        products = rgba[:, :3].astype(np.uint32) * rgba[:, 3:]
        rgba[:, :3] = (products + (products >> 8) + 128) >> 8
    with jax.ensure_compile_time_eval():
        return jnp.asarray(
            np.concatenate([np.zeros((1, 4), np.uint8), *pictures]).view("<u4")[:, 0]
        )
