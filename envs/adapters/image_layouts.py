"""Tells from an array's declaration whether it is an image, and how its axes lie."""

from typing import Any, NamedTuple

import numpy as np

from jaxrl.core.readings import rules_of

MOST_CHANNELS, MOST_COLOURS = 16, 4
# Smaller arrays with no channels, or of floats, are more often tables or boards.
LEAST_GREY_SIDE, LEAST_FLOAT_SIDE = 16, 32


class ImageLayout(NamedTuple):
    axes: tuple[int, ...]
    """Its axes, in the order of height, width, frames and colours."""
    factor: float | None = None
    """If it is not uint8, what brings it to the range from 0 to 255."""


def image_layout(space: Any, reading: int) -> ImageLayout | None:
    shape = space.shape
    if not rules_of(reading).knows_conventions:
        if space.dtype != np.uint8 or len(shape) != 3:
            return None
        return ImageLayout((1, 2, 0) if shape[0] <= MOST_CHANNELS < min(shape[1:]) else (0, 1, 2))
    if not (axes := _axes(shape)):
        return None
    if space.dtype == np.uint8:
        return ImageLayout(axes)
    low, high = (np.unique(getattr(space, name, np.nan)).tolist() for name in ("low", "high"))
    tops = ([255], [1]) if space.dtype.kind == "f" else ([255],)
    if low == [0] and high in tops and min(shape[a] for a in axes[:2]) >= LEAST_FLOAT_SIDE:
        return ImageLayout(axes, 255 / high[0])
    return None


def _axes(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    match shape:
        case (height, width) if min(height, width) >= LEAST_GREY_SIDE:
            return 0, 1
        case (first, second, last):
            few_first = first <= MOST_CHANNELS < min(second, last)
            square_last = first < second == last > MOST_COLOURS
            return (1, 2, 0) if few_first or square_last else (0, 1, 2)
        case (height, width, colours, frames) if (
            max(colours, frames) <= MOST_CHANNELS < min(height, width)
        ):
            return (0, 1, 3, 2) if colours <= MOST_COLOURS else (0, 1, 2, 3)
        case (_, second, height, width) if second <= MOST_COLOURS < min(height, width):
            return 2, 3, 0, 1
        case (_, height, width, colours) if (
            colours <= MOST_CHANNELS and min(height, width) > MOST_COLOURS
        ):
            return 1, 2, 0, 3
    return None
