"""Hit each enemy with a ball, for 2, and then the door opens and wins.

Walls, enemies and their balls kill. An enemy wanders, and throws when the agent is in line with it.
The agent throws the way that it last moved. In memory mode only its surroundings show.
"""

import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, chance, effects
from envs.procgen.engine.arithmetic import (
    HALF_TURN,
    mul,
    rounded,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import numbered, within
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    choose,
    end_to_end,
    last_row,
    side_by_side,
)
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    SLACK,
    Controls,
    beyond,
    fly,
    move,
    nudge,
)
from envs.procgen.engine.random_numbers import Draws, below
from envs.procgen.engine.scene import Scene
from jaxrl.backend.platforms import unrolled_scan

Kind = enum.IntEnum("Kind", "OWN_BALL ENEMY_BALL DUST", start=0)

ENEMY_SPEED, ENEMY_REWARD, LEAST_ENEMIES, ENEMY_LOOKS = 0.05, 2, 3, 7
RELOAD, ENEMY_RELOAD, CELLS_IN_MEMORY_VIEW = 7, 50, 16
BALL = effects.Fate(steps=50, spin=float(HALF_TURN * np.float32(0.23)))
DUST = effects.Fate(4, float(1 / np.float32(1.2)), 0.9, float(HALF_TURN / np.float32(0.3)))
FATES = {Kind.OWN_BALL: BALL, Kind.ENEMY_BALL: BALL, Kind.DUST: DUST}
MOST_OWN_BALLS = 8
OUTER_WALL_TYPE = 10
SPRITES = {
    "agent": Pictures(["misc_assets/character12"], 0),
    "enemy": Pictures(numbered("misc_assets/character", ENEMY_LOOKS), 4),
    "ball": Pictures(numbered("misc_assets/ball_soccer", 2), (3, 6)),
    "door": Pictures(within("misc_assets", "blockRed blockGreen"), (5, 7)),
    "wall": Pictures(["misc_assets/tileStone_slope2"], 1),
    "dust": Pictures(numbered("misc_assets/spaceEffect", 9), 8),
}
BODY = ("x", "y", "rx", "ry", "vx", "vy", "rotation", "picture")


class Rules(NamedTuple):
    side: int
    scale: float
    """Of the walls' thickness, the enemies, and the balls and their speed."""
    agent_radius: float
    top_speed: float
    door_radius: float
    walls: int
    most_enemies: int


RULES = {
    "easy": Rules(20, 2.0, 1.0, 0.75, 1.5, 2, 6),
    "hard": Rules(20, 1.5, 0.75, 0.5, 0.75, 4, 6),
    "extreme": Rules(20, 1.0, 0.4, 0.25, 0.75, 8, 6),
    "memory": Rules(40, 1.5, 0.75, 0.5, 0.75, 16, 19),
}


class Court(NamedTuple):
    opening: Opening
    walls: Entities
    door: Entities
    enemies: Entities
    """An enemy turns when its `timer` has run out. Its `age` is the time of its last throw."""
    entities: Entities
    agent: Entities
    aim: jax.Array
    """The x and y of the agent's last move."""
    thrown_at: jax.Array


