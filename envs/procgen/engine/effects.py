"""Entities that swell, fade or spin, and go after some steps: shots, trails and explosions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from envs.procgen.engine.arithmetic import mul
from envs.procgen.engine.backdrops import numbered
from envs.procgen.engine.entities import Entities
from envs.procgen.engine.look import Pictures


class Fate(NamedTuple):
    steps: int = 2**30
    """It is doomed once it is older."""
    growth: float = 1.0
    fading: float = 1.0
    spin: float = 0.0
    animated: bool = False
    """It takes the next picture on each step."""


EXPLOSION = Fate(steps=4, growth=1.4, animated=True)
EXPLOSION_PICTURES = Pictures(numbered("misc_assets/explosion", 5), range(54, 59))
PUFF_PICTURES = Pictures(["misc_assets/iconCircle_white"], 59)


def aged(entities: Entities, fates: Mapping[Any, Fate]) -> Entities:
    """A step older, each by its kind's fate. This does not move them."""

    def trait(name: str) -> Any:
        values = Fate._field_defaults[name]
        for kind, fate in fates.items():
            if (own := getattr(fate, name)) != Fate._field_defaults[name]:
                values = jnp.where(entities.kind == kind, own, values)
        return values

    age, growth = entities.age + 1, trait("growth")
    return entities._replace(
        age=age,
        doomed=entities.doomed | (age > trait("steps")),
        rx=mul(entities.rx, growth),
        ry=mul(entities.ry, growth),
        picture=entities.picture + trait("animated"),
        rotation=None if entities.rotation is None else entities.rotation + trait("spin"),
        opacity=None if entities.opacity is None else entities.opacity * trait("fading"),
    )


def _by_age(first: float, factor: float) -> np.ndarray:
    return np.cumprod([first, *[factor] * 8], dtype=np.float32)[::-1, None]


# Something that moves leaves a puff each step, which swells and fades for nine frames.
PUFF_RX, PUFF_RY, PUFF_OPACITY = _by_age(0.3, 1.05), _by_age(0.2, 1.05), _by_age(0.5, 0.8)
PUFF_RISE = 0.01


def no_puffs(makers: int) -> Entities:
    """[age, maker], the oldest first."""
    return Entities.of(jnp.zeros((len(PUFF_RX), makers), bool), x=0, y=0)


def with_new_puffs(puffs: Entities, makers: Entities) -> Entities:
    new = Entities.of(makers.alive, x=makers.x, y=makers.y - makers.ry / 2).flat().reversed()
    older = puffs._replace(y=puffs.y + PUFF_RISE)
    return older.map(lambda old, row: jnp.concatenate([old[1:], row[None]]), new)


def puffs_to_draw(puffs: Entities, picture: int) -> Entities:
    return puffs._replace(rx=PUFF_RX, ry=PUFF_RY, opacity=PUFF_OPACITY, picture=picture)
