"""What a game's file provides."""

import abc
from typing import Any, NamedTuple

import jax
import numpy as np

from envs.procgen.engine.arithmetic import mul
from envs.procgen.engine.art import Art
from envs.procgen.engine.look import USUAL, Look, velocity_squares
from envs.procgen.engine.movement import Controls
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene, with_gauges_over

AGENT_RADIUS = np.float32(0.4)
WIN_REWARD = 10.0


class Result(NamedTuple):
    reward: jax.Array
    over: jax.Array
    won: jax.Array
    overflow: Any = 0
    """How many entities found their table full."""


class Opening(NamedTuple):
    """What every level draws first, whether or not its game uses it."""

    backdrop_shift: jax.Array
    backdrop: jax.Array
    x: jax.Array
    """A random place for the agent."""
    y: jax.Array

    @classmethod
    def draw(cls, draws: Draws, backdrops: int, side: int, placed: bool = True) -> "Opening":
        """In a world that is not square, only `x` means anything."""
        shift, backdrop = draws.uniform(), draws.below(backdrops)
        x, y = (mul(draws.uniform(placed), side - 2 * AGENT_RADIUS) + AGENT_RADIUS for _ in "xy")
        return cls(shift, backdrop, x, y)


class Game(abc.ABC):
    """One game in one mode. Its state is a pytree of its own, and time counts from 0."""

    time_limit = 1000
    level_draws: int
    """The most random numbers that `start` takes."""
    step_draws = 0
    """The same for `step`."""
    steps_for_each_level = 32
    """Well under the length of an episode, whether the player is good or bad."""
    exploration_level: int | None = None
    """The one level of that mode, which is otherwise hard."""
    top_speeds: tuple[float, float] | None = (0.5, 0.5)
    """Across and upward, at which `paint_vel_info` paints white. None if it paints nothing."""
    outlasts_a_level: tuple[str, ...] = ()
    """The fields of its state that the original does not set when a level starts."""
    art: Art

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        self.mode, self.easy, self.look = mode, mode == "easy", look

    @abc.abstractmethod
    def start(self, draws: Draws) -> Any: ...

    @abc.abstractmethod
    def step(
        self, state: Any, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Any, Result]:
        """`time` counts this step."""

    @abc.abstractmethod
    def scene(self, state: Any, time: jax.Array, side: int) -> Scene:
        """For a frame of `side` pixels."""

    def view(self, state: Any, time: jax.Array, side: int) -> Scene:
        """The scene, and what an option adds to it in every game."""
        scene = self.scene(state, time, side)
        if self.look.paint_vel_info and self.top_speeds:
            return with_gauges_over(scene, velocity_squares(state.agent, self.top_speeds, side))
        return scene