class Dodgeball(Game):
    level_draws, steps_for_each_level = 1200, 16
    outlasts_a_level = ("aim",)

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._rules = Art(backdrops.FLOORS, SPRITES, look), RULES[mode]
        self._thickness = np.float32(0.3) * np.float32(self._rules.scale)
        self.step_draws = 4 * self._rules.most_enemies
        self.top_speeds = self._rules.top_speed, 0.5

    def start(self, draws: Draws) -> Court:
        rules, first, side = self._rules, self.art.first, self._rules.side
        opening, walls = Opening.draw(draws, self.art.backdrops, side), self._walls(draws)
        entities = Entities.empty(
            MOST_OWN_BALLS + 3 * rules.most_enemies, *BODY, "kind", "opacity", "age", "doomed"
        )
        like, r, edge = Entities.empty(1, *BODY), rules.agent_radius, draws.below(4)
        agent = like.new(x=opening.x, y=opening.y, rx=r, ry=r, picture=first["agent"])
        r, far = rules.door_radius, (edge % 2) * (side - 2 * rules.door_radius)
        along_edge = choose(
            edge < 2, chance.Area(0, far, side, 2 * r), chance.Area(far, 0, 2 * r, side)
        )
        door = chance.placed(draws, like.new(rx=r, ry=r), along_edge, walls, agent)
        agent = chance.agent_placed(draws, agent, side, walls, door)

        count, r = (
            LEAST_ENEMIES + draws.below(1 + rules.most_enemies - LEAST_ENEMIES),
            rules.scale / 2,
        )
        enemies = like.new(np.arange(rules.most_enemies) < count, rx=r, ry=r, timer=0, age=10)
        enemies = chance.placed_in_turn(
            draws, enemies, chance.Area(0, 0, side, side), walls, door, agent
        )
        look = jnp.full(rules.most_enemies, first["enemy"] + draws.below(ENEMY_LOOKS))
        enemies = _wandering(
            enemies._replace(picture=look), draws.bits(jnp.stack([enemies.alive] * 3, 1))
        )
        enemies, aim = enemies.facing(enemies.vx, enemies.vy), jnp.float32([1, 0])
        return Court(opening, walls, door, enemies, entities, agent, aim, jnp.int32(0))

    def step(
        self, state: Court, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Court, Result]:
        side, walls = self._rules.side, state.walls
        agent = fly(state.agent, controls, self._rules.top_speed, side)
        nudged = functools.partial(_nudge_enemies, side, walls)
        enemies = move(state.enemies, controls.x_first(state.enemies), nudged)[0]
        entities = effects.aged(state.entities.drifted(), FATES)
        won = state.door.touches(agent) & ~enemies.alive.any()
        dangers = walls, enemies, entities.only(entities.kind == Kind.ENEMY_BALL)
        died = jnp.array([danger.touches(agent).any() for danger in dangers]).any()

        entities, out = _land_balls(entities.only(~entities.doomed), enemies, walls)
        cloud = {"x": enemies.x, "y": enemies.y, "rx": enemies.rx, "ry": enemies.rx}
        look = self.art.first["dust"] + controls.chance % self.art.counts["dust"]
        dust = entities.new(out, **cloud, kind=Kind.DUST, picture=look).reversed()
        moved = jnp.stack([controls.x, controls.y])
        aim = jnp.where(moved.any(), moved, state.aim)
        throws = (controls.special == 1) & (time - state.thrown_at >= RELOAD)
        own = self._balls(entities, Kind.OWN_BALL, agent.only(throws), aim[0], aim[1])
        enemies, theirs = self._enemies_turn(
            enemies.only(~out).reversed(), entities, agent, time, draws
        )
        entities, overflow = _in_play(entities, side).joined_by(dust, _in_play(own, side), theirs)
        state = state._replace(
            enemies=enemies.reversed(),
            entities=entities,
            agent=agent.facing(aim[0], aim[1]),
            aim=aim,
            thrown_at=jnp.where(throws, time, state.thrown_at),
        )
        return state, Result(ENEMY_REWARD * out.sum() + WIN_REWARD * won, won | died, won, overflow)

    def scene(self, state: Court, time: jax.Array, side: int) -> Scene:
        first, world, walls, agent = self.art.first, self._rules.side, state.walls, state.agent
        camera, tiles = Camera(self.art, side, world), None
        if self.mode == "memory":
            camera = Camera(self.art, side, CELLS_IN_MEMORY_VIEW, (agent.x, agent.y))
            outer = self.art.as_type(first["wall"], OUTER_WALL_TYPE)
            tiles = camera.tiles(jnp.zeros((world, world), jnp.int8), 1, (None, outer))
        door = state.door._replace(picture=first["door"] + ~state.enemies.alive.any())
        # A wall crosses at most three quarters of the world.
        most_bricks = self._rules.walls * int(0.75 * world / (2 * self._thickness) + 0.01)
        sprites = (
            camera.strips(walls, 1, walls.rx <= walls.ry, most_bricks),
            camera.sprites(end_to_end(door, state.enemies._replace(timer=None, age=None))),
            camera.sprites(state.entities),
            camera.sprites(agent),
        )
        return Scene(
            camera.backdrop(state.opening.backdrop, state.opening.backdrop_shift, world),
            sprites,
            tiles,
        )

    def _walls(self, draws: Draws) -> Entities:
        """Each runs from one side of a room part of the way across its middle, and makes three.

        A room is an entity whose x and y are its corner, and whose radii are its sides.
        """
        rules, thickness, r = self._rules, self._thickness, np.float32(self._rules.agent_radius)
        narrowest, long_enough = 4 * r + 2 * thickness + np.float32(0.5), 8 * r + np.float32(0.5)

        def split(rooms: Entities, _: jax.Array) -> tuple[Entities, Entities]:
            with draws.only_if(any_left := rooms.alive.any()):
                row = draws.below(jnp.maximum(rooms.alive.sum(), 1))
                level, from_the_start = (draws.uniform() < 0.5 for _ in range(2))
                share = 1 - 0.25 * (1 + draws.below(3))
            room = rooms.at(row)
            level = (room.ry < long_enough) | (level & (room.rx >= long_enough))
            room = choose(level, room, _transposed(room))
            length, half = mul(share, room.rx), room.ry / 2 - thickness
            x = jnp.where(from_the_start, room.x, room.x + mul(1 - share, room.rx))
            middle = rounded(room.y + room.ry / 2)
            wall = room._replace(x=x + length / 2, y=middle, rx=length / 2, ry=thickness)
            parts = side_by_side(
                room._replace(x=x, rx=length, ry=half),
                room._replace(x=x, y=middle + thickness, rx=length, ry=half),
                room._replace(x=room.x + length * from_the_start, rx=room.rx - length),
            )
            wall, parts = choose(level, (wall, parts), (_transposed(wall), _transposed(parts)))
            roomy = (jnp.maximum(parts.rx, parts.ry) >= long_enough) & (
                jnp.minimum(parts.rx, parts.ry) >= narrowest
            )
            others = rooms.only(np.arange(len(rooms.x)) != row)
            return others.joined_by(parts.only(roomy))[0], wall.only(any_left)

        rooms = Entities.of(
            np.arange(1 + 2 * rules.walls) == 0, x=0, y=0, rx=rules.side, ry=rules.side
        )
        walls = draws.scan(split, rooms, rules.walls)[1]
        return walls._replace(picture=jnp.full(rules.walls, self.art.first["wall"]))

    def _enemies_turn(
        self, enemies: Entities, like: Entities, agent: Entities, time: jax.Array, draws: Draws
    ) -> tuple[Entities, Entities]:
        """The enemies, of which one that throws also follows its ball; and their balls."""
        turns = enemies.alive & (enemies.timer == 0)
        upward, level = abs(enemies.x - agent.x) < 1, abs(enemies.y - agent.y) < 1
        throws = enemies.alive & (time - enemies.age >= ENEMY_RELOAD) & (upward | level)
        bits = draws.bits(jnp.stack([turns, turns, turns, throws], axis=1))
        enemies = choose(
            turns, _wandering(enemies, bits), enemies._replace(timer=enemies.timer - 1)
        )
        dx = jnp.where(enemies.x < agent.x, 1, -1) * ~upward
        dy = jnp.where(enemies.y < agent.y, 1, -1) * upward
        thrown = {
            "vx": ENEMY_SPEED * dx,
            "vy": ENEMY_SPEED * dy,
            "age": time + below(bits[:, 3], 4),
        }
        enemies = choose(throws, enemies._replace(**thrown), enemies)
        balls = self._balls(like, Kind.ENEMY_BALL, enemies.only(throws), dx, dy)
        return enemies.facing(enemies.vx, enemies.vy), balls

    def _balls(self, like: Entities, kind: Any, throwers: Entities, dx: Any, dy: Any) -> Entities:
        size = self._rules.scale / 4  # Its radius, and its speed.
        body = {
            "x": throwers.x,
            "y": throwers.y,
            "rx": size,
            "ry": size,
            "vx": size * dx,
            "vy": size * dy,
        }
        return like.new(throwers.alive, **body, kind=kind, picture=self.art.first["ball"] + kind)


