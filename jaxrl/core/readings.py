"""How each release read environments. A stored run keeps the reading that it began with."""

from typing import NamedTuple

READING = 3


class Rules(NamedTuple):
    uses_bounds: bool = True
    """Images are stretched, Gaussians scaled and categories checked, by their declared bounds."""
    keeps_types: bool = True
    """Integer observations stay integers, and actions have the environment's own type."""
    knows_conventions: bool = True
    """Other libraries' names for masks, and their layouts of images, are recognised."""
    isolates_copies: bool = True
    """Each Gymnasium copy has generators of its own, and normalising wrappers are seen through."""
    stores_single_frames: bool = True
    compensates_sums: bool = True
    """Returns are added up with Kahan's correction."""
    scales_images_once: bool = True
    """Otherwise plain convolutions divide an image that a user's network altered by 255 again."""
    no_bound: float = 1e37
    """An action's bound this large is a way of saying that there is none."""


_SECOND = Rules(scales_images_once=False, no_bound=1e6)
_FIRST = Rules(False, False, False, False, False, False, False, 1e6)


def rules_of(reading: int) -> Rules:
    return {1: _FIRST, 2: _SECOND}.get(reading, Rules())
