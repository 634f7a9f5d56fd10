"""Scenes of noise with every part that a game may have, on which painters are compared."""

from typing import Any

import numpy as np

from envs.procgen.engine.scene import NOTHING, ONE, Backdrop, Scene, Sprites, Taps, Tiles

CELLS, TEXELS, LARGEST_SPRITE = 16, 2**16, 12


def random_scenes(count: int, side: int = 64, many: int = 40) -> tuple[np.ndarray, Scene]:
    """Texels, and a batch of scenes of `many` sprites: by default about as full as a game's."""
    random = np.random.default_rng(0)
    alpha = random.choice([0, 90, 255], (TEXELS, 1))
    premultiplied = np.hstack([random.integers(alpha + 1, size=(TEXELS, 3)), alpha])
    texels = premultiplied.astype(np.uint8).view("<u4")[:, 0]
    texels[0] = 0

    def numbers(low: int, high: int, *shape: int, missing: float = 0.0) -> Any:
        drawn = random.integers(low, high, (count, *shape), np.int32)
        return np.where(random.random(drawn.shape) < missing, NOTHING, drawn)

    def places(*shape: int, missing: float = 0.0) -> Any:
        """Any three add up to the index of a texel."""
        return numbers(1, TEXELS // 3, *shape, missing=missing)

    def sprites(size: int) -> Sprites:
        left, top = (numbers(-LARGEST_SPRITE, side, size) for _ in "xy")
        right, bottom = (start + numbers(-1, LARGEST_SPRITE, size) for start in (left, top))
        box = (edge.clip(0, side) for edge in (left, right, top, bottom))
        picture = places(size), numbers(8, 32, size), numbers(8, 32, size), numbers(200, 256, size)
        mapping = (
            numbers(low * ONE, high * ONE, size) for low, high in [(0, 16), *[(-2, 2)] * 2] * 2
        )
        return Sprites(numbers(-1, 2, size), *picture, *box, *mapping)

    def taps() -> tuple[Taps, ...]:
        return tuple(Taps(numbers(0, CELLS, side), places(2, side, missing=x)) for x in (0.8, 0.1))

    tiles = Tiles(places(CELLS, CELLS, missing=0.5), numbers(-1, 3, CELLS, CELLS), taps(), taps())
    backdrop = Backdrop(places(side, missing=0.1), places(side, missing=0.1))
    marks, gauges = (texels[places(side, side, missing=0.9).clip(0)] for _ in "mg")
    return texels, Scene(backdrop, (sprites(many), sprites(1)), tiles, sprites(2), marks, gauges)
