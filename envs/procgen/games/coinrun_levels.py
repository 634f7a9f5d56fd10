"""Coinrun's levels: up to five sections of ground, each higher or lower than the last, and a coin.

A section is a plateau, which may hold a saw, a monster and two piles of crates, or a pit of lava,
saws or monsters. A level's difficulty, from 1 to 3, sets how many there are, and how wide.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from envs.procgen.engine.entities import Entities, choose
from envs.procgen.engine.grid import filled
from envs.procgen.engine.random_numbers import Draws

Cell = enum.IntEnum("Cell", "AIR EARTH SURFACE LAVA LAVA_SURFACE COIN FENCE", start=0)
"""A fence cannot be seen, and turns monsters back at a section's ends."""
Kind = enum.IntEnum("Kind", "SAW MONSTER CRATE", start=0)

SIDE, MOST_SECTIONS, THINGS_IN_A_SECTION = 64, 5, 8
MOST_DRAWS = 3 + MOST_SECTIONS * 24
WIDEST_PIT, TALLEST_PILE = 7, 3
MONSTER_SPEED, MONSTER_LOOKS, CRATE_LOOKS = 0.15, 9, 4


class Section(NamedTuple):
    x: jax.Array
    width: jax.Array
    height: jax.Array


def make_level(draws: Draws, monsters_on_plateaus: bool) -> tuple[jax.Array, Entities]:
    """The cells, and the things in them. A thing's `picture` counts from its kind's first."""
    difficulty = 1 + draws.below(3)
    sections = difficulty + draws.below(difficulty)
    danger = draws.below(3)

    def add_section(before: Any, index: jax.Array) -> tuple[Any, Entities]:
        cells, x, height = before
        with draws.only_if(wanted := index < sections):
            rise = 1 + draws.below(4) + difficulty // 3
            by_chance = (height >= 5) & (height < 20)
            falls = (height >= 20) | (by_chance & (draws.below(2, when=by_chance) == 1))
            width = 3 + draws.below(2 * difficulty) + difficulty // 3
            height = jnp.maximum(height + jnp.where(falls, -rise, rise), 1)
            has_room = (width > WIDEST_PIT) & (height > 3)
            is_pit = has_room & (draws.below(20, when=has_room) >= difficulty)
            section = Section(x, width, height)
            with draws.only_if(is_pit):
                pit = _pit(cells, section, danger, draws)
            with draws.only_if(~is_pit):
                things = _plateau_things(section, difficulty, monsters_on_plateaus, draws)
        cells, things = choose(is_pit, pit, (_ground(cells, x, 0, width, height), things))
        cells = filled(cells, x - 1, height, ~is_ground(cells[height, x - 1]), 1, Cell.FENCE)
        cells = filled(cells, x + width, height, 1, 1, Cell.FENCE)
        return choose(wanted, (cells, x + width, height), before), things.only(wanted)

    cells = filled(jnp.full((SIDE, SIDE), Cell.EARTH, jnp.int8), 1, 0, SIDE - 2, SIDE - 1, Cell.AIR)
    first = _ground(cells, 1, 0, SIDE - 2, 1), jnp.int32(5), jnp.int32(1)
    (cells, x, height), things = draws.scan(add_section, first, MOST_SECTIONS)
    cells = _ground(filled(cells, x, height, 1, 1, Cell.COIN), x, 0, 1, height)
    return filled(cells, x + 1, 0, SIDE, SIDE, Cell.EARTH), things.flat()


def is_ground(cell: jax.Array) -> jax.Array:
    return (cell == Cell.EARTH) | (cell == Cell.SURFACE)


def _pit(
    cells: jax.Array, section: Section, danger: jax.Array, draws: Draws
) -> tuple[jax.Array, Entities]:
    """Between two banks, with a ledge to land on if it is wide."""
    x, width, height = section
    near_bank = 1 + draws.below(3)
    gap = jnp.minimum(width - near_bank - (1 + draws.below(3)), WIDEST_PIT)
    start, depth = x + near_bank, 1 + draws.below(height - 3)
    cells = _ground(cells, x, 0, near_bank, height)
    cells = _ground(cells, start + gap, 0, width - near_bank - gap, height)
    lava = jnp.where(danger == 0, gap, 0)
    cells = filled(cells, start, 1, lava, depth - 1, Cell.LAVA)
    cells = filled(cells, start, depth, lava, 1, Cell.LAVA_SURFACE)

    places = jnp.arange(THINGS_IN_A_SECTION)
    there = (places < gap) & (danger > 0)
    vx, look = _monsters(there & (danger == 2), draws)
    kind = jnp.where(danger == 2, Kind.MONSTER, Kind.SAW)
    things = _things(there, kind, start + places, 1, vx, jnp.where(danger == 2, look, 0))

    with draws.only_if(gap > 4):
        before = jnp.where(gap == 5, 1, 2) + draws.below(2)
        extra = draws.below(2)
    ledge = jnp.where(gap == WIDEST_PIT, gap - before - 2 - extra, 1 + extra)
    return _ground(cells, start + before, height - 1, jnp.where(gap > 4, ledge, 0), 1), things


def _plateau_things(
    section: Section, difficulty: jax.Array, monsters: bool, draws: Draws
) -> Entities:
    def inner_column(when: Any = True) -> jax.Array:
        return jnp.where(when, section.x + 1 + draws.below(section.width - 2, when), -1)

    y, has_room = section.height, section.width > 3
    saw_x = inner_column((draws.below(10) < 2 * difficulty) & has_room)
    monster_x = inner_column((draws.below(10) < difficulty) & has_room & monsters)
    vx, look = _monsters(monster_x[None] >= 0, draws)
    things = [
        _things(saw_x[None] >= 0, Kind.SAW, saw_x, y),
        _things(monster_x >= 0, Kind.MONSTER, monster_x, y, vx, look),
    ]
    for _ in range(2):
        x, storeys = inner_column(), jnp.arange(TALLEST_PILE)
        piled = (draws.below(2) == 1) & (x != saw_x) & (x != monster_x)
        crates = piled & (storeys <= draws.below(TALLEST_PILE, when=piled))
        look = draws.below(CRATE_LOOKS, when=crates)
        things.append(_things(crates, Kind.CRATE, x, y + storeys, look=look))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *things)


def _monsters(there: jax.Array, draws: Draws) -> tuple[jax.Array, jax.Array]:
    """Their speeds and looks."""
    heading, look = draws.below(jnp.array([2, MONSTER_LOOKS]), jnp.stack([there] * 2, axis=1)).T
    return jnp.where(there, MONSTER_SPEED * (2 * heading - 1), 0), look


def _things(alive: Any, kind: Any, x: Any, y: Any, vx: Any = 0, look: Any = 0) -> Entities:
    return Entities.of(
        alive, x=x + 0.5, y=y + 0.5, rx=0.5, ry=0.5, vx=vx, vy=0, kind=kind, picture=look
    )


def _ground(cells: jax.Array, x: Any, y: Any, width: Any, height: Any) -> jax.Array:
    cells = filled(cells, x, y, width, height - 1, Cell.EARTH)
    return filled(cells, x, y + height - 1, width, 1, Cell.SURFACE)
