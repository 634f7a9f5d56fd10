"""Draws a track as the reference's pygame calls do, pixel for pixel."""

import functools

import numpy as np

from envs.racer.tracks import BORDER, HEIGHT, WIDTH, Track

GRASS, TARMAC, WHITE, BLACK, OUTSIDE = range(5)
PAINT_BITS, DRIVABLE = 7, 8
SQUARE = 10
_MARGIN = 256


@functools.lru_cache(maxsize=64)
def ground(track: Track) -> np.ndarray:
    """[y, x] bytes of a paint and the `DRIVABLE` bit, with a rim of `OUTSIDE` one pixel wide."""
    points = np.round(track.waypoints).astype(int)
    road = _stroke(points, track.width + 2 * BORDER)
    paint = np.where(road, np.uint8(WHITE), np.uint8(GRASS))
    paint[_stroke(points, track.width)] = TARMAC
    _draw_start_line(paint, track)
    return np.pad(paint | road * np.uint8(DRIVABLE), 1, constant_values=OUTSIDE)


def _stroke(points: np.ndarray, width: int) -> np.ndarray:
    """A disc at each point, and between them bands whose thickness runs along an axis."""
    canvas = np.zeros((HEIGHT + 2 * _MARGIN, WIDTH + 2 * _MARGIN), bool)
    points, r = points + _MARGIN, width // 2
    offset = np.abs(np.arange(-r, r) + 0.5)
    longer, shorter = np.maximum.outer(offset, offset), np.minimum.outer(offset, offset)
    disc = longer**2 + (shorter + 0.5) ** 2 <= r**2
    across = np.arange(-((width - 1) // 2), width // 2 + 1)
    for here, step in zip(points, np.roll(points, -1, axis=0) - points, strict=True):
        canvas[here[1] - r : here[1] + r, here[0] - r : here[0] + r] |= disc
        major = 0 if abs(step[0]) > abs(step[1]) else 1
        run, rise = step[major], step[1 - major]
        k = np.arange(abs(run) + 1)[:, None]
        drift = np.sign(rise) * np.ceil(k * abs(rise) / max(abs(run), 1) - 0.5).astype(int)
        oriented = canvas.T if major == 0 else canvas
        oriented[here[major] + np.sign(run) * k, here[1 - major] + drift + across] = True
    return canvas[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def _draw_start_line(paint: np.ndarray, track: Track) -> None:
    reach = (track.width // SQUARE + 4) // 2 + 1
    near = [
        np.arange(max(0, round(centre) - 200), min(size, round(centre) + 200))
        for centre, size in zip(track.start, (WIDTH, HEIGHT), strict=True)
    ]
    x, y = np.meshgrid(*near)
    (dx, dy), (start_x, start_y) = track.direction, track.start
    ahead, right = (x - start_x) * dx + (y - start_y) * dy, (y - start_y) * dx - (x - start_x) * dy
    for row in (0, 1):
        in_row = np.abs(ahead - SQUARE * (row - 0.5)) <= SQUARE / 2
        rows, columns, sideways = y[in_row], x[in_row], right[in_row]
        for column in range(-reach, reach + 1):
            square = np.abs(sideways - SQUARE * column) <= SQUARE / 2
            paint[rows[square], columns[square]] = BLACK if (row + column) % 2 else WHITE
