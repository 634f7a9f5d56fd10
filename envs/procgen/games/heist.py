"""Reach the gem in a maze, which wins. Up to three locks bar the way, each with a key before it.

In memory mode only the agent's surroundings show.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, caves, chance, mazes
from envs.procgen.engine.arithmetic import (
    QUARTER_TURN,
    divide,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import within
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    choose,
    end_to_end,
    last_row,
)
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.grid import (
    STEPS,
    centre_of,
    indices_of,
    neighbours,
)
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    SLACK,
    Controls,
    Solid,
    move,
    nudge,
    solid_where,
    steered,
    stopped_by,
    to_clear,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene

SIDES, CELLS_IN_MEMORY_VIEW = {"easy": 9, "hard": 13, "memory": 23}, 8
SMALLEST_MAZE, MOST_LOCKS, TOP_SPEED, RADIUS, BADGE_RADIUS = 5, 3, 0.75, 0.375, np.float32(0.03)
SPRITES = {
    "agent": Pictures(["misc_assets/spaceAstronauts_008"], 0),
    "wall": Pictures(["kenney/Ground/Dirt/dirtCenter"], 51),
    "lock": Pictures(within("misc_assets", "lock_blue lock_green lock_red"), 1, keep_themes=True),
    "key": Pictures(within("misc_assets", "keyBlue keyGreen keyRed"), 2, keep_themes=True),
    "gem": Pictures(["misc_assets/gemYellow"], 9),  # It follows the keys, as among the prizes.
}


class Vault(NamedTuple):
    opening: Opening
    walls: jax.Array
    locks: Entities
    prizes: Entities
    """Each lock's key, and then the gem."""
    keys_held: jax.Array
    agent: Entities


