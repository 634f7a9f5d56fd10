"""What the car sees: the ground under a point, five rays and the camera.

`xp` is `jax.numpy` in a step, and `numpy` for the first observations, which are worked out once.
"""

from typing import Any, NamedTuple

import numpy as np

from envs.racer.raster import DRIVABLE, OUTSIDE, PAINT_BITS
from envs.racer.tracks import HEIGHT, WIDTH
from jaxrl.backend.platforms import cpu_barrier

SIDE, CROP = 64, 120
RAY_ANGLES = np.array([-90, -45, 0, 45, 90], np.float32)
RAY_POINTS, RAY_STRIDE = 60, 2
# Grass, tarmac, white, black and the world's outside: unlit, in the headlight, and on its rim.
COLOURS = np.array(
    [
        [(45, 110, 45), (52, 52, 52), (255, 255, 255), (0, 0, 0), (45, 110, 45)],
        [(177, 201, 130), (179, 179, 132), (255, 255, 208), (160, 160, 113), (45, 110, 45)],
        [(226, 235, 178), (227, 227, 179), (255, 255, 208), (220, 220, 172), (45, 110, 45)],
    ],
    np.uint8,
)
_CROP_PIXELS = np.floor(CROP / SIDE * (np.arange(SIDE, dtype=np.float32) + 0.5))


class View(NamedTuple):
    """A car at (x, y), heading `angle` degrees, on the `track`th of the flattened `grounds`."""

    xp: Any
    grounds: Any
    track: Any
    x: Any
    y: Any
    angle: Any

    def on_track(self, x: Any, y: Any) -> Any:
        pixel = self._pixel(self.xp.round(x), self.xp.round(y))
        return _take(self.xp, self.grounds, pixel) >= DRIVABLE

    def rays(self) -> Any:
        """From left to right, the share of each ray that lies before the grass."""
        xp, points = self.xp, np.arange(1, RAY_POINTS + 1, dtype=np.float32)
        cos, sin = cos_sin(xp, self.angle + RAY_ANGLES[:, None])
        reach = RAY_STRIDE * points
        clear = self.on_track(self.x + reach * cos, self.y + reach * sin)
        return xp.where(clear, RAY_POINTS, points).min(axis=-1) / RAY_POINTS

    def heading_up_image(self) -> Any:
        xp, (cos, sin) = self.xp, cos_sin(self.xp, self.angle)
        right = _CROP_PIXELS - (CROP - 1) / 2
        ahead = -right[:, None]
        x, y = self.x + ahead * cos - right * sin, self.y + ahead * sin + right * cos
        lit = headlight(np, ahead, ahead**2 + right**2)
        return self._paint(xp.floor(x), xp.floor(y), lit)

    def reference_image(self) -> Any:
        """Cropped, then turned the wrong way, with the half-pixel habits of pygame's rotation."""
        xp, (cos, sin) = self.xp, cos_sin(self.xp, 270 - self.angle)
        square_on = self.angle % 90 == 0
        cos, sin = (xp.where(square_on, xp.round(value), value) for value in (cos, sin))
        even = xp.floor(CROP * (abs(sin) + abs(cos))) % 2 == 0
        p = _CROP_PIXELS - CROP / 2 + (even | square_on).astype(np.float32) / 2
        q = (_CROP_PIXELS - CROP / 2 + square_on.astype(np.float32) / 2)[:, None]
        a, b = xp.floor(CROP / 2 + p * cos - q * sin), xp.floor(CROP / 2 + p * sin + q * cos)
        in_crop = (xp.minimum(a, b) >= 0) & (xp.maximum(a, b) < CROP)
        x, y = xp.floor(self.x) - CROP / 2 + a * in_crop, xp.floor(self.y) - CROP / 2 + b * in_crop
        dx, dy, (nose_x, nose_y) = x + 0.5 - self.x, y + 0.5 - self.y, cos_sin(xp, self.angle)
        lit = headlight(xp, dx * nose_x + dy * nose_y, dx**2 + dy**2)
        return self._paint(x, y, lit)

    def _paint(self, x: Any, y: Any, lit: Any) -> Any:
        xp = self.xp
        ground = _apart(xp, _take(xp, self.grounds, _apart(xp, self._pixel(x, y))))
        return colour(xp, ground, _apart(xp, lit))

    def _pixel(self, x: Any, y: Any) -> Any:
        """The index into `grounds` of whole coordinates. Those beyond the world land on its rim."""
        column, row = (
            self.xp.clip(v + 1, 0, n + 1).astype(np.int32) for v, n in ((x, WIDTH), (y, HEIGHT))
        )
        return (self.track * (HEIGHT + 2) + row) * (WIDTH + 2) + column


def cos_sin(xp: Any, degrees: Any) -> tuple[Any, Any]:
    radians = xp.radians(degrees % 360)
    return xp.cos(radians), xp.sin(radians)


def headlight(xp: Any, ahead: Any, squared_distance: Any) -> Any:
    """The row of `COLOURS` for a point: the beam is 30 degrees to each side and 60 pixels long."""
    in_beam = (ahead >= 0) & (ahead**2 >= 0.75 * squared_distance) & (squared_distance <= 60.5**2)
    return xp.where(in_beam, xp.where(squared_distance < 58.5**2, 1, 2), 0).astype(np.uint8)


def colour(xp: Any, ground: Any, lit: Any) -> Any:
    return _take(xp, COLOURS.reshape(-1, 3), lit * (OUTSIDE + 1) + (ground & PAINT_BITS))


def _apart(xp: Any, values: Any) -> Any:
    """Fused into a look-up, arithmetic is not vectorised, and is redone for each colour."""
    return values if xp is np else cpu_barrier(values)


def _take(xp: Any, table: Any, index: Any) -> Any:
    if xp is np:
        return table[index]
    return xp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
