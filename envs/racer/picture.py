"""The track from above, with the car and its headlight, for videos."""

import functools

import numpy as np

from envs.racer.raster import ground
from envs.racer.senses import colour, cos_sin, headlight
from envs.racer.tracks import HEIGHT, WIDTH, Track

SHRINK, REACH = 2, 64
BODY, WINDSCREEN = (215, 35, 35), (170, 215, 255)


def from_above(track: Track, x: float, y: float, angle: float) -> np.ndarray:
    """450 x 300 RGB. Only the car's surroundings are drawn afresh."""
    left, top = (
        int(np.clip(v - REACH, 0, n - 2 * REACH)) // SHRINK for v, n in ((x, WIDTH), (y, HEIGHT))
    )
    rows, columns = (SHRINK * first + np.arange(2 * REACH) for first in (top, left))
    dx, dy, (cos, sin) = columns + 0.5 - x, rows[:, None] + 0.5 - y, cos_sin(np, angle)
    ahead, right = dx * cos + dy * sin, dy * cos - dx * sin
    patch = colour(
        np, ground(track)[np.ix_(rows + 1, columns + 1)], headlight(np, ahead, dx**2 + dy**2)
    )
    patch[(abs(ahead) <= 13) & (abs(right) <= 7)] = BODY
    patch[(abs(ahead - 4) <= 2.5) & (abs(right) <= 5)] = WINDSCREEN
    picture, side = empty_track(track).copy(), 2 * REACH // SHRINK
    picture[top : top + side, left : left + side] = _shrunk(patch)
    return picture


@functools.lru_cache(maxsize=8)
def empty_track(track: Track) -> np.ndarray:
    return _shrunk(colour(np, ground(track)[1:-1, 1:-1], 0))


def _shrunk(picture: np.ndarray) -> np.ndarray:
    height, width = (side // SHRINK for side in picture.shape[:2])
    return picture.reshape(height, SHRINK, width, SHRINK, 3).mean(axis=(1, 3)).astype(np.uint8)
