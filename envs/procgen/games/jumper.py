"""Jump through a cave to the carrot, which wins. A second jump can follow in the air.

Spikes kill. A compass points to the carrot, and a bar under it shows how far that is. Memory mode
has no spikes and no compass, and its cave is not pruned to the way to the goal.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, caves, chance, effects, footing, mazes
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import within
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    end_to_end,
    first_rows,
)
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.grid import (
    beside,
    cell_at,
    indices_of,
)
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    Controls,
    walk,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene
from envs.procgen.games.jumper_compass import compass, jump_cloud
from jaxrl.backend.platforms import cpu_barrier

Cell = enum.IntEnum("Cell", "AIR ROCK SURFACE", start=0)

SIDES, MAZE_SCALE, SMOOTHINGS = {"easy": 20, "hard": 40, "memory": 45}, 3, 2
AGENT_RX, AGENT_RY, SPIKE_RX, SPIKE_RY = np.array([0.254, 0.4, 0.23, 0.4], np.float32)
GRAVITY, JUMP_SPEED, JUMPS, JUMP_PAUSE, MOST_SUBSTEPS = 0.15, 1.0, 2, 3, 8
# One in five of some 50 places has a spike.
SPIKE_CHANCE, MOST_SPIKES = 0.2, 48
# Standing, and the two strides.
LEFTWARD_TYPES = np.array([0, 10, 11], np.int32)
SPRITES = {
    "agent": Pictures(within("misc_assets", "bunny2_ready bunny2_walk1 bunny2_walk2"), (0, 12, 13)),
    "goal": Pictures(["misc_assets/carrot"], 1),
    "spike": Pictures(["misc_assets/spikeMan_stand"], 2),
    "puff": effects.PUFF_PICTURES,
    "rock": Pictures(
        within("platformer", "tileBlue_08 tileGreen_08 tileYellow_09 tileBrown_09"), 6
    ),
    "surface": Pictures(
        within("platformer", "tileBlue_05 tileGreen_05 tileYellow_06 tileBrown_06"), 7
    ),
}


class Burrow(NamedTuple):
    opening: Opening
    stone: jax.Array
    cells: jax.Array
    things: Entities
    """The goal, and then the spikes."""
    puffs: Entities
    agent: Entities
    jumps_left: jax.Array
    jumped_at: jax.Array
    jumped_in_the_air: jax.Array


class Jumper(Game):
    exploration_level = 1434825276

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._side = Art(backdrops.PLATFORM, SPRITES, look), SIDES[mode]
        self.time_limit, self.level_draws = 2000 if mode == "memory" else 1000, self._side**2 + 800

    def start(self, draws: Draws) -> Burrow:
        side, first = self._side, self.art.first
        opening, stone = (
            Opening.draw(draws, self.art.backdrops, side),
            draws.below(self.art.counts["rock"]),
        )
        open_ = self._cave(draws)
        goal, home = chance.one_of(draws, open_), chance.one_of(draws, _is_floor(open_))
        if self.mode != "memory":
            open_ = caves.pruned(open_, caves.way(open_, home, goal))
        spikes = _spikes(draws, open_, 0 if self.mode == "memory" else SPIKE_CHANCE)
        open_ = _with_footholds(draws, open_, spikes)
        cells = jnp.where(
            open_, Cell.AIR, jnp.where(beside(open_, 0, 1, False), Cell.SURFACE, Cell.ROCK)
        )

        def standing(cell: jax.Array, rx: Any, ry: Any, **more: Any) -> Entities:
            return Entities.of(x=cell % side + 0.5, y=cell // side + ry, rx=rx, ry=ry, **more)

        rows, count = first_rows(spikes.ravel(), MOST_SPIKES)
        draws.require(count <= MOST_SPIKES)
        things = end_to_end(
            standing(goal, 0.5, 0.5, picture=first["goal"]),
            standing(rows, SPIKE_RX, SPIKE_RY, picture=first["spike"], alive=rows < spikes.size),
        )
        agent = standing(
            home, AGENT_RX, AGENT_RY, vx=0, vy=0, picture=first["agent"] + 1, mirrored=False
        )
        jumping = jnp.int32(0), jnp.int32(0), jnp.bool(False)
        return Burrow(
            opening, stone, cells.astype(jnp.int8), things, effects.no_puffs(1), agent, *jumping
        )

    def step(
        self, state: Burrow, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Burrow, Result]:
        def solid(x: jax.Array, y: jax.Array) -> jax.Array:
            return cell_at(state.cells, x, y, Cell.ROCK) != Cell.AIR

        agent, standing = state.agent, footing.stands(solid, state.agent, AGENT_RX, AGENT_RY)
        jumps_left = jnp.where(standing, JUMPS, state.jumps_left)
        jumps = (controls.y > 0) & (jumps_left > 0) & (time - state.jumped_at > JUMP_PAUSE)
        agent = agent._replace(
            vx=0.5 * agent.vx + 0.25 * controls.x, vy=jnp.where(jumps, JUMP_SPEED, agent.vy)
        )
        agent = walk(agent, controls._replace(y=1.0 * jumps), solid, MOST_SUBSTEPS)
        moving = agent.only(abs(agent.vx) + abs(agent.vy) >= 0.05)
        poses = (self.art.first["agent"] + n for n in (0, 1, 2, 1))
        agent = controls.facing(agent)._replace(
            vy=jnp.where(agent.vy > -footing.FALLING_SPEED, agent.vy - GRAVITY, agent.vy),
            picture=footing.pose(agent, controls, standing, time, *poses),
        )
        state = state._replace(
            puffs=effects.with_new_puffs(state.puffs, moving),
            agent=agent,
            jumps_left=jumps_left - jumps,
            jumped_at=jnp.where(jumps, time, state.jumped_at),
            jumped_in_the_air=jumps & ~standing,
        )
        touching = state.things.touches(agent)
        return state, Result(WIN_REWARD * touching[0], touching.any(), touching[0])

    def scene(self, state: Burrow, time: jax.Array, side: int) -> Scene:
        first, agent, opening = self.art.first, state.agent, state.opening
        view, world = 12 if self.easy else 16, (self._side, self._side)
        camera, gauges = Camera.following(self.art, side, view, (agent.x, agent.y), world), None
        if self.art.flat:
            type_ = jnp.asarray(LEFTWARD_TYPES)[agent.picture - first["agent"]]
            leftward = self.art.as_type(agent.picture, type_)
            agent = agent._replace(picture=jnp.where(agent.mirrored, leftward, agent.picture))
        if self.mode != "memory":
            goal = state.things.at(0)
            gauges = compass(camera, goal.x - agent.x, goal.y - agent.y, self._side)
            gauges += state.jumped_in_the_air * jump_cloud(camera.box(agent), side)
        groups = state.things, effects.puffs_to_draw(state.puffs, first["puff"]), agent
        stones = None, first["rock"] + state.stone, first["surface"] + state.stone
        return Scene(
            camera.backdrop(opening.backdrop, opening.backdrop_shift, self._side),
            tuple(camera.sprites(x) for x in groups),
            camera.tiles(state.cells, Cell.ROCK, stones),
            gauges=gauges,
        )

    def _cave(self, draws: Draws) -> jax.Array:
        """An enlarged maze with a fifth of its cells flipped, smoothed, and with a border."""
        side = self._side
        maze = jnp.pad(mazes.without_dead_ends(draws, side // MAZE_SCALE), (0, 1))
        maze = maze.repeat(MAZE_SCALE, 0).repeat(MAZE_SCALE, 1)[:side, :side]
        open_ = draws.uniform(np.ones((side, side), bool)) >= jnp.where(maze, 0.2, 0.8)
        for _ in range(SMOOTHINGS):
            open_ = caves.smoothed(open_)
        return caves.largest_room(jnp.pad(open_[1:-1, 1:-1], 1))


def _is_floor(open_: jax.Array) -> jax.Array:
    return open_ & beside(open_, 0, 1, False) & ~beside(open_, 0, -1, False)


def _spikes(draws: Draws, open_: jax.Array, likelihood: float) -> jax.Array:
    """On floor that goes on to both sides. The place after a spike has no chance."""
    floor, index = _is_floor(open_), indices_of(open_.shape)
    places = floor & beside(floor, -1, 0, False) & beside(floor, 1, 0, False)
    cells, count = first_rows(places.ravel(), open_.size // 3)

    def decide(carry: Any) -> Any:
        turn, spiked = carry
        comes = draws.uniform() < likelihood
        return turn + 1 + (comes & (cells[turn + 1] == cells[turn] + 1)), spiked.at[turn].set(comes)

    first = jnp.int32(0), jnp.zeros(len(cells), bool)
    spiked = draws.while_loop(lambda carry: carry[0] < count, decide, first)[1]
    return jnp.zeros(index.size, bool).at[cells].set(spiked, mode="drop").reshape(index.shape)


def _with_footholds(draws: Draws, open_: jax.Array, spikes: jax.Array) -> jax.Array:
    """In order, each three cells of sheer wall lose one: first those facing right, then left."""
    index, side = indices_of(open_.shape), len(open_)
    turns = 2 * index + np.arange(2)[:, None, None]

    def next_cliff(open_: jax.Array, after: Any) -> jax.Array:
        faces = jnp.stack([~open_ & beside(open_ & ~spikes, dx, 0, False) for dx in (1, -1)])
        faces = cpu_barrier(faces)
        sheer, starts = faces[:, :-2] & faces[:, 1:-1] & faces[:, 2:], turns[:, :-2]
        return jnp.where(sheer & (starts > after), starts, turns.size).min()

    def notch(carry: Any) -> Any:
        open_, turn = carry
        open_ |= index == turn // 2 + side * draws.below(3)
        return open_, next_cliff(open_, turn)

    return draws.while_loop(
        lambda carry: carry[1] < turns.size, notch, (open_, next_cliff(open_, -1))
    )[0]
