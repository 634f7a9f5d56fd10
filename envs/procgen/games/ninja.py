"""Jump from ledge to ledge, over a floor of bombs, to the mushroom, which wins.

Holding up charges a jump, and letting go makes it. Bombs kill. A thrown star sets off one that
hangs in the air, and the blast kills too. In easy mode a jump charges at once, and ledges are wide.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, effects, footing
from envs.procgen.engine.arithmetic import (
    HALF_TURN,
    heading,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import numbered, within
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    choose,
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
    cells_under,
    move,
    nudge,
    stopped_by,
    walk,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene, colour
from jaxrl.backend.platforms import cpu_barrier

Cell = enum.IntEnum("Cell", "AIR WALL BOMB FLOOR_OF_BOMBS", start=0)
Kind = enum.IntEnum("Kind", "STAR EXPLOSION", start=0)

SIDE, RADIUS, RELOAD, START, MOST_SECTIONS, HEADROOM = 64, 0.5, 3, 5, 5, 10
FATES = {Kind.STAR: effects.Fate(steps=15), Kind.EXPLOSION: effects.EXPLOSION}
MOST_ENTITIES = 6 + MOST_SECTIONS
# By the special action, from 0.
THROWS = np.array([0, 0, 1, 2, -1, 0, 0], np.float32) * HALF_TURN / 4
CHARGE_COLOUR = colour(66, 245, 135)
FLOOR_OF_BOMBS_TYPE = 14
SPRITES = {
    "agent": Pictures(within("platformer", "zombie_idle zombie_walk1 zombie_walk2"), (0, 12, 13)),
    "wall": Pictures(within("misc_assets", "tile_bricksGrey tile_bricksGrown tile_bricksRed"), 20),
    "bomb": Pictures(["misc_assets/bomb"], 6),
    "star": Pictures(["misc_assets/saw"], 7),
    "goal": Pictures(numbered("platformer/shroom", 6), 1),
    "explosion": effects.EXPLOSION_PICTURES,
}


class Rules(NamedTuple):
    cells_in_view: int
    jump_speed: float
    charging: float
    rises: int
    """How many heights a ledge may differ by."""
    narrowest_ledge: int


RULES = {"easy": Rules(10, 1.25, 1.0, 2, 3), "hard": Rules(16, 1.5, 0.25, 4, 1)}


class Dojo(NamedTuple):
    opening: Opening
    bricks: jax.Array
    cells: jax.Array
    goal: Entities
    agent: Entities
    entities: Entities
    charge: jax.Array
    thrown_at: jax.Array


class Ninja(Game):
    level_draws, exploration_level = 8 + 11 * MOST_SECTIONS, 1123500215

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._rules = Art(backdrops.PLATFORM, SPRITES, look), RULES[mode]
        self.top_speeds = 0.5, self._rules.jump_speed

    def start(self, draws: Draws) -> Dojo:
        opening, first = Opening.draw(draws, self.art.backdrops, SIDE), self.art.first
        difficulty, bricks = 1 + draws.below(3), draws.below(self.art.counts["wall"])
        cells, x, y = self._course(draws, difficulty)
        size, look = {"rx": RADIUS, "ry": RADIUS}, draws.below(self.art.counts["goal"])
        goal = Entities.of(x=x + 0.5, y=y + 0.5, **size, picture=first["goal"] + look)
        body = {"x": 1.5, "y": SIDE / 2 + RADIUS, "vx": 0, "vy": 0, **size}
        agent = Entities.of(**body, picture=first["agent"] + 1, mirrored=False)
        entities = Entities.empty(MOST_ENTITIES, *body, "kind", "picture", "age", "doomed")
        return Dojo(opening, bricks, cells, goal, agent, entities, jnp.float32(0), jnp.int32(0))

    def step(
        self, state: Dojo, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Dojo, Result]:
        solid, agent, rules = _walls(state.cells), state.agent, self._rules
        standing = footing.stands(solid, agent, RADIUS, RADIUS)
        charging = standing & (controls.y > 0)
        charge = standing * jnp.minimum(state.charge + charging * rules.charging, 1)
        jumps, controls = ~charging & (charge > 0), controls._replace(y=1.0 * charging)
        agent = agent._replace(vy=jnp.where(jumps, charge * rules.jump_speed, agent.vy))
        agent = walk(footing.run(agent, controls, standing), controls, solid, footing.MOST_SUBSTEPS)
        poses = (self.art.first["agent"] + n for n in (0, 1, 2, 1))
        picture = footing.pose(agent, controls, standing, time, *poses)
        agent = controls.facing(agent)._replace(picture=picture)

        entities = effects.aged(_flown(state.entities, solid, controls), FATES)
        blown_up = entities.only(entities.kind == Kind.EXPLOSION).touches(agent).any()
        cells, entities, blasts = self._land_stars(state.cells, entities)
        on_a_bomb = (cell_at(cells, *cells_under(agent), Cell.WALL) >= Cell.BOMB).any()
        throws = (controls.special > 0) & (time - state.thrown_at >= RELOAD)
        angle = jnp.asarray(THROWS)[controls.special]
        vx, vy = heading(jnp.where(agent.mirrored, HALF_TURN - angle, angle), 1)
        body = {"x": agent.x, "y": agent.y, "rx": 0.25, "ry": 0.25, "vx": vx, "vy": vy}
        star = entities.new(throws, **body, picture=self.art.first["star"])
        entities, overflow = entities.only(~entities.doomed).joined_by(blasts, star)
        state = state._replace(
            cells=cells,
            agent=agent,
            entities=entities,
            charge=charge * ~jumps,
            thrown_at=jnp.where(throws, time, state.thrown_at),
        )
        won = state.goal.touches(agent)
        return state, Result(WIN_REWARD * won, won | blown_up | on_a_bomb, won, overflow)

    def scene(self, state: Dojo, time: jax.Array, side: int) -> Scene:
        first, view, opening = self.art.first, self._rules.cells_in_view, state.opening
        centre = state.agent.x, state.agent.y
        camera = Camera.following(self.art, side, view, centre, (SIDE, SIDE))
        height, floor = 3 * state.charge, self.art.as_type(first["bomb"], FLOOR_OF_BOMBS_TYPE)
        pictures = None, first["wall"] + state.bricks, first["bomb"], floor
        return Scene(
            camera.backdrop(opening.backdrop, opening.backdrop_shift, SIDE),
            tuple(camera.sprites(x) for x in (state.goal, state.entities, state.agent)),
            camera.tiles(state.cells, Cell.WALL, pictures),
            gauges=camera.bar(0.25, camera.cells - 0.5 - height, 0.5, height) * CHARGE_COLOUR,
        )

    def _course(
        self, draws: Draws, difficulty: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The cells, and the goal's. A section has a ledge or two, a ceiling and maybe a bomb."""
        sections = difficulty + draws.below(difficulty)

        def add_section(before: Any, index: jax.Array) -> tuple[Any, None]:
            cells, from_x, from_y, lowest = before
            with draws.only_if(wanted := index < sections):
                has_two = draws.below(2) == 1
                one = self._ledge(draws, difficulty, from_x, from_y, other_y=-1)
                with draws.only_if(has_two):
                    two = self._ledge(draws, difficulty, from_x + 1, from_y, other_y=one[1])
                (*_, y, _, x) = two = choose(has_two, two, one)
                has_bomb = draws.uniform() < 0.25 * (difficulty - 1)
                bomb_x = from_x + draws.below(x - from_x + 1, has_bomb)
            for left, top, width, _ in (one, two):
                cells = filled(cells, left, top - 1, width, 1, Cell.WALL)
            highest, lowest = jnp.maximum(one[1], y), jnp.minimum(lowest, jnp.minimum(one[1], y))
            cells = filled(cells, bomb_x, highest + 2, has_bomb, 1, Cell.BOMB)
            cells = filled(cells, from_x, highest + HEADROOM, x - from_x, SIDE, Cell.WALL)
            return choose(wanted, (cells, x, y, lowest), before), None

        middle, cells = jnp.int32(SIDE // 2), jnp.full((SIDE, SIDE), Cell.WALL, jnp.int8)
        cells = filled(
            filled(cells, START, 1, SIDE, SIDE - 2, Cell.AIR), 1, middle, START, 8, Cell.AIR
        )
        cells, x, y, lowest = draws.scan(
            add_section, (cells, jnp.int32(START), middle, middle), MOST_SECTIONS
        )[0]
        cells = filled(filled(cells, x, y - 1, 1, 1, Cell.WALL), x, y + 6, 1, SIDE, Cell.WALL)
        cells = filled(cells, START, 0, SIDE, floor := jnp.maximum(lowest - 2, 1), Cell.WALL)
        cells = filled(cells, START, floor, SIDE, 1, Cell.FLOOR_OF_BOMBS)
        return filled(cells, x + 1, 0, SIDE, SIDE, Cell.WALL), x, y

    def _ledge(
        self, draws: Draws, difficulty: Any, x: Any, y: Any, other_y: Any
    ) -> tuple[Any, ...]:
        """Where it starts, its top and its width, and where the gap after it ends."""
        rise = 1 + draws.below(self._rules.rises) + difficulty // 3
        by_chance = (y >= 5) & (y < SIDE - 15)
        falls = (y >= SIDE - 15) | (by_chance & (draws.uniform(by_chance) < 0.4))
        y = jnp.maximum(y + jnp.where(falls, -rise, rise), 3)
        y = jnp.where(abs(y - other_y) <= 1, other_y + 2, y)
        width = self._rules.narrowest_ledge + draws.below(3)
        gap = jnp.maximum(difficulty - 1 - self.easy, 0) + draws.below(2 + (difficulty > 1))
        return x, y, width, x + width + gap

    def _land_stars(
        self, cells: jax.Array, entities: Entities
    ) -> tuple[jax.Array, Entities, Entities]:
        """The newest star to touch a bomb sets it off. That, or touching a wall, spends a star."""
        stars = entities.only(entities.kind == Kind.STAR).reversed()
        x, y = map(jnp.floor, cells_under(stars))
        touched = cell_at(cells, x, y, Cell.WALL) * stars.alive[:, None]
        bombs = jnp.where(touched == Cell.BOMB, jnp.int32(y * SIDE + x), cells.size)
        bombs = cpu_barrier(bombs.ravel())
        earlier = np.tri(len(bombs), k=-1, dtype=bool) & (bombs[:, None] == bombs)
        sets_off = (touched == Cell.BOMB) & ~earlier.any(axis=1).reshape(x.shape)
        spent = (sets_off | (touched == Cell.WALL)).any(axis=1)[::-1]
        body = {"x": x + 0.5, "y": y + 0.5, "rx": 0.5, "ry": 0.5}
        blasts = entities.new(
            sets_off, **body, kind=Kind.EXPLOSION, picture=self.art.first["explosion"]
        )
        cells = cells.ravel().at[bombs].set(Cell.AIR, mode="drop").reshape(cells.shape)
        return cells, entities._replace(doomed=entities.doomed | spent), blasts


def _walls(cells: jax.Array) -> Solid:
    return lambda x, y: cell_at(cells, x, y, Cell.WALL) == Cell.WALL


def _flown(entities: Entities, solid: Solid, controls: Controls) -> Entities:
    """A star sticks in a wall."""

    def nudged(*shift: Any) -> Any:
        stars, stuck = nudge(stopped_by(solid), *shift)
        return stars._replace(vx=stars.vx * ~stuck, vy=stars.vy * ~stuck), stuck, False

    stars = entities.only(entities.kind == Kind.STAR)
    return move(stars, controls.x_first(stars), nudged)[0]._replace(alive=entities.alive)