def _transposed(box: Entities) -> Entities:
    return box._replace(x=box.y, y=box.x, rx=box.ry, ry=box.rx)


def _wandering(enemies: Entities, bits: jax.Array) -> Entities:
    speed, level = ENEMY_SPEED * (2 * below(bits[:, 0], 2) - 1), below(bits[:, 1], 2) == 0
    vx, vy = jnp.where(level, speed, 0), jnp.where(level, 0, speed)
    return enemies._replace(vx=vx, vy=vy, timer=25 + below(bits[:, 2], 50))


def _nudge_enemies(side: int, walls: Entities, enemies: Entities, dx: Any, dy: Any) -> Any:
    """They bounce off the world's edge, which also slows them, and off each wall in turn."""

    def bounced(p: Any, v: Any, shift: Any, wall: Any, reach: Any, hits: Any) -> tuple[Any, Any]:
        back = jnp.where(
            shift > 0, -2 * (reach - rounded(wall - p)), 2 * (reach + rounded(wall - p))
        )
        return jnp.where(hits, p + back, p), jnp.where(hits, -v, v)

    def bounce(enemies: Entities, wall: Entities) -> tuple[Entities, None]:
        hits = enemies.touches(wall, SLACK)
        x, vx = bounced(enemies.x, enemies.vx, dx, wall.x, wall.rx + enemies.rx, hits & (dx != 0))
        y, vy = bounced(enemies.y, enemies.vy, dy, wall.y, wall.ry + enemies.ry, hits & (dx == 0))
        return enemies._replace(x=x, y=y, vx=vx, vy=vy), None

    enemies, blocked = nudge(lambda x, y: (beyond(side, side)(x, y),) * 2, enemies, dx, dy)
    return unrolled_scan(bounce, enemies, walls, reverse=True)[0], blocked, False


def _land_balls(
    entities: Entities, enemies: Entities, walls: Entities
) -> tuple[Entities, jax.Array]:
    """The newest enemy takes the newest of the agent's balls that it touches. Walls stop any."""

    def meet(balls: jax.Array, touching: jax.Array) -> tuple[jax.Array, jax.Array]:
        row = last_row(touching & balls)
        return balls & (jnp.arange(len(balls)) != row), row >= 0

    own = entities.kind == Kind.OWN_BALL
    touching = enemies.map(lambda column: column[:, None]).touches(entities)
    unspent, out = unrolled_scan(meet, own, touching, reverse=True)
    stopped = walls.map(lambda column: column[:, None]).touches(entities).any(axis=0)
    return entities.only((entities.kind == Kind.DUST) | (~stopped & (unspent == own))), out


def _in_play(entities: Entities, side: int) -> Entities:
    """A ball goes as soon as it reaches the world's edge."""
    low, high, r = (
        jnp.minimum(entities.x, entities.y),
        jnp.maximum(entities.x, entities.y),
        entities.rx,
    )
    return entities.only((entities.kind == Kind.DUST) | ((low >= r) & (high <= side - r)))
