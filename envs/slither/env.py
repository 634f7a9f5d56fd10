"""Slither behind the environment contract: reflexes, one step of the arena, reward and senses."""

import copy
import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.slither import matrix, reflexes, senses, stages
from envs.slither.arena import advance, new_arena
from envs.slither.curriculum import Promotions
from envs.slither.opponents import choose_actions
from envs.slither.options import SlitherOptions
from envs.slither.picture import from_above
from envs.slither.senses import Surroundings, View
from envs.slither.snakes import FIRST_BOOST, START_MASS, TURNS, Arena, unit
from envs.slither.stages import Stage
from jaxrl.backend.platforms import in_32_bits
from jaxrl.core.environment import JaxEnv, Observation, Outcome
from jaxrl.core.spaces import Box, Discrete, Spec

RULES = """\
`matrix` stacks frames of food, danger and the agent's own body, oldest first. The agent is at the
  centre, facing up, and sees 1,000 units to each side. `sectors` are 24 values each of food,
  obstacles, their kind and their approach, then the wall's distance, the length and the speed.
Actions: 0 goes straight; 1-10 turn left and right, ever more sharply; 11-13 boost. A reflex may
  override any of them.
The reward, discount and step limit depend on the stage. Touching the wall or another snake kills.
"""


class Life(NamedTuple):
    """The episode so far."""

    steps: Any
    hungry: Any
    food: Any
    peak_length: Any
    reflex_uses: Any


class State(NamedTuple):
    arena: Arena
    stage: Stage
    life: Life
    around: Surroundings
    sectors: jax.Array
    earlier_frames: jax.Array


class Slither(JaxEnv):
    costly_reset, rules = True, RULES
    steps_between_time_limits = min(Stage().step_limit)

    def __init__(self, name: str, options: SlitherOptions) -> None:
        self.name, self.options, self.frame_stack = name, options, options.frame_stack
        self.curriculum, size = Promotions(options), options.matrix_size
        parts: dict[str, Any] = {"matrix": Box((size, size, 3 * self.frame_stack), "uint8", 0, 255)}
        if options.sectors:
            parts["sectors"] = Box(senses.EMPTY.shape, low=-1, high=3)
        self.spec = Spec(parts, Discrete(len(TURNS)))

    def observing(self, parts: Collection[str]) -> "Slither":
        """Drawing the matrix is more than half of a step, and compiling drops it if unused."""
        if "matrix" in parts or "sectors" not in self.spec.parts:
            return self
        other = copy.copy(self)
        other.frame_stack = 1
        sectors = {"sectors": self.spec.parts["sectors"]}
        other.spec = dataclasses.replace(self.spec, observation=sectors)
        return other

    @in_32_bits
    def reset(self, key: jax.Array) -> tuple[State, Observation]:
        return self.reset_task(key, self.options.stage - 1)

    def task_of(self, state: State) -> jax.Array:
        return state.stage.number

    @in_32_bits
    def reset_task(self, key: jax.Array, task: Any) -> tuple[State, Observation]:
        """`task` is a stage's number from 0, or the stage itself as the tuner has it."""
        stage = task if isinstance(task, Stage) else stages.column(Stage(), task)
        arena = new_arena(key, self.options)
        around, sectors, frame = self._sense(arena, stage)
        uses = jnp.zeros(len(reflexes.NAMES), jnp.int32)
        life = Life(jnp.int32(0), jnp.int32(0), jnp.float32(0), jnp.float32(START_MASS), uses)
        frames = jnp.tile(frame, self.frame_stack)
        return State(arena, stage, life, around, sectors, frames[..., 3:]), self._obs(
            frames, sectors
        )

    @in_32_bits
    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, Outcome]:
        options, (before, stage, life, *_) = self.options, state
        used = jnp.zeros(len(reflexes.NAMES), bool)
        if options.reflexes:
            outward = (before.heads[:, 0] * unit(before.heading[0])).sum() > 0
            action, used = reflexes.override(
                action, state.sectors, outward, options.encircle_reflex
            )
        opponents_key, key = jax.random.split(key)
        actions = choose_actions(opponents_key, before, options).at[0].set(action)
        arena, deaths = advance(key, before, actions, options)
        around, sectors, frame = self._sense(arena, stage)

        length, boosted = arena.length[0], (action >= FIRST_BOOST) & (before.mass[0] > START_MASS)
        growth = length - before.length[0]
        ate = arena.mass[0] > jnp.maximum(START_MASS, before.mass[0] - boosted * options.boost_cost)
        life = Life(
            steps=life.steps + 1,
            hungry=jnp.where(growth > 0, 0, life.hungry + 1),
            food=life.food + jnp.maximum(0, growth),
            peak_length=jnp.maximum(life.peak_length, length),
            reflex_uses=life.reflex_uses + used,
        )
        move = stages.Move(life.steps, life.hungry, length, growth, ate, action == 0, boosted)
        by_wall, by_snake = deaths.by_wall[0], deaths.by_snake[0]
        rates = stage._replace(mass_loss=stage.food) if options.mass_cost == "even" else stage
        dead, reward = by_wall | by_snake, stages.reward(rates, move, state.around, around)
        reward = jnp.where(dead, jnp.where(by_wall, stage.wall_death, stage.snake_death), reward)

        sectors = jnp.where(dead, senses.EMPTY, sectors)
        frames = jnp.concatenate([state.earlier_frames, frame * ~dead], axis=-1)
        stats = {
            "stage": stage.number + 1,
            "food": life.food,
            "peak_length": life.peak_length,
            "final_length": length,
            "wall_death": by_wall,
            "snake_death": by_snake,
            "forced_share": life.reflex_uses.sum() / life.steps,
            **{f"reflex_{name}": life.reflex_uses[i] for i, name in enumerate(reflexes.NAMES)},
        }
        obs, late = self._obs(frames, sectors), life.steps >= stage.step_limit
        discount = jnp.maximum(stage.discount, options.least_discount)
        outcome = Outcome(obs, reward, dead, late, discount, action, stats)
        return State(arena, stage, life, around, sectors, frames[..., 3:]), outcome

    def render(self, state: State) -> np.ndarray:
        return from_above(state.arena, self.options.arena_radius, self.options.hunters)

    def __str__(self) -> str:
        return f"{self.name} (stage {self.options.stage})"

    def _sense(self, arena: Arena, stage: Stage) -> tuple[Surroundings, jax.Array, jax.Array]:
        view, size, radius = View.of(arena), self.options.matrix_size, self.options.arena_radius
        frame = matrix.draw(arena, view, size, radius, stage.wall_alarm)
        return (
            senses.surroundings(arena, view, radius),
            senses.sector_values(arena, view, radius),
            frame,
        )

    def _obs(self, frames: jax.Array, sectors: jax.Array) -> Observation:
        both = {"matrix": frames, "sectors": sectors}
        return {name: both[name] for name in self.spec.parts}
