"""Shoot the ships that look like the one on the target, and spare those that look like the agent.

Time, each shot and each wrong ship drain a gauge, and each right ship pays 1 and refills it a
little. An empty gauge loses, and the twentieth right ship wins. In hard mode the ships are smaller,
and up to three panels stop shots.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, chance, effects
from envs.procgen.engine.arithmetic import (
    QUARTER_TURN,
    divide,
    rounded,
    times,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import numbered
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    end_to_end,
    last_row,
)
from envs.procgen.engine.game import AGENT_RADIUS, WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    Controls,
    fly,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene, colour

Kind = enum.IntEnum("Kind", "SHIP SHOT EXPLOSION", start=0)

SIDE, TOP_SPEED, LANES, SHIPS_TO_WIN, RELOAD = 20, 0.85, 5, 20, 3
TIME_COST, SHOT_COST, SHIP_WORTH, SHIP_CHANCE = 0.0015, 0.02, 0.1, 0.06
TARGET_RADIUS, MOST_PANELS = 2, 3
# About eight ships sail at once, so 36 do on fewer than 1 step in 10^12. Shots and blasts are 14.
MOST_ENTITIES, MOST_SHOTS = 50, 8
FUEL_COLOUR, PROGRESS_COLOUR = colour(66, 245, 135), colour(245, 66, 144)
SPRITES = {
    "ship": Pictures(numbered("misc_assets/ship_", 6), 7, keep_themes=True),
    "shot": Pictures(["misc_assets/cannonBall"], 1),
    "panel": Pictures(["misc_assets/panel_wood"], 6),
    "target": Pictures(["misc_assets/target_red2"], 3),
    "explosion": effects.EXPLOSION_PICTURES,
}
BODY = ("x", "y", "rx", "ry", "vx", "vy", "picture")


class Sea(NamedTuple):
    opening: Opening
    looks: jax.Array
    """The pictures of the ships to shoot and to spare."""
    lane_speeds: jax.Array
    panels: Entities
    agent: Entities
    entities: Entities
    fuel: jax.Array
    sunk: jax.Array
    fired_at: jax.Array


class Plunder(Game):
    time_limit, level_draws, step_draws = 4000, 250, 3
    top_speeds = None

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._radius = Art(backdrops.SEA, SPRITES, look), 1.5 if self.easy else 1.0
        self._leftmost = 2 * TARGET_RADIUS + self._radius
        shares = np.arange(LANES) * 0.11 + 0.4
        self._lane_heights = np.float32(shares * (SIDE / 2 - self._radius) + SIDE / 2)

    def start(self, draws: Draws) -> Sea:
        opening, first = Opening.draw(draws, self.art.backdrops, SIDE), self.art.first
        designs = self.art.counts["ship"]
        looks = first["ship"] + chance.dealt(draws, designs, designs, designs)[:2]
        direction, speed = draws.uniform(np.ones((LANES, 2), bool)).T
        speeds = jnp.where(direction < 0.5, 1, -1) * times(speed, factor=0.1, offset=0.15)

        count = 0 if self.easy else draws.below(MOST_PANELS + 1)
        blank = Entities.empty(MOST_PANELS, *BODY, "rotation")
        panels = blank.new(jnp.arange(MOST_PANELS) < count, rx=1.2, ry=0.5, picture=first["panel"])
        standing_in = blank.new(x=opening.x, y=opening.y, rx=AGENT_RADIUS, ry=AGENT_RADIUS)
        panels = chance.placed_in_turn(draws, panels, chance.Area(0, 5, SIDE, 5), standing_in)

        draws.bits()  # It chooses among the agent's looks, of which there is one.
        agent = self._ship(blank, self._radius, looks[1], rotation=-QUARTER_TURN)
        agent = chance.agent_placed(draws, agent, SIDE, panels, self._target(blank, looks[0]))
        agent = agent._replace(x=jnp.maximum(agent.x, self._leftmost), y=1 + agent.ry)
        entities = Entities.empty(MOST_ENTITIES, *BODY, "kind", "mirrored", "age", "doomed")
        zero = jnp.int32(0)
        return Sea(opening, looks, speeds, panels, agent, entities, jnp.float32(1), zero, zero)

    def step(
        self, state: Sea, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Sea, Result]:
        agent = fly(state.agent, controls._replace(y=0 * controls.y), TOP_SPEED, SIDE)
        entities = effects.aged(state.entities.drifted(), {Kind.EXPLOSION: effects.EXPLOSION})
        entities, struck = _land_shots(entities, state.panels)
        right, fuel = struck.alive & (struck.picture == state.looks[0]), state.fuel
        for change in jnp.where(right, SHIP_WORTH, -SHIP_WORTH) * struck.alive:
            fuel = rounded(fuel + change)
        blast = {"x": struck.x, "y": struck.y, "vx": struck.vx / 2, "rx": struck.rx / 2}
        blast |= {"ry": blast["rx"], "picture": self.art.first["explosion"]}
        blasts = entities.new(struck.alive, kind=Kind.EXPLOSION, **blast)
        entities, blasts = (x.only(~x.doomed & x.within(SIDE)) for x in (entities, blasts))

        ship = self._new_ship(state, draws)
        ship = ship.only(~end_to_end(entities, blasts).touches(ship).any())
        fires = (controls.special == 1) & (time - state.fired_at >= RELOAD)
        ball = {"x": agent.x, "y": agent.y, "vy": 1, "rx": 0.25, "ry": 0.25}
        shot = entities.new(fires, kind=Kind.SHOT, picture=self.art.first["shot"], **ball)
        entities, overflow = entities.joined_by(blasts, ship, shot)

        fuel, sunk = rounded(fuel - TIME_COST) - SHOT_COST * fires, state.sunk + right.sum()
        state = state._replace(
            agent=agent._replace(x=jnp.maximum(agent.x, self._leftmost)),
            entities=entities,
            fuel=jnp.minimum(fuel, 1),
            sunk=sunk,
            fired_at=jnp.where(fires, time, state.fired_at),
        )
        won = sunk >= SHIPS_TO_WIN
        return state, Result(right.sum() + WIN_REWARD * won, won | (fuel <= 0), won, overflow)

    def scene(self, state: Sea, time: jax.Array, side: int) -> Scene:
        camera, opening = Camera(self.art, side, SIDE), state.opening
        turned = end_to_end(state.panels, self._target(state.panels, state.looks[0]))
        sprites = (
            camera.sprites(turned),
            camera.sprites(state.entities),
            camera.sprites(state.agent),
        )
        fuel, progress = (
            camera.bar(0.25, 0.25, SIDE * state.fuel, 0.5),
            camera.bar(0.25, 0.75, state.sunk, 0.5),
        )
        gauges = jnp.where(progress, PROGRESS_COLOUR, fuel * FUEL_COLOUR)
        return Scene(
            camera.backdrop(opening.backdrop, opening.backdrop_shift, SIDE), sprites, gauges=gauges
        )

    def _ship(self, like: Entities, rx: float, picture: jax.Array, **more: Any) -> Entities:
        return like.new(rx=rx, ry=divide(rx, self.art.aspect(picture)), picture=picture, **more)

    def _target(self, like: Entities, picture: jax.Array) -> Entities:
        """A disc in the corner, and the ship on it."""
        r, place = TARGET_RADIUS, {"x": TARGET_RADIUS, "y": TARGET_RADIUS}
        disc = like.new(rx=r, ry=r, picture=self.art.first["target"], **place)
        ship = self._ship(like, 1.5 * self._radius, picture, rotation=QUARTER_TURN, **place)
        return end_to_end(disc, ship)

    def _new_ship(self, state: Sea, draws: Draws) -> Entities:
        with draws.only_if(comes := draws.uniform() < SHIP_CHANCE):
            lane, picture = draws.below(LANES), state.looks[draws.below(2)]
        vx, y = state.lane_speeds[lane], jnp.asarray(self._lane_heights)[lane]
        x = jnp.where(vx > 0, -self._radius, SIDE + self._radius)
        ship = self._ship(state.entities, self._radius, picture, x=x, y=y, vx=vx, mirrored=vx < 0)
        return ship.only(comes)


def _land_shots(entities: Entities, panels: Entities) -> tuple[Entities, Entities]:
    """Each sinks the newest ship that it touches. Shots are too far apart to share one."""
    shots, rows, _ = entities.only(entities.kind == Kind.SHOT).newest_first(MOST_SHOTS)
    each = shots.map(lambda column: column[:, None])
    ship = last_row(each.touches(entities.only(entities.kind == Kind.SHIP)))
    spent = (ship >= 0) | each.touches(panels).any(axis=1)
    doomed = entities.doomed.at[rows].max(spent).at[ship].max(ship >= 0)
    return entities._replace(doomed=doomed), entities.at(ship)._replace(alive=ship >= 0)