class Heist(Game):
    steps_for_each_level, exploration_level = 16, 876640971
    top_speeds = None

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._side = Art(backdrops.FLOORS, SPRITES, look), SIDES[mode]
        self.level_draws = mazes.most_draws(self._side) + 90

    def start(self, draws: Draws) -> Vault:
        side, first = self._side, self.art.first
        opening = Opening.draw(draws, self.art.backdrops, side)
        difficulty = draws.below((side - SMALLEST_MAZE) // 2 + 1)
        wanted = draws.below(4) if self.mode == "memory" else difficulty + draws.below(2)
        size = SMALLEST_MAZE + 2 * difficulty
        open_ = mazes.carve(draws, size, side).open
        barred = _barred_forks(draws, open_, jnp.minimum(wanted, MOST_LOCKS))
        home = _away_from(draws, open_ & ~barred, barred)
        lock_cells, prize_cells = _locks_and_prizes(draws, open_ & ~barred, barred, home)
        dx, dy = (draws.below(side - size + 1) for _ in "xy")

        def at(cells: jax.Array, radius: float, picture: Any) -> Entities:
            place = centre_of(cells + dy * side + dx, side)
            return Entities.of(cells >= 0, **place, rx=radius, ry=radius, picture=picture)

        prizes = at(prize_cells, RADIUS, first["key"] + np.arange(MOST_LOCKS + 1))
        prizes = _jostled(draws, prizes)._replace(
            ry=divide(RADIUS, self.art.aspect(prizes.picture))
        )
        still = dict.fromkeys(("vx", "vy", "rotation"), jnp.float32(0))
        agent = at(home, RADIUS, first["agent"])
        locks = at(lock_cells, 0.5, first["lock"] + np.arange(MOST_LOCKS))
        walls = jnp.roll(~open_, jnp.stack([dy, dx]), (0, 1))
        return Vault(
            opening, walls, locks, prizes, jnp.zeros(MOST_LOCKS, bool), agent._replace(**still)
        )

    def step(
        self, state: Vault, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Vault, Result]:
        agent, locks = steered(state.agent, controls, TOP_SPEED), state.locks
        nudged = functools.partial(_nudge, solid_where(state.walls), locks.only(~state.keys_held))
        agent = move(agent, controls.x_first(agent, steered=True), nudged)[0]
        taken = state.prizes.touches(agent)
        state = state._replace(
            locks=locks.only(~(state.keys_held & locks.touches(agent))),
            prizes=state.prizes.only(~taken),
            keys_held=state.keys_held | taken[:-1],
            agent=agent.facing(controls.x, controls.y),
        )
        return state, Result(WIN_REWARD * taken[-1], taken[-1], taken[-1])

    def scene(self, state: Vault, time: jax.Array, side: int) -> Scene:
        camera, agent = Camera(self.art, side, self._side), state.agent
        if self.mode == "memory":
            camera = Camera(self.art, side, CELLS_IN_MEMORY_VIEW, (agent.x, agent.y))
        r, keys = BADGE_RADIUS, state.prizes.picture[:-1]
        place = {"x": 1 - r * (2 * np.arange(MOST_LOCKS) + 1.25), "y": 0.75 * r, "rx": r}
        look = {"ry": divide(r, self.art.aspect(keys)), "rotation": QUARTER_TURN, "picture": keys}
        ring = camera.badges(Entities.of(state.keys_held, **place, **look))
        return Scene(
            camera.backdrop(state.opening.backdrop, state.opening.backdrop_shift, self._side),
            (camera.sprites(end_to_end(state.locks, state.prizes)), camera.sprites(agent), ring),
            camera.tiles(state.walls.astype(jnp.int8), 1, (None, self.art.first["wall"])),
        )


def _barred_forks(draws: Draws, open_: jax.Array, count: jax.Array) -> jax.Array:
    """All of them, if there are too few."""
    forks = open_ & (mazes.exits(open_) > 2)
    with draws.only_if(enough := count <= forks.sum()):
        cells = chance.nth(forks, chance.dealt(draws, forks.sum(), count, MOST_LOCKS))
    cells = jnp.where(np.arange(MOST_LOCKS) < count, cells, -1)
    return jnp.where(enough, (indices_of(open_.shape)[..., None] == cells).any(axis=-1), forks)


def _away_from(draws: Draws, free: jax.Array, barred: jax.Array) -> jax.Array:
    too_near = neighbours(barred, False).any(axis=0).ravel()
    first = chance.one_of(draws, free)
    return draws.while_loop(
        lambda cell: too_near[cell], lambda _: chance.one_of(draws, free), first
    )


def _locks_and_prizes(
    draws: Draws, free: jax.Array, barred: jax.Array, home: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Their cells, or -1. The nearest lock is next, and its key lies in the part reached last."""
    index, count = indices_of(free.shape), barred.sum()

    def next_part(before: Any, turn: jax.Array) -> tuple[Any, Any]:
        reached, barred = before
        distance, beside_lock = caves.distances(free, reached), neighbours(barred, False)
        nearest = jnp.where(beside_lock.any(axis=0), distance, caves.FAR).argmin()
        way = beside_lock.reshape(len(STEPS), -1)[:, nearest].argmax()
        lock = jnp.where(turn < count, nearest + jnp.array(STEPS @ [1, len(free)])[way], -1)
        with draws.only_if(turn <= count):
            prize = chance.one_of(draws, (distance < caves.FAR) & ~reached)
        return ((distance < caves.FAR) | (index == lock), barred & (index != lock)), (lock, prize)

    locks, prizes = draws.scan(next_part, (index == home, barred), MOST_LOCKS + 1)[1]
    return locks[:-1], jnp.append(jnp.where(locks[:-1] >= 0, prizes[:-1], -1), prizes[count])


def _jostled(draws: Draws, prizes: Entities) -> Entities:
    """Each lies anywhere within its cell. They draw column by column."""
    order = prizes.x * 100 + prizes.y
    turn = (prizes.alive & (order < order[:, None])).sum(axis=1)
    drawing = np.arange(len(order)) < prizes.alive.sum()
    across, up = draws.uniform(jnp.stack([drawing] * 2, axis=1))[turn].T
    return prizes._replace(
        x=chance.within(across, RADIUS, prizes.x - 0.5, 1),
        y=chance.within(up, RADIUS, prizes.y - 0.5, 1),
    )


def _nudge(solid: Solid, locks: Entities, agent: Entities, dx: Any, dy: Any) -> Any:
    """A lock pushes the agent back to its edge."""
    agent, blocked = nudge(stopped_by(solid), agent, dx, dy)
    lock, across = locks.at(row := last_row(locks.touches(agent, SLACK))), dx != 0
    back_x = to_clear(lock.x, agent.x, lock.rx + agent.rx) * across
    back_y = to_clear(lock.y, agent.y, lock.ry + agent.ry) * ~across
    pushed = nudge(stopped_by(solid), agent, back_x, back_y)[0]
    pushed = pushed._replace(vx=agent.vx * ~across, vy=agent.vy * across)
    return choose(row >= 0, pushed, agent), blocked | (row >= 0), False
