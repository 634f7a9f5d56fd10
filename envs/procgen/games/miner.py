"""Dig through dirt, a cell at a time. Each diamond pays 1, and once all are gone the exit wins.

Boulders and diamonds fall, and roll off each other. One that falls on the agent kills. A boulder at
rest can be pushed sideways. In memory mode only the agent's surroundings show.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, chance
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import within
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    choose,
)
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.grid import (
    beside,
    cell_at,
    centre_of,
    indices_of,
)
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    Controls,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene
from jaxrl.backend.platforms import unrolled_scan

Cell = enum.IntEnum(
    "Cell", "EMPTY DIRT BRICK BOULDER DIAMOND FALLING_BOULDER FALLING_DIAMOND", start=0
)
FALLING = Cell.FALLING_BOULDER - Cell.BOULDER

SIDES, CELLS_IN_MEMORY_VIEW = {"easy": 10, "hard": 20, "memory": 35}, 8
DIAMOND_SHARE, BOULDER_SHARE = np.array([0.03, 0.2], np.float32)
SPRITES = {
    "agent": Pictures(["misc_assets/robot_greenDrive1"], 0),
    "exit": Pictures(["misc_assets/window"], 6),
    "cells": Pictures(
        within("misc_assets", "dirt tile_bricksGrey elementStone007 gemBlue"), (9, 10, 1, 2)
    ),
}


class Mine(NamedTuple):
    opening: Opening
    cells: jax.Array
    exit: Entities
    agent: Entities
    exit_open: jax.Array


class Miner(Game):
    top_speeds, outlasts_a_level = None, ("exit_open",)

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._side = Art(backdrops.PLATFORM, SPRITES, look), SIDES[mode]
        self._diamonds, self._boulders = (
            int(x * self._side**2) for x in (DIAMOND_SHARE, BOULDER_SHARE)
        )
        # Finding that many different cells takes 1.14 draws for each, give or take a few.
        self._tries = int(1.3 * (self._diamonds + self._boulders)) + 32
        self.level_draws = 5 + self._tries

    def start(self, draws: Draws) -> Mine:
        side, first = self._side, self.art.first
        opening, index = Opening.draw(draws, self.art.backdrops, side), indices_of((side, side))
        kinds = np.repeat(
            [Cell.DIRT, Cell.DIAMOND, Cell.BOULDER], [1, self._diamonds, self._boulders]
        )
        places = chance.distinct(draws, side**2, len(kinds), len(kinds), self._tries)
        cells = (
            jnp.full(side**2, Cell.DIRT, jnp.int8)
            .at[places]
            .set(np.int8(kinds))
            .reshape(side, side)
        )
        was_dirt, home = cells == Cell.DIRT, places[0]
        near = (abs(index % side - home % side) <= 1) & (abs(index // side - home // side) <= 1)
        cells = jnp.where(near & (cells == Cell.BOULDER), np.int8(Cell.DIRT), cells) * (
            index != home
        )
        way_out = chance.one_of(draws, was_dirt & (beside(cells, 0, 1, Cell.DIRT) == Cell.DIRT))
        exit_, agent = (
            Entities.of(
                **centre_of(cell, side), rx=0.5, ry=0.5, picture=first[name], mirrored=False
            )
            for cell, name in ((way_out, "exit"), (home, "agent"))
        )
        return Mine(opening, cells * (index != way_out), exit_, agent, jnp.bool(False))

    def step(
        self, state: Mine, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Mine, Result]:
        cells, agent, (dx, dy) = state.cells, state.agent, controls.on_a_grid()
        ahead, further = (
            cell_at(cells, agent.x + n * dx, agent.y + n * dy, Cell.BRICK) for n in (1, 2)
        )
        blocked = (ahead == Cell.BRICK) | (_at_rest(ahead) == Cell.BOULDER)
        pushes = (dx != 0) & (ahead == Cell.BOULDER) & (further == Cell.EMPTY)
        moved = agent._replace(x=agent.x + dx, y=agent.y + dy)
        won = state.exit_open & state.exit.touches(choose(blocked, agent, moved))
        agent = controls.facing(choose(blocked & ~pushes, agent, moved))

        index = indices_of(cells.shape)
        own = jnp.int32(agent.y) * self._side + jnp.int32(agent.x)
        here, found = index == own, cell_at(cells, agent.x, agent.y, Cell.BRICK)
        cells = jnp.where(pushes & (index == own + jnp.int32(dx)), np.int8(Cell.BOULDER), cells)
        cells, crushed = _settled(cells * ~(here & (found != Cell.FALLING_DIAMOND)), here)
        state = state._replace(
            cells=cells, agent=agent, exit_open=(_at_rest(cells) != Cell.DIAMOND).all()
        )
        return state, Result((found == Cell.DIAMOND) + WIN_REWARD * won, won | crushed, won)

    def scene(self, state: Mine, time: jax.Array, side: int) -> Scene:
        camera, agent = Camera(self.art, side, self._side), state.agent
        if self.mode == "memory":
            camera = Camera(self.art, side, CELLS_IN_MEMORY_VIEW, (agent.x, agent.y))
        pictures = None, *(self.art.first["cells"] + n for n in range(self.art.counts["cells"]))
        return Scene(
            camera.backdrop(state.opening.backdrop, state.opening.backdrop_shift, self._side),
            (camera.sprites(agent),),
            camera.tiles(_at_rest(state.cells), Cell.BRICK, pictures),
            beneath=camera.sprites(state.exit),
        )


def _at_rest(cells: jax.Array) -> jax.Array:
    return jnp.where(cells >= Cell.FALLING_BOULDER, cells - FALLING, cells)


def _settled(cells: jax.Array, agent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One step of all the stones, from the lowest row up, and whether one fell on the agent."""

    def settle_row(under: Any, own: Any) -> tuple[Any, Any]:
        (floor, agent_under), (row, agent_here) = under, own
        stone, resting = row >= Cell.BOULDER, _at_rest(row)
        hole = (floor == Cell.EMPTY) & ~agent_under
        falls, crushes = stone & hole, agent_under & (row >= Cell.FALLING_BOULDER)
        rolls = stone & (floor >= Cell.BOULDER) & ~crushes
        left, right = _rolling(rolls, gap=hole & (row == Cell.EMPTY) & ~agent_here)
        # One that rolls to the right is met again by the sweep, and so falls at once.
        dropped = resting * falls + _from(resting * right, -1)
        floor = jnp.where(dropped > 0, dropped + FALLING, floor)
        row = jnp.where(crushes, row, resting * ~(falls | left | right)) + _from(resting * left, 1)
        return (row, agent_here), (floor, crushes.any())

    bedrock = jnp.full_like(cells[0], Cell.BRICK), jnp.zeros_like(agent[0])
    (top, _), (rows, crushed) = unrolled_scan(settle_row, bedrock, (cells, agent))
    return jnp.concatenate([rows[1:], top[None]]), crushed.any()


def _rolling(rolls: jax.Array, gap: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A stone prefers the gap on its left, unless the stone beyond that has just rolled into it."""
    may = rolls & _from(gap, 1)
    right, distance = may & ~_from(gap, -1), 2
    while distance < len(rolls):  # Along a run of stones two apart, as a carry goes along a sum.
        right, may = right | (may & _from(right, -distance)), may & _from(may, -distance)
        distance *= 2
    return rolls & _from(gap, -1) & ~_from(right, -2), right


def _from(row: jax.Array, dx: int) -> jax.Array:
    return beside(row[None], dx, 0, 0)[0]
