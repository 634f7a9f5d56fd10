"""Pyre behind the environment contract: plans, difficulties and stacked frames."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.pyre import frames, procedural, rules
from envs.pyre.curriculum import Stages
from envs.pyre.episodes import Evacuations
from envs.pyre.fire import ignition_chance
from envs.pyre.grid import SIDE
from envs.pyre.options import DIFFICULTIES, PyreOptions
from envs.pyre.picture import from_above
from envs.pyre.plan_files import BUILT_IN, read_plans
from envs.pyre.world import World, start
from jaxrl.backend.hashed_random import uniform
from jaxrl.core.environment import JaxEnv, Observation, Outcome, Split
from jaxrl.core.spaces import Box, Discrete, Spec
from jaxrl.support.errors import UserError
from jaxrl.support.settings import INT32_MAX

HARD = DIFFICULTIES.index("hard")
RULES = """\
Frames are stacked on the last axis, oldest first. In the centred encoding, `window` is the 11 x 11
  cells round the agent: walkable, closed door, exit, obstacle, fire, smoke and its own trail.
  `scalars` hold health, time, weather, position, the last move and the distance to an exit.
  The reference encoding is one vector: ten 24 x 24 planes, then 22 scalars.
Actions: 0-3 move and 4-7 look (north, south, west, east); 8 waits; 9-24 open door 0-15, and 25-40
  close it, from up to two cells away.
Reward: each step -0.01, and -0.02 for each point of damage. A move earns 0.25 toward an exit and
  loses 0.25 away from it (the reference: up to 0.30, and 0.15), earns 0.02 on a new cell, and loses
  0.5 in smoke or beside fire. Closing a door on a fire earns 0.5, once.
Ends: evacuation pays 5, and more for health and time left; death costs 7 to 10; time-out 5 to 8.
"""


class State(NamedTuple):
    world: World
    earlier: Any
    """The frames that the next observation repeats."""


class Pyre(JaxEnv):
    costly_reset, video_fps, rules, episode_log = True, 4, RULES, Evacuations()
    steps_between_time_limits = INT32_MAX  # It has none.

    def __init__(self, name: str, options: PyreOptions, split: Split = "train") -> None:
        self.name, self.options = name, options
        stages = options.stages
        if not stages:
            raise UserError("difficulty_schedule is empty, so name a difficulty.")
        self.difficulties = (split == "test" and options.eval_difficulty) or stages
        if len(stages) > 1 and split == "train":
            self.curriculum = Stages(stages, options)
        plans = read_plans(Path(options.floor_plans or BUILT_IN).expanduser())
        self.task_files = (options.floor_plans,) if options.floor_plans else ()
        self._plans = jax.tree.map(lambda *arrays: np.stack(arrays), *plans)
        self.spec = Spec(_observation_space(options), Discrete(rules.NUM_ACTIONS), masked=True)

    def with_split(self, split: Split) -> "Pyre":
        other = Pyre(self.name, self.options, split)
        other.preset, other.remake = self.preset, self.remake
        return other

    @property
    def has_test_levels(self) -> bool:
        return self.options.eval_difficulty not in ((), self.options.stages)

    def reset(self, key: jax.Array) -> tuple[State, Observation]:
        key, choice_key = jax.random.split(key)
        numbers = jnp.array([DIFFICULTIES.index(name) for name in self.difficulties])
        return self.reset_task(key, jax.random.choice(choice_key, numbers))

    def task_of(self, state: State) -> jax.Array:
        return state.world.conditions.difficulty

    def reset_task(self, key: jax.Array, task: jax.Array) -> tuple[State, Observation]:
        choice_key, plan_key, key = jax.random.split(key, 3)
        number = (uniform(choice_key, ()) * len(self._plans.cell)).astype(jnp.int32)
        plan = jax.tree.map(lambda arrays: jnp.asarray(arrays)[number], self._plans)
        if "hard" in self.difficulties:
            choose = functools.partial(jnp.where, task == HARD)
            plan = jax.tree.map(choose, procedural.generate(plan_key), plan)
        world = start(key, plan, task, self.options.max_steps)
        frame, older = (
            self._frame(world, jnp.zeros(2), jnp.zeros(())),
            self.options.history_length - 1,
        )
        blank = jax.tree.map(lambda x: jnp.zeros((*x.shape[:-1], older * x.shape[-1])), frame)
        return _stacked(world, blank, frame)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, Outcome]:
        def ignite(world: World) -> jax.Array:
            return uniform(key, (SIDE, SIDE)) < ignition_chance(world)

        world, result = rules.advance(
            state.world, action, ignite, self.options.rewards == "reference"
        )
        frame = self._frame(world, world.position - state.world.position, result.closer)
        state, obs = _stacked(world, state.earlier, frame)
        # The clock is observed and a time-out has its own penalty, so it is a true end.
        return state, Outcome(obs, result.reward, result.ended, episode_stats=self._stats(world))

    def action_mask(self, state: State) -> jax.Array:
        return rules.legal_actions(state.world, self.options.action_mask == "useful")

    def render(self, state: State) -> np.ndarray:
        return from_above(state.world)

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(self.difficulties)})"

    def _frame(self, world: World, moved: jax.Array, closer: jax.Array) -> Observation:
        if self.options.encoding == "reference":
            return frames.reference_frame(world, self.options)
        return frames.centred_frame(world, self.options, moved, closer)

    def _stats(self, world: World) -> dict[str, jax.Array]:
        difficulty = world.conditions.difficulty
        stats = {
            "evacuated": world.evacuated,
            "final_health": world.health,
            "difficulty": difficulty,
        }
        for name in self.difficulties if len(self.difficulties) > 1 else ():
            here = difficulty == DIFFICULTIES.index(name)
            stats[f"evacuated_{name}"] = jnp.where(here, world.evacuated, jnp.nan)
        return stats


def _stacked(world: World, earlier: Any, frame: Observation) -> tuple[State, Observation]:
    obs = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), earlier, frame)
    return State(world, jax.tree.map(lambda x, new: x[..., new.shape[-1] :], obs, frame)), obs


def _observation_space(options: PyreOptions) -> Any:
    count = options.history_length
    if options.encoding == "reference":
        return Box((count * frames.REFERENCE_FRAME,), low=0)
    sides = {"window": 2 * frames.RADIUS + 1} | (
        {"map": SIDE} if options.observation_mode == "full" else {}
    )
    grids = {name: Box((n, n, count * frames.PLANES), low=0, high=1) for name, n in sides.items()}
    return {"scalars": Box((count * frames.SCALARS,), low=-1), **grids}
