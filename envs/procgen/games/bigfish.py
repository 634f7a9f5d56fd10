"""Fish cross the pond. Eating one that is no wider pays 1 and makes the agent grow.

A wider one eats the agent. The thirtieth meal wins. In easy mode the agent starts twice as large.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops
from envs.procgen.engine.arithmetic import divide, in_float64, mul
from envs.procgen.engine.art import Art
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import Entities
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import Controls, fly
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene
from jaxrl.backend.platforms import unrolled_scan

SIDE, TOP_SPEED, MEALS_TO_WIN = 20, 0.5, 30
SMALLEST, LARGEST = 0.25, 2.0
# About eight fish swim at once, in nearly a Poisson law, so 41 do on fewer than 1 step in 10^15.
MOST_FISH = 40
SPRITES = {
    "agent": Pictures(["misc_assets/fishTile_072"], 0),
    "fish": Pictures([f"misc_assets/fishTile_0{number}" for number in (74, 78, 80)], 2),
}


class Pond(NamedTuple):
    opening: Opening
    agent: Entities
    fish: Entities
    meals: jax.Array


class BigFish(Game):
    time_limit, level_draws, step_draws = 6000, 4, 6

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art = Art(backdrops.WATER, SPRITES, look)
        self._first_radius = np.float32(1 if self.easy else 0.5)
        self._growth = (LARGEST - self._first_radius) / MEALS_TO_WIN

    def start(self, draws: Draws) -> Pond:
        opening, r = Opening.draw(draws, self.art.backdrops, SIDE), self._first_radius
        fish = Entities.empty(MOST_FISH, "x", "y", "rx", "ry", "vx", "vy", "picture", "mirrored")
        agent = fish.new(x=opening.x, y=1 + r, rx=r, ry=r, picture=self.art.first["agent"])
        return Pond(opening, agent, fish, jnp.int32(0))

    def step(
        self, state: Pond, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Pond, Result]:
        agent, fish = fly(state.agent, controls, TOP_SPEED, SIDE), state.fish.drifted()
        agent, (eaten, fatal) = unrolled_scan(
            self._meet, agent, fish, reverse=True, unroll=10, on_cpu=8
        )
        fish, overflow = fish.only(~eaten & fish.within(SIDE)).joined_by(
            self._new_fish(fish, draws)
        )
        meals = state.meals + eaten.sum()
        won = meals >= MEALS_TO_WIN
        result = Result(eaten.sum() + WIN_REWARD * won, won | fatal.any(), won, overflow)
        return Pond(state.opening, controls.facing(agent), fish, meals), result

    def scene(self, state: Pond, time: jax.Array, side: int) -> Scene:
        camera, opening = Camera(self.art, side, SIDE), state.opening
        backdrop = camera.backdrop(opening.backdrop, opening.backdrop_shift, SIDE)
        return Scene(backdrop, (camera.sprites(state.fish), camera.sprites(state.agent)))

    def _meet(self, agent: Entities, fish: Entities) -> tuple[Entities, Any]:
        """The newest fish is met first, and the agent has grown by the time it meets the next."""
        touches, wider = fish.touches(agent), fish.rx > agent.rx
        radius = jnp.where(touches & ~wider, agent.rx + self._growth, agent.rx)
        return agent._replace(rx=radius, ry=radius), (touches & ~wider, touches & wider)

    def _new_fish(self, table: Entities, draws: Draws) -> Entities:
        """On one step in ten, just outside either edge. Most are small."""
        with draws.only_if(comes := draws.below(10) == 1):
            radius = _radius(draws.uniform())
            y = mul(draws.uniform(), SIDE - 2 * radius)
            from_left = draws.uniform() < 0.5
            speed = _speed(draws.uniform())
            picture = self.art.first["fish"] + draws.below(self.art.counts["fish"])
        return table.new(
            comes,
            x=jnp.where(from_left, -radius, SIDE + radius),
            y=y,
            rx=radius,
            ry=divide(radius, self.art.aspect(picture)),
            vx=jnp.where(from_left, speed, -speed),
            picture=picture,
            mirrored=~from_left,
        )


@in_float64
def _radius(chance: jax.Array) -> jax.Array:
    return (LARGEST - SMALLEST) * chance**1.4 + SMALLEST


@in_float64
def _speed(chance: jax.Array) -> jax.Array:
    return 0.15 + 0.25 * chance
