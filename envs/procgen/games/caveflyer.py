"""Turn and thrust a ship through a cave to the green saucer, which wins.

Meteors, red saucers and flying ships kill, and five shots destroy a red saucer for 3. The cave is
pruned to what lies near the way to the goal, except in memory mode.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, caves, chance, effects
from envs.procgen.engine.arithmetic import (
    HALF_TURN,
    QUARTER_TURN,
    heading,
    in_float64,
    mul,
    rounded,
    times,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import within
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    end_to_end,
    last_row,
    side_by_side,
)
from envs.procgen.engine.game import AGENT_RADIUS, WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.grid import (
    centre_of,
)
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    Controls,
    Solid,
    slowed,
    solid_where,
    travel,
    walk,
)
from envs.procgen.engine.random_numbers import Draws, below, uniform
from envs.procgen.engine.scene import Scene
from jaxrl.backend.platforms import unrolled_scan

Kind = enum.IntEnum("Kind", "SHOT EXHAUST EXPLOSION", start=0)

SIDES = {"easy": 30, "hard": 40, "memory": 60}
SMOOTHINGS, CELLS_FOR_EACH_THING, TARGET_HEALTH, TARGET_REWARD = 4, 80, 5, 3
THRUST, REVERSE, TURNING = np.float32(0.9) / 2, 0.33, 15 * HALF_TURN / 180
FATES = {
    Kind.SHOT: effects.Fate(steps=10),
    Kind.EXHAUST: effects.Fate(steps=4, growth=1.25, fading=0.8),
    Kind.EXPLOSION: effects.EXPLOSION,
}
# Five puffs of exhaust, and a shot or its blast for each of 16 steps, and the saucers' blasts.
MOST_ENTITIES, MOST_SHOTS = 26, 11
SPRITES = {
    "agent": Pictures(["misc_assets/playerShip1_red"], 0),
    "goal": Pictures(["misc_assets/ufoGreen2"], 1),
    "things": Pictures(within("misc_assets", "meteorBrown_big1 ufoRed2 enemyShipBlue4"), (2, 3, 5)),
    "shot": Pictures(["misc_assets/laserBlue02"], 4),
    "exhaust": Pictures(["misc_assets/towerDefense_tile295"], 9),
    "rock": Pictures(["misc_assets/groundA"], 8),
    "explosion": effects.EXPLOSION_PICTURES,
}
BODY = ("x", "y", "rx", "ry", "vx", "vy", "picture", "rotation")


class Cave(NamedTuple):
    opening: Opening
    rock: jax.Array
    things: Entities
    """The goal, and then equal numbers of meteors, saucers and ships. Only saucers have health."""
    entities: Entities
    agent: Entities
    spin: jax.Array


class CaveFlyer(Game):
    exploration_level = 1259048185

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._side = Art(backdrops.SPACE, SPRITES, look), SIDES[mode]
        # Half of the cells start as rock, and no cave comes near to being four fifths open.
        self._most_of_each = self._side**2 * 4 // 5 // CELLS_FOR_EACH_THING
        self._tries = 3 * self._most_of_each + 24
        self.level_draws = self._side**2 + 16 + 2 * self._tries

    def start(self, draws: Draws) -> Cave:
        side, first = self._side, self.art.first
        opening = Opening.draw(draws, self.art.backdrops, side)
        open_ = draws.uniform(np.ones((side, side), bool)) >= 0.5
        open_ = caves.largest_room(
            jax.lax.fori_loop(0, SMOOTHINGS, lambda _, x: caves.smoothed(x), open_)
        )
        home, goal = chance.nth(open_, chance.distinct(draws, open_.sum(), 2, 2, 8))
        path = caves.way(open_, home, goal)
        open_ = open_ if self.mode == "memory" else caves.pruned(open_, path)
        open_ = jax.lax.fori_loop(0, SMOOTHINGS, lambda _, x: caves.smoothed(x) | path, open_)

        things = self._things(draws, open_ & ~path)
        saucer = things.new(**centre_of(goal, side), rx=0.5, ry=0.5, picture=first["goal"])
        entities = Entities.empty(MOST_ENTITIES, *BODY, "kind", "opacity", "age", "doomed")
        r = AGENT_RADIUS
        agent = Entities.empty(1, *BODY).new(
            **centre_of(home, side), rx=r, ry=r, picture=first["agent"]
        )
        return Cave(opening, ~open_, end_to_end(saucer, things), entities, agent, jnp.float32(0))

    def step(
        self, state: Cave, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Cave, Result]:
        rock, agent, first = solid_where(state.rock), state.agent, self.art.first
        exhaust = self._exhaust(state.entities, agent.only(controls.y > 0))
        push = heading(
            QUARTER_TURN - agent.rotation, jnp.where(controls.y < 0, -REVERSE, controls.y)
        )
        vx, vy = (
            slowed(_accelerated(v, mul(THRUST, x)))
            for v, x in zip((agent.vx, agent.vy), push, strict=True)
        )
        agent = walk(agent._replace(vx=vx, vy=vy), controls._replace(x=push[0], y=push[1]), rock)
        spin = 0.5 * state.spin + 0.5 * TURNING * controls.x
        agent = agent._replace(rotation=agent.rotation + spin)

        things = self._flown(state.things, rock, controls)
        touching = things.touches(agent)
        entities = effects.aged(end_to_end(state.entities, exhaust).drifted(), FATES)
        after, entities, blasts = self._land_shots(things, entities.only(~entities.doomed))
        vx, vy = heading(QUARTER_TURN - agent.rotation, 1)
        body = {"x": agent.x, "y": agent.y, "rx": 0.1, "ry": 0.25, "vx": vx, "vy": vy}
        shot = entities.new(
            controls.special == 1, **body, rotation=agent.rotation, picture=first["shot"]
        )
        entities = end_to_end(entities.only(entities.within(self._side)), blasts, shot)
        corners = (
            p + r * np.array(x, np.float32)[:, None]
            for p, r, x in (
                (entities.x, entities.rx, [-1, -1, 1, 1]),
                (entities.y, entities.ry, [-1, 1, -1, 1]),
            )
        )
        crashed = entities.only((entities.kind == Kind.SHOT) & rock(*corners).any(axis=0))
        chips = self._explosions(entities, crashed, crashed.rx / 2).reversed()
        entities, overflow = state.entities.only(False).joined_by(
            entities.only(~crashed.alive), chips
        )

        reward = TARGET_REWARD * (things.alive & ~after.alive).sum() + WIN_REWARD * touching[0]
        state = state._replace(things=after, entities=entities, agent=agent, spin=spin)
        return state, Result(reward, touching.any(), touching[0], overflow)

    def scene(self, state: Cave, time: jax.Array, side: int) -> Scene:
        agent, opening = state.agent, state.opening
        view, world = 10 if self.easy else 16, (self._side, self._side)
        camera = Camera.following(self.art, side, view, (agent.x, agent.y), world)
        return Scene(
            camera.backdrop(opening.backdrop, opening.backdrop_shift, self._side),
            tuple(camera.sprites(x) for x in (state.things, state.entities, agent)),
            camera.tiles(state.rock.astype(jnp.int8), 1, (None, self.art.first["rock"])),
        )

    def _things(self, draws: Draws, free: jax.Array) -> Entities:
        each, most = free.sum() // CELLS_FOR_EACH_THING, self._most_of_each
        draws.require(each <= most)
        cells = chance.nth(
            free, chance.distinct(draws, free.sum(), 3 * each, 3 * most, self._tries)
        )
        kind, number = np.divmod(np.arange(3 * most), most)
        flies = (number < each) & (kind == 2)
        pace, way, axis = draws.bits(jnp.stack([flies] * 3, axis=1)).T
        speed, level = (
            times(uniform(pace), factor=0.1, offset=0.1) * (2 * below(way, 2) - 1),
            uniform(axis) < 0.5,
        )
        return Entities.of(
            number < each,
            **centre_of(cells[kind * each + number], self._side),
            rx=0.5,
            ry=0.5,
            vx=jnp.where(flies & level, speed, 0),
            vy=jnp.where(flies & ~level, speed, 0),
            rotation=0,
            health=TARGET_HEALTH * (kind == 1),
            picture=self.art.first["things"] + kind,
        )

    def _flown(self, things: Entities, rock: Solid, controls: Controls) -> Entities:
        """Ships bounce off rock, which also slows them."""
        others, ships = (
            things.map(lambda x, part=part: x[part])
            for part in (slice(-self._most_of_each), slice(-self._most_of_each, None))
        )
        ships = travel(ships, controls.x_first(ships), lambda x, y: (rock(x, y),) * 2)
        return end_to_end(others, ships.facing(ships.vx, ships.vy, -QUARTER_TURN))

    def _land_shots(
        self, things: Entities, entities: Entities
    ) -> tuple[Entities, Entities, Entities]:
        """From the newest shot back, each is spent on the newest thing that it touches."""
        shots, rows, _ = entities.only(entities.kind == Kind.SHOT).newest_first(MOST_SHOTS)

        def land(before: Any, touching: jax.Array) -> tuple[Any, Any]:
            alive, health = before
            struck = np.arange(len(alive)) == (row := last_row(touching & alive))
            destroyed = struck & (health == 1)
            return (alive & ~destroyed, health - struck), (row, destroyed.any())

        touching = shots.map(lambda column: column[:, None]).touches(things)
        (alive, health), (row, destroys) = unrolled_scan(
            land, (things.alive, things.health), touching
        )
        struck = things.at(row)
        blasts = side_by_side(
            self._explosions(entities, struck.only(destroys), struck.rx / 2),
            self._explosions(
                entities, shots.only(row >= 0), shots.rx / 2, vx=struck.vx, vy=struck.vy
            ),
        )
        spent = jnp.zeros_like(entities.alive).at[rows].max(row >= 0)
        return things._replace(alive=alive, health=health), entities.only(~spent), blasts

    def _exhaust(self, like: Entities, agent: Entities) -> Entities:
        angle = rounded(QUARTER_TURN - agent.rotation)
        x, y = _behind(agent.x, agent.y, agent.rx, angle)
        look = {"rotation": -angle - QUARTER_TURN, "picture": self.art.first["exhaust"]}
        return like.new(
            agent.alive, x=x, y=y, rx=agent.rx / 2, ry=agent.rx / 2, kind=Kind.EXHAUST, **look
        )

    def _explosions(self, like: Entities, source: Entities, radius: Any, **motion: Any) -> Entities:
        body = {"x": source.x, "y": source.y, "rx": radius, "ry": radius, **motion}
        return like.new(
            source.alive, **body, kind=Kind.EXPLOSION, picture=self.art.first["explosion"]
        )


@in_float64
def _accelerated(speed: jax.Array, push: jax.Array) -> jax.Array:
    return speed + mul(push, 0.2)


@in_float64
def _behind(x: Any, y: Any, distance: Any, angle: Any) -> tuple[jax.Array, jax.Array]:
    return x - mul(distance, jnp.cos(angle)), y - mul(distance, jnp.sin(angle))
