"""Climb a shaft from ledge to ledge. Each crystal pays 1, and the last wins.

Monsters patrol beneath some ledges, and kill. Hard mode is wider, and has more of them.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, footing
from envs.procgen.engine.arithmetic import (
    divide,
    plus,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import numbered, within
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    side_by_side,
)
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.grid import (
    cell_at,
    filled,
)
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    Controls,
    Solid,
    travel,
    walk,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene

Cell = enum.IntEnum("Cell", "AIR WALL LEDGE", start=0)

HEIGHT, MOST_LEDGES, MARGIN, RADIUS = 64, 10, 3, 0.5
JUMP_SPEED, MONSTER_SPEED, PATROL = 1.5, 0.15, 4
COLOURS = ("Blue", "Green", "Grey", "Red")
SPRITES = {
    **{
        pose: Pictures([f"platformer/player{name}_{pose}" for name in COLOURS], type_)
        for pose, type_ in {"stand": 0, "walk1": 12, "walk2": 13, "walk4": 9}.items()
    },
    "wall": Pictures(
        within("platformer", "tileBlue_08 tileGreen_08 tileYellow_09 tileBrown_09"), 15
    ),
    "ledge": Pictures(
        within("platformer", "tileBlue_05 tileGreen_05 tileYellow_06 tileBrown_06"), 16
    ),
    "monster": Pictures(numbered("platformer/enemySwimming_", 2), (6, 7)),
    "crystal": Pictures(["platformer/yellowCrystal"], 1),
}


class Shaft(NamedTuple):
    opening: Opening
    colour: jax.Array
    stone: jax.Array
    cells: jax.Array
    monsters: Entities
    """A row for each ledge, as for `crystals`."""
    homes: jax.Array
    crystals: Entities
    agent: Entities


class Climber(Game):
    level_draws, exploration_level = 9 + 9 * MOST_LEDGES, 1561126160
    top_speeds = 0.5, JUMP_SPEED

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art = Art(backdrops.PLATFORM, SPRITES, look)
        self._width, self._monster_chance = (16, 0.2) if self.easy else (20, 0.5)

    def start(self, draws: Draws) -> Shaft:
        opening, width = Opening.draw(draws, self.art.backdrops, self._width), self._width
        look, stone = draws.below(len(COLOURS)), draws.below(self.art.counts["wall"])
        difficulty = draws.below(3)
        ledges = 1 + difficulty**2 + draws.below(2 * difficulty + 2)

        def add_ledge(below_it: Any, index: jax.Array) -> tuple[Any, Any]:
            cells, x, y = below_it
            with draws.only_if(wanted := index < ledges):
                rise, monster = 3 + draws.below(3), self._monster(draws, x, y)
                length, way = 2 + draws.below(10), 2 * draws.below(2) - 1
                way = jnp.where(x < MARGIN, 1, jnp.where(x > width - MARGIN, -1, way))
                length = jnp.minimum(length, jnp.where(way > 0, width - 2 - x, x - 1))
                has_crystal = (draws.uniform() < 0.5) | (index == ledges - 1)
                crystal_x, next_x = (
                    x + way * (1 + draws.below(length, when)) for when in (has_crystal, True)
                )
            left = jnp.where(way > 0, x + 1, x - length)
            cells = filled(cells, left, y := y + rise, wanted * length, 1, Cell.LEDGE)
            crystal = monster.new(has_crystal, x=crystal_x + 0.5, y=y + 1.5, rx=0.3, ry=0.3)
            return (cells, next_x, y), (monster.only(wanted), crystal.only(wanted))

        cells = jnp.full((HEIGHT, width), Cell.WALL, jnp.int8)
        cells = filled(
            filled(cells, 1, 0, width - 2, HEIGHT - 1, Cell.AIR), 1, 0, width - 2, 1, Cell.LEDGE
        )
        floor = cells, 2 + draws.below(width - 4), jnp.int32(0)
        (cells, *_), (monsters, crystals) = draws.scan(add_ledge, floor, MOST_LEDGES)
        body = {"x": 1.5, "y": 1.5, "rx": RADIUS, "ry": RADIUS, "vx": 0, "vy": 0}
        agent = Entities.of(**body, picture=self.art.first["walk4"] + look, mirrored=False)
        return Shaft(opening, look, stone, cells, monsters, monsters.x, crystals, agent)

    def step(
        self, state: Shaft, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Shaft, Result]:
        solid, agent = _solid(state.cells), state.agent
        standing = footing.stands(solid, agent, RADIUS, RADIUS)
        jumps = standing & (controls.y > 0)
        controls, agent = (
            controls._replace(y=1.0 * jumps),
            agent._replace(vy=jnp.where(jumps, JUMP_SPEED, agent.vy)),
        )
        agent = walk(footing.run(agent, controls, standing), controls, solid, footing.MOST_SUBSTEPS)
        poses = (self.art.first[name] for name in ("stand", "walk1", "walk2", "walk4"))
        picture = state.colour + footing.pose(agent, controls, standing, time, *poses)
        agent = controls.facing(agent)._replace(picture=picture)

        monsters, taken = _patrolled(state, controls), state.crystals.touches(agent)
        state = state._replace(agent=agent, monsters=monsters, crystals=state.crystals.only(~taken))
        won = ~state.crystals.alive.any()
        return state, Result(
            taken.sum() + WIN_REWARD * won, won | monsters.touches(agent).any(), won
        )

    def scene(self, state: Shaft, time: jax.Array, side: int) -> Scene:
        first, middle, opening = self.art.first, self._width / 2, state.opening
        centre = np.float32(middle), plus(state.agent.y, offset=middle - 5 * RADIUS)
        camera = Camera.following(self.art, side, self._width, centre, (self._width, HEIGHT))
        monsters = state.monsters
        things = side_by_side(
            monsters._replace(
                picture=first["monster"] + time // 5 % 2, mirrored=(monsters.vx < 0) & (time > 0)
            ),
            state.crystals._replace(picture=first["crystal"], mirrored=False),
        )
        stones = None, first["wall"] + state.stone, first["ledge"] + state.stone
        return Scene(
            camera.backdrop(opening.backdrop, opening.backdrop_shift, self._width, HEIGHT),
            (camera.sprites(things), camera.sprites(state.agent)),
            camera.tiles(state.cells, Cell.WALL, stones),
        )

    def _monster(self, draws: Draws, x: jax.Array, y: jax.Array) -> Entities:
        """Above the ledge before, unless that place is by a wall."""
        has_room = (x >= MARGIN) & (x <= self._width - MARGIN)
        with draws.only_if(comes := has_room & (draws.uniform(has_room) < self._monster_chance)):
            vx, height = MONSTER_SPEED * (2 * draws.below(2) - 1), 2.5 + draws.below(2)
        ry = divide(RADIUS, self.art.aspect(self.art.first["monster"]))
        return Entities.of(comes, x=x + 0.5, y=y + height, rx=RADIUS, ry=ry, vx=vx, vy=0)


def _solid(cells: jax.Array) -> Solid:
    return lambda x, y: cell_at(cells, x, y, Cell.WALL) != Cell.AIR


def _patrolled(state: Shaft, controls: Controls) -> Entities:
    """They turn at any stone and at the ends of their beat. A wall also slows them."""

    def terrain(x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        cell = cell_at(state.cells, x, y, Cell.WALL)
        return cell == Cell.WALL, cell != Cell.AIR

    monsters = travel(state.monsters, controls.x_first(state.monsters), terrain)
    vx = jnp.where(monsters.x < state.homes - PATROL, abs(monsters.vx), monsters.vx)
    return monsters._replace(vx=jnp.where(monsters.x > state.homes + PATROL, -abs(vx), vx))
