"""Walk through a maze, a cell at a time, to the cheese, which wins.

The maze has any odd size that fits. In memory mode only the agent's surroundings show.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp

from envs.procgen.engine import backdrops, mazes
from envs.procgen.engine.art import Art
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import Entities, choose
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.grid import cell_at, indices_of
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import Controls
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene

Cell = enum.IntEnum("Cell", "FLOOR WALL CHEESE", start=0)

SIDES, CELLS_IN_MEMORY_VIEW = {"easy": 15, "hard": 25, "memory": 31}, 8
SPRITES = {
    "agent": Pictures(["kenney/Enemies/mouse_move"], 0),
    "wall": Pictures(["kenney/Ground/Sand/sandCenter"], 51),
    "cheese": Pictures(["misc_assets/cheese"], 2),
}


class Labyrinth(NamedTuple):
    opening: Opening
    cells: jax.Array
    agent: Entities


class Maze(Game):
    time_limit, steps_for_each_level, exploration_level = 500, 12, 158988835
    top_speeds = None

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._side = Art(backdrops.FLOORS, SPRITES, look), SIDES[mode]
        self.level_draws = 3 + mazes.most_draws(self._side) + 30

    def start(self, draws: Draws) -> Labyrinth:
        side = self._side
        opening = Opening.draw(draws, self.art.backdrops, side, placed=False)
        size = 3 + 2 * draws.below(side // 2)
        maze, margin = mazes.carve(draws, size, side), (side - size) // 2
        cheese = indices_of(maze.open.shape) == mazes.any_cell_but_the_first(draws, maze)
        cells = jnp.where(cheese, Cell.CHEESE, jnp.where(maze.open, Cell.FLOOR, Cell.WALL))
        body = {"x": margin + 0.5, "y": margin + 0.5, "rx": 0.5, "ry": 0.5}
        agent = Entities.of(**body, picture=self.art.first["agent"], mirrored=False)
        return Labyrinth(
            opening, jnp.roll(cells.astype(jnp.int8), jnp.full(2, margin), (0, 1)), agent
        )

    def step(
        self, state: Labyrinth, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Labyrinth, Result]:
        agent, (dx, dy) = state.agent, controls.on_a_grid()
        ahead = cell_at(state.cells, agent.x + dx, agent.y + dy, Cell.WALL)
        agent = choose(ahead == Cell.WALL, agent, agent._replace(x=agent.x + dx, y=agent.y + dy))
        agent = agent._replace(mirrored=jnp.where(dx == 0, agent.mirrored, dx > 0))
        won = ahead == Cell.CHEESE
        return state._replace(agent=agent), Result(WIN_REWARD * won, won, won)

    def scene(self, state: Labyrinth, time: jax.Array, side: int) -> Scene:
        camera, first, agent = Camera(self.art, side, self._side), self.art.first, state.agent
        if self.mode == "memory":
            camera = Camera(self.art, side, CELLS_IN_MEMORY_VIEW, (agent.x, agent.y))
        return Scene(
            camera.backdrop(state.opening.backdrop, state.opening.backdrop_shift, self._side),
            (camera.sprites(agent),),
            camera.tiles(state.cells, Cell.WALL, (None, first["wall"], first["cheese"])),
        )
