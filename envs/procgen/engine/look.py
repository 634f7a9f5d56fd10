"""The original's options for how a game is drawn, and what they need to know of its pictures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine.arithmetic import in_float64, mul
from envs.procgen.engine.entities import Entities
from envs.procgen.options import ProcgenOptions

SHADES = 64
# Each digit of a shade, in base 4, gives a channel.
PALETTE = np.array(
    [[64 * (shade // unit % 4) + 63 for unit in (16, 4, 1)] + [255] for shade in range(SHADES)],
    np.uint8,
)


class Look(NamedTuple):
    use_backgrounds: bool = True
    restrict_themes: bool = False
    use_monochrome_assets: bool = False
    center_agent: bool = True
    paint_vel_info: bool = False

    @classmethod
    def of(cls, options: ProcgenOptions) -> "Look":
        return cls(*(getattr(options, name) for name in cls._fields))


USUAL = Look()


class Pictures(NamedTuple):
    """Some of a game's sprites: each theme of one type, and then of the next."""

    names: Sequence[str]
    types: int | Sequence[int]
    """The original's numbers for them, from which their flat colours follow."""
    keep_themes: bool = False
    """Whether the player needs to tell the themes apart."""

    def each(self, look: Look) -> list[tuple[str, int, int]]:
        """The name, type and theme of what is drawn for each."""
        types = [self.types] if isinstance(self.types, int) else self.types
        count = len(self.names) // len(types)
        restricted = look.restrict_themes and not self.keep_themes
        return [
            (self.names[count * index + theme], type_, theme)
            for index, type_ in enumerate(types)
            for theme in ([0] * count if restricted else range(count))
        ]


def shade(type_: Any, theme: Any) -> Any:
    """A place in the palette."""
    return (29 * (type_ + 1) + 19 * theme) % SHADES


def velocity_squares(agent: Entities, top_speeds: tuple[float, float], side: int) -> jax.Array:
    """A frame that is clear but for two greys at its top left, which are mid-grey at rest."""
    ys, xs = np.indices((side, side))
    square = np.where(ys + 0.5 < side / 5, (xs + 0.5) // (side / 5), -1)
    across, up = (
        jnp.clip(mul(_share(v, top=float(np.float32(top))), 255), 0, 255).astype(jnp.uint32)
        * np.uint32(0x010101)
        | np.uint32(0xFF000000)
        for v, top in zip((agent.vx, agent.vy), top_speeds, strict=True)
    )
    return jnp.where(square == 0, across, jnp.where(square == 1, up, 0))


@in_float64
def _share(speed: jax.Array, *, top: float) -> jax.Array:
    return 0.5 * speed / top + 0.5
