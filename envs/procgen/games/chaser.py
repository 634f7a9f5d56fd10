"""Eat every orb in a maze, for 0.04 each, and the last wins. The agent keeps going until it turns.

Enemies hatch from eggs, and at each fork chase the agent half the time. For 75 steps after a
crystal they flee at half speed, and one that is eaten becomes a new egg.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, chance, mazes
from envs.procgen.engine.arithmetic import (
    mul,
    rounded,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    choose,
)
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.grid import (
    STEPS,
    cell_at,
    centre_of,
    indices_of,
)
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    Controls,
    solid_where,
    stopped_by,
    travel,
    walk,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene, colour

SPEED, ORB_REWARD, FRIGHT_STEPS, HATCHING_STEPS = 0.5, np.float32(0.04), 75, 50
ORB_SHARE, ORB_COLOUR = np.float32(0.3), colour(0, 255, 0)
SPRITES = {
    "agent": Pictures(["misc_assets/enemyFloating_1b"], 0),
    "enemy": Pictures([f"misc_assets/enemyFlying_{frame}" for frame in (1, 2, 3, 2)], (6, 7, 8, 7)),
    "fleeing": Pictures(["misc_assets/enemyWalking_1b"], 3),
    "egg": Pictures(["misc_assets/enemySpikey_1b"], 4),
    "crystal": Pictures(["misc_assets/yellowCrystal"], 2),
    "wall": Pictures(["misc_assets/tileStone_slope"], 5),
}


class Rules(NamedTuple):
    side: int
    enemies: int
    odd_crystals: int
    """Each quarter of the maze has one crystal, but for one quarter that has this many."""


RULES = {"easy": Rules(11, 3, 1), "hard": Rules(13, 3, 0), "extreme": Rules(19, 5, 2)}


class Warren(NamedTuple):
    opening: Opening
    walls: jax.Array
    orbs: jax.Array
    crystals: Entities
    enemies: Entities
    """One with a `timer` is an egg. A `doomed` one is the shell of an egg that has just hatched."""
    agent: Entities
    frightened_until: jax.Array


class Chaser(Game):
    top_speeds = None

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._rules = Art(backdrops.FLOORS[:1], SPRITES, look), RULES[mode]
        self.level_draws = 2 * mazes.most_draws(self._rules.side) + 60

    def start(self, draws: Draws) -> Warren:
        side, count, _ = self._rules
        opening = Opening.draw(draws, self.art.backdrops, side)
        open_ = mazes.without_dead_ends(draws, side)
        crystals = self._crystals(draws, open_)
        under = jnp.where(crystals.alive, jnp.int32(crystals.y) * side + jnp.int32(crystals.x), -1)
        orbs = open_ & (indices_of(open_.shape)[..., None] != under).all(axis=-1)
        places = chance.nth(orbs, chance.distinct(draws, orbs.sum(), 1 + count, 1 + count, 24))
        body = {**centre_of(places[0], side), "rx": 0.5, "ry": 0.5, "vx": 0, "vy": 0}
        agent = Entities.of(**body, picture=self.art.first["agent"])
        eggs = self._eggs(np.arange(2 * count) < count, jnp.tile(places[1:], 2))
        return Warren(opening, ~open_, orbs, crystals, eggs, agent, jnp.int32(0))

    def step(
        self, state: Warren, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Warren, Result]:
        solid, agent, enemies = solid_where(state.walls), state.agent, state.enemies
        vx, vy = (
            SPEED * jnp.where(wanted != 0, wanted, jnp.sign(speed))
            for wanted, speed in ((controls.x, agent.vx), (controls.y, agent.vy))
        )
        agent = walk(agent._replace(vx=vx, vy=vy), controls, solid)
        enemies = enemies.only(~enemies.doomed)
        enemies = travel(enemies, controls.x_first(enemies), stopped_by(solid))
        met, taken = enemies.only(enemies.timer == 0).touches(agent), state.crystals.touches(agent)
        caught = met.any() & (time >= state.frightened_until)
        until = jnp.where(taken.any(), time + FRIGHT_STEPS, state.frightened_until)

        enemies = _steered(enemies.only(caught | ~met), state.walls, agent, controls, time < until)
        hatching, missing = (
            enemies.only(enemies.timer == 1),
            enemies.alive.sum() < self._rules.enemies,
        )
        enemies = enemies._replace(timer=jnp.maximum(enemies.timer - 1, 0), doomed=hatching.alive)
        nest = chance.nth(~state.walls, controls.chance % (~state.walls).sum())
        hatched = hatching._replace(timer=enemies.timer).reversed()
        enemies, overflow = enemies.joined_by(hatched, self._eggs(missing, nest))

        own = jnp.int32(agent.y) * self._rules.side + jnp.int32(agent.x)
        eaten = state.orbs & (indices_of(state.orbs.shape) == own)
        orbs, crystals = state.orbs & ~eaten, state.crystals.only(~taken)
        reward = rounded(mul(taken.sum(), ORB_REWARD) + eaten.any() * ORB_REWARD)
        won = ~orbs.any()
        state = Warren(state.opening, state.walls, orbs, crystals, enemies, agent, until)
        return state, Result(reward + WIN_REWARD * won, won | caught, won, overflow)

    def scene(self, state: Warren, time: jax.Array, side: int) -> Scene:
        first, world, enemies = self.art.first, self._rules.side, state.enemies
        camera, opening = Camera(self.art, side, world), state.opening
        look = jnp.where(
            time < state.frightened_until, first["fleeing"], first["enemy"] + time // 2 % 4
        )
        enemies = enemies._replace(
            picture=jnp.where(enemies.doomed | (enemies.timer > 0), first["egg"], look)
        )
        return Scene(
            camera.backdrop(opening.backdrop, opening.backdrop_shift, world),
            tuple(camera.sprites(x) for x in (state.crystals, enemies, state.agent)),
            camera.tiles(state.walls.astype(jnp.int8), 0, (None, first["wall"])),
            marks=camera.dots(state.orbs, ORB_SHARE) * ORB_COLOUR,
        )

    def _crystals(self, draws: Draws, open_: jax.Array) -> Entities:
        side, odd_one = self._rules.side, draws.below(4)
        far_half = np.arange(side) > side / 2
        quarters = 2 * far_half[:, None] + far_half  # By [x, y], the order in which they count.

        def in_quarter(_: None, quarter: jax.Array) -> tuple[None, Entities]:
            count, own = (
                jnp.where(quarter == odd_one, self._rules.odd_crystals, 1),
                open_.T & (quarters == quarter),
            )
            x, y = jnp.divmod(
                chance.nth(own, chance.distinct(draws, own.sum(), count, 2, 12)), side
            )
            body = {"x": x + 0.5, "y": y + 0.5, "rx": 0.4, "ry": 0.4}
            return None, Entities.of(
                np.arange(2) < count, **body, picture=self.art.first["crystal"]
            )

        return draws.scan(in_quarter, None, 4)[1].flat()

    def _eggs(self, alive: Any, cells: jax.Array) -> Entities:
        body = {**centre_of(cells, self._rules.side), "rx": 0.5, "ry": 0.5, "vx": 0, "vy": 0}
        return Entities.of(alive, **body, timer=HATCHING_STEPS, doomed=False)


def _steered(
    enemies: Entities, walls: jax.Array, agent: Entities, controls: Controls, fleeing: jax.Array
) -> Entities:
    """At the middle of a cell, or at a standstill, each picks a way other than back."""
    x, y, vx, vy = (v[:, None] for v in (enemies.x - 0.5, enemies.y - 0.5, enemies.vx, enemies.vy))
    to_x, to_y = jnp.trunc(x) + STEPS[:, 0], jnp.trunc(y) + STEPS[:, 1]
    back = (to_x == jnp.trunc(x - jnp.sign(vx))) & (to_y == jnp.trunc(y - jnp.sign(vy)))
    ways = ~cell_at(walls, to_x, to_y, True) & ~back
    distance = abs(to_x - jnp.trunc(agent.x)) + abs(to_y - jnp.trunc(agent.y))
    cost = jnp.where(ways, jnp.where(fleeing, -distance, distance) * controls.coin, jnp.inf)
    ways &= cost == cost.min(axis=1, keepdims=True)
    pick = controls.chance % jnp.maximum(ways.sum(axis=1, keepdims=True), 1)
    chosen, speed = ways & (ways.cumsum(axis=1) == pick + 1), jnp.where(fleeing, SPEED / 2, SPEED)
    turned = enemies._replace(
        vx=((to_x - x) * chosen).sum(axis=1) * speed, vy=((to_y - y) * chosen).sum(axis=1) * speed
    )
    centred = abs(x - jnp.round(x)) + abs(y - jnp.round(y)) <= 0.01
    decides = (centred | ((vx == 0) & (vy == 0)))[:, 0] & (enemies.timer == 0)
    return choose(decides, turned, enemies)
