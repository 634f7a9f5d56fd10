"""Hop across lanes of cars, and then on logs across a river, to the finish line, which wins.

A car kills, and so does resting on water or being carried out of the world.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops
from envs.procgen.engine.arithmetic import (
    HALF_TURN,
    QUARTER_TURN,
    divide,
    mul,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import within
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    choose,
)
from envs.procgen.engine.game import AGENT_RADIUS, WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    Controls,
    beyond,
    walk,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene

Cell = enum.IntEnum("Cell", "GRASS ROAD WATER", start=0)

HOP_SPEED, HOP_BRAKING, POSES = 0.5, 0.1, 5
MOST_LANES = 5
# The first half of the lanes are road, and the rest water.
IS_ROAD = np.arange(2 * MOST_LANES) < MOST_LANES
RX, RY = (np.where(IS_ROAD, car, 0.45).astype(np.float32)[:, None] for car in (0.5, 0.25))
# The frog's picture has room for its legs.
LEGROOM = {"shift": -0.275, "stretch": 1.55}
SPRITES = {
    "agent": Pictures(within("misc_assets", "frog1 frog2 frog4 frog6 frog7"), 0, keep_themes=True),
    "car": Pictures(
        within("misc_assets", "car_yellow_5 car_black_1 car_blue_2 car_green_3 car_red_4"), 4
    ),
    "log": Pictures(["misc_assets/elementWood044"], 1),
    "road": Pictures(["misc_assets/roadTile6b"], 2),
    "water": Pictures(["misc_assets/terrainTile6"], 3),
    "finish": Pictures(["misc_assets/finish2"], 5),
}


class Rules(NamedTuple):
    side: int
    car_speeds: tuple[float, float]
    log_speeds: tuple[float, float]


RULES = {
    "easy": Rules(9, (0.03, 0.12), (0.025, 0.075)),
    "hard": Rules(15, (0.05, 0.2), (0.05, 0.1)),
    "extreme": Rules(20, (0.1, 0.3), (0.1, 0.2)),
}


class Lanes(NamedTuple):
    y: jax.Array
    speed: jax.Array
    """0 for one that the level lacks."""


class Traffic(NamedTuple):
    """[lane, place], the newest first. A lane has places for as many as fit end to end."""

    x: jax.Array
    picture: jax.Array
    """-1 where there is nothing."""


class Crossing(NamedTuple):
    opening: Opening
    lanes: Lanes
    traffic: Traffic
    finish: Entities
    agent: Entities


class Leaper(Game):
    time_limit, step_draws, steps_for_each_level, exploration_level = (
        500,
        3 * MOST_LANES,
        16,
        1318677581,
    )

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._rules = Art(backdrops.FLOORS, SPRITES, look), RULES[mode]
        side, (slowest_car, _), (slowest_log, _) = self._rules
        # Long enough for the slowest to cross.
        self._warm_up = int(np.ceil(side / np.float32(min(slowest_car, slowest_log))))
        self.level_draws = 200 + self._warm_up * 2 * MOST_LANES

    def start(self, draws: Draws) -> Crossing:
        side, first = self._rules.side, self.art.first
        opening = Opening.draw(draws, self.art.backdrops, side)
        lanes, finish_y = self._lanes(draws)
        r = AGENT_RADIUS
        agent = Entities.of(
            x=opening.x, y=r, rx=r, ry=r, vx=0, vy=0, rotation=0, picture=first["agent"]
        )
        shape = 2 * MOST_LANES, int(side / 0.9) + 3
        traffic = Traffic(jnp.zeros(shape), jnp.full(shape, -1, jnp.int8))

        def pass_time(traffic: Traffic, _: jax.Array) -> tuple[Traffic, None]:
            return _driven(self._with_arrivals(traffic, lanes, agent, draws), lanes), None

        traffic = draws.scan(pass_time, traffic, self._warm_up)[0]
        finish = Entities.of(x=side / 2, y=finish_y, rx=side / 2, ry=0.5, picture=first["finish"])
        return Crossing(opening, lanes, traffic, finish, agent)

    def step(
        self, state: Crossing, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Crossing, Result]:
        side, lanes = self._rules.side, state.lanes
        agent = walk(self._hopping(state.agent, controls), controls, beyond(side, side))
        resting, traffic = (agent.vx == 0) & (agent.vy == 0), _driven(state.traffic, lanes)
        things = _as_entities(traffic, lanes)
        run_over = things.only(IS_ROAD[:, None]).touches(agent).any()
        won = resting & state.finish.touches(agent)

        traffic = traffic._replace(picture=jnp.where(things.within(side), traffic.picture, -1))
        traffic = self._with_arrivals(traffic, lanes, agent, draws)
        logs = _as_entities(traffic, lanes).only(~IS_ROAD[:, None])
        riding = logs.touches(agent, -agent.rx).any(axis=1)
        over_water = (_rows(lanes, jnp.floor(agent.y)) == Cell.WATER) & (agent.x < side)
        drowned = over_water & resting & ~riding.any()
        agent = agent._replace(x=agent.x + (lanes.speed * riding).sum())
        over = won | run_over | drowned | ~agent.within(side)
        return state._replace(traffic=traffic, agent=agent), Result(WIN_REWARD * won, over, won)

    def scene(self, state: Crossing, time: jax.Array, side: int) -> Scene:
        first, world, opening = self.art.first, self._rules.side, state.opening
        camera, things = Camera(self.art, side, world), _as_entities(state.traffic, state.lanes)
        backward = (IS_ROAD & (state.lanes.speed < 0))[:, None]
        things = things._replace(picture=state.traffic.picture, rotation=backward * HALF_TURN)
        sprites = (
            camera.sprites(things),
            camera.strips(state.finish.flat(), 1, False, world),
            camera.sprites(state.agent, **LEGROOM),
        )
        cells = jnp.tile(_rows(state.lanes, jnp.arange(world))[:, None], world)
        tiles = camera.tiles(cells, Cell.GRASS, (None, first["road"], first["water"]))
        return Scene(
            camera.backdrop(opening.backdrop, opening.backdrop_shift, world), sprites, tiles
        )

    def _lanes(self, draws: Draws) -> tuple[Lanes, jax.Array]:
        """And the height of the finish. Cars go either way, and the rivers alternate."""

        def speeds(chances: jax.Array, bounds: tuple[float, float]) -> jax.Array:
            low, high = map(np.float32, bounds)
            return mul(chances, high - low) + low

        def verge() -> Any:
            return 1 if self.easy else 1 + draws.below(2)

        order, first_road = np.arange(MOST_LANES), verge()
        difficulty, extra = draws.below(4 if self.easy else 5), 0 if self.easy else draws.below(4)
        roads, rivers = difficulty + (extra == 2), difficulty + (extra == 3)
        way, pace = draws.uniform(jnp.stack([order < roads] * 2, axis=1)).T
        cars = jnp.where(way < 0.5, 1, -1) * speeds(pace, self._rules.car_speeds) * (order < roads)
        first_river = first_road + roads + verge()
        ways = jnp.where(draws.uniform() < 0.5, 1, -1) * (-1) ** order * (order < rivers)
        logs = ways * speeds(draws.uniform(order < rivers), self._rules.log_speeds)
        y = jnp.concatenate([first_road + order, first_river + order]) + 0.5
        return Lanes(y, jnp.concatenate([cars, logs])), first_river + rivers + 0.5

    def _with_arrivals(
        self, traffic: Traffic, lanes: Lanes, agent: Entities, draws: Draws
    ) -> Traffic:
        """The faster a lane, the likelier. None comes if the last or the agent is in its way."""
        exists, likelihood = lanes.speed != 0, divide(abs(lanes.speed), np.where(IS_ROAD, 6, 2))
        comes, looks = [], []
        for lane in range(MOST_LANES):
            comes.append(exists[lane] & (draws.uniform(exists[lane]) < likelihood[lane]))
            looks.append(self.art.first["car"] + draws.below(self.art.counts["car"], comes[-1]))
        logs = draws.uniform(exists[MOST_LANES:]) < likelihood[MOST_LANES:]
        x = jnp.where(lanes.speed > 0, -RY[:, 0], self._rules.side + RY[:, 0])
        in_the_way = (traffic.picture[:, 0] >= 0) & (abs(traffic.x[:, 0] - x) < 2 * RX[:, 0])
        in_the_way |= Entities.of(x=x, y=lanes.y, rx=RX[:, 0], ry=RY[:, 0]).touches(agent)
        pictures = jnp.array([*looks, *[self.art.first["log"]] * MOST_LANES], jnp.int8)
        shifted = jax.tree.map(
            lambda new, old: jnp.concatenate([new[:, None], old[:, :-1]], axis=1),
            Traffic(x, pictures),
            traffic,
        )
        return choose(
            (jnp.concatenate([jnp.stack(comes), logs]) & ~in_the_way)[:, None], shifted, traffic
        )

    def _hopping(self, agent: Entities, controls: Controls) -> Entities:
        """From rest it may start a hop, which slows to a stop within a cell."""
        first, (dx, dy) = self.art.first["agent"], controls.on_a_grid()
        pose = (agent.picture - first + (agent.picture > first)) % POSES
        hop = agent._replace(
            vx=HOP_SPEED * dx,
            vy=HOP_SPEED * dy,
            rotation=jnp.where(dy < 0, HALF_TURN, dx * QUARTER_TURN),
            picture=first + 1,
        )
        starts = (agent.vx == 0) & (agent.vy == 0) & ((dx != 0) | (dy != 0))
        agent = choose(starts, hop, agent._replace(picture=first + pose))
        vx, vy = (jnp.sign(v) * jnp.maximum(abs(v) - HOP_BRAKING, 0) for v in (agent.vx, agent.vy))
        return agent._replace(vx=vx, vy=vy)


def _driven(traffic: Traffic, lanes: Lanes) -> Traffic:
    return traffic._replace(x=traffic.x + lanes.speed[:, None])


def _as_entities(traffic: Traffic, lanes: Lanes) -> Entities:
    return Entities.of(traffic.picture >= 0, x=traffic.x, y=lanes.y[:, None], rx=RX, ry=RY)


def _rows(lanes: Lanes, y: jax.Array) -> jax.Array:
    """The kind of cell in each of these rows."""
    kinds = np.where(IS_ROAD, Cell.ROAD, Cell.WATER) * (lanes.speed != 0)
    return (kinds * (lanes.y == y[..., None] + 0.5)).sum(axis=-1)
