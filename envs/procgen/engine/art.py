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

from envs.procgen.engine.look import PALETTE, SHADES, Look, Pictures, shade
from jaxrl.support.errors import UserError

ALIGNMENT = 64
REMEDY = "`pip install --force-reinstall envpool-assets`, which needs neither EnvPool nor Qt"


class Art:
    """Pictures are numbered in the order given, backdrops first. Names leave out `.png`."""

    def __init__(
        self,
        backdrops: Sequence[str],
        sprites: Mapping[Any, Pictures],
        look: Look,
        unseen: float = 0,
    ) -> None:
        """`unseen` is the share of each backdrop, from its top, that never shows."""
        self.look, self.flat = look, look.use_monochrome_assets
        self.backdrops, self.counts = len(backdrops), {k: len(v.names) for k, v in sprites.items()}
        starts = itertools.accumulate(self.counts.values(), initial=len(backdrops))
        self.first = dict(zip(sprites, starts, strict=False))
        drawn = [(name, 0, 0) for name in backdrops]
        drawn += itertools.chain(*(pictures.each(look) for pictures in sprites.values()))
        folder, (names, types, themes) = _folder(), zip(*drawn, strict=True)
        self._paths = tuple(folder / f"{name}.png" for name in names)
        self.widths, self.heights = np.array([_read(path).size for path in self._paths], np.int32).T
        is_backdrop = np.arange(len(self._paths)) < self.backdrops
        unseen = unseen if look.use_backgrounds else 1
        unread = np.where(is_backdrop, unseen, self.flat)
        self._first_rows = tuple((unread * self.heights).astype(int).tolist())
        ends = 1 + (self.widths * (self.heights - self._first_rows)).cumsum()
        self.offsets = (ends - self.widths * self.heights).astype(np.int32)
        self._size, self._themes = int(ends[-1]), np.array(themes, np.int32)
        # Before a sprite is made flat, since its box keeps its picture's shape.
        self._aspects = self.widths / self.heights
        if self.flat:
            self._flatten(shade(np.array(types, np.int32), self._themes)[self.backdrops :])

    @property
    def texels(self) -> jax.Array:
        """Premultiplied RGBA, with red in the lowest byte. The first is clear."""
        return _texels(self._paths, self._first_rows, self.backdrops, self._size, self.flat)

    def aspect(self, picture: Any) -> jax.Array:
        return jnp.asarray(self._aspects.astype(np.float32))[picture]

    def placement(self, picture: Any) -> tuple[jax.Array, ...]:
        """Where it starts among the texels, its width and its height."""
        return tuple(jnp.asarray(x)[picture] for x in (self.offsets, self.widths, self.heights))

    def as_type(self, picture: Any, type_: Any) -> Any:
        """For another type of thing that has the same picture, and so differs only when flat."""
        if not self.flat:
            return picture
        return len(self._paths) + shade(type_, jnp.asarray(self._themes)[picture])

    def _flatten(self, shades: np.ndarray) -> None:
        """Each sprite becomes one texel of the palette, and each of those a further picture."""
        offsets = self._size + np.append(shades, np.arange(SHADES))
        self.offsets, self.widths, self.heights = (
            np.append(old[: self.backdrops], np.broadcast_to(new, offsets.shape)).astype(np.int32)
            for old, new in ((self.offsets, offsets), (self.widths, 1), (self.heights, 1))
        )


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
def _texels(
    paths: tuple[Path, ...], first_rows: tuple[int, ...], backdrops: int, size: int, flat: bool
) -> jax.Array:
    size += SHADES * flat
    # Aligned, so that a CPU uses NumPy's own memory, whose huge pages make scattered reads quicker.
    memory = np.zeros(4 * size + ALIGNMENT, np.uint8)
    texels, end = memory[-memory.ctypes.data % ALIGNMENT :][: 4 * size].reshape(size, 4), 1
    for index, (path, first_row) in enumerate(zip(paths, first_rows, strict=True)):
        if first_row == _read(path).height:
            continue
        rgba = np.array(_read(path, decode=True))[first_row:].reshape(-1, 4)
        if index >= backdrops:  # A backdrop is opaque, whatever its file says.
            products = rgba[:, :3].astype(np.uint32) * rgba[:, 3:]
            rgba[:, :3] = (products + (products >> 8) + 128) >> 8
        texels[end : (end := end + len(rgba))] = rgba
    if flat:
        texels[end:] = PALETTE
    with jax.ensure_compile_time_eval():
        return jax.device_put(texels.view("<u4")[:, 0])
