"""Procgen's games as pure functions. A level is made on the device, from its number alone."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import sequel
from envs.procgen.engine.game import Result
from envs.procgen.engine.look import Look
from envs.procgen.engine.movement import Controls
from envs.procgen.engine.painter import paint
from envs.procgen.engine.random_numbers import Draws, seeded
from envs.procgen.games import GAMES
from envs.procgen.options import ACTIONS, FRAME, ProcgenOptions, ProcgenTask
from jaxrl.backend.platforms import in_32_bits
from jaxrl.core.environment import JaxEnv, Outcome
from jaxrl.support.errors import UserError
from jaxrl.support.settings import INT32_MAX

FRAME_SIDE, VIDEO_SIDE = FRAME.shape[0], 512


class State(NamedTuple):
    game: Any
    generator: jax.Array
    level: jax.Array
    time: jax.Array
    overflow: jax.Array
    """Entities, or levels, that this episode has lost for want of room. It should stay 0."""


class JaxProcgen(ProcgenTask, JaxEnv):
    costly_reset = True

    def __init__(self, game: str, options: ProcgenOptions) -> None:
        super().__init__(game, options)
        mode = options.distribution_mode
        self.game = GAMES[game]("hard" if mode == "exploration" else mode, Look.of(options))
        self.steps_for_each_reset = self.game.steps_for_each_level
        self._only_level = self.game.exploration_level if mode == "exploration" else None

    @property
    def steps_between_time_limits(self) -> int:  # type: ignore[override]
        return self.game.time_limit

    def __str__(self) -> str:
        return f"{super().__str__()} in JAX"

    @property
    def task_range(self) -> range:
        only = self._only_level
        return range(only, only + 1) if only else super().task_range

    @in_32_bits
    def reset(self, key: jax.Array) -> tuple[State, jax.Array]:
        levels = self.task_range
        level = jax.random.randint(key, (), levels.start, levels.stop, jnp.int32)
        return self.reset_task(key, level)

    def reset_task(self, key: jax.Array, task: jax.Array) -> tuple[State, jax.Array]:
        state = self.start(task)
        return state, self.frame(state)

    def task_of(self, state: State) -> jax.Array:
        """With sequential levels, the one that the episode began on."""
        return state.level - sequel.LEVEL_STRIDE * getattr(state, "levels_won", 0)

    @in_32_bits
    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, Outcome]:
        """The key is not used: the level's own generator goes on."""
        state, result = self.advance(state, action)
        timed_out = (state.time >= self.game.time_limit) & ~result.over
        stats = {"won": result.won, "overflow": state.overflow}
        if isinstance(state, sequel.SequentialState):  # Its last step is never a win.
            stats |= {"won": state.levels_won > 0, "levels_won": state.levels_won}
        ending = result.reward, result.over, timed_out
        return state, Outcome(self.frame(state), *ending, episode_stats=stats)

    @in_32_bits
    def start(self, level: Any) -> State:
        """The level with this number, whichever split it belongs to."""
        level = _index("level", level, INT32_MAX + 1)
        draws = Draws(seeded(level), self.game.level_draws)
        game = self.game.start(draws)
        state: Any = State(game, draws.state, level, jnp.int32(0), jnp.int32(draws.exhausted))
        if self._options.use_sequential_levels:
            state = sequel.SequentialState._make((*state, jnp.int32(0)))
        return state

    @in_32_bits
    def advance(self, state: State, action: Any) -> tuple[State, Result]:
        """A step with no frame, and no time limit."""
        state, action = _one_game(state), _index("action", action, ACTIONS)
        draws, time = Draws(state.generator, 1 + self.game.step_draws), state.time + 1
        controls = Controls.of(action, chance=draws.below(1_000_000))
        game, result = self.game.step(state.game, controls, time, draws)
        state = state._replace(
            game=game, generator=draws.state, time=time, overflow=state.overflow + result.overflow
        )
        if self._options.use_sequential_levels:
            state = sequel.after(state, result.won, self.start, self.game.outlasts_a_level)
            result = result._replace(over=result.over & ~result.won)
        return state, result

    @in_32_bits
    def frame(self, state: State, side: int = FRAME_SIDE) -> jax.Array:
        state = _one_game(state)
        with jax.named_scope("paint"):
            return paint(self.game.art.texels, self.game.view(state.game, state.time, side))

    def render(self, state: State) -> np.ndarray:
        return np.asarray(self._large_frame(self.game.art.texels, state))

    @functools.cached_property
    def _large_frame(self) -> Any:
        return jax.jit(lambda art, s: paint(art, self.game.view(s.game, s.time, VIDEO_SIDE)))


def _one_game(state: State) -> State:
    if np.ndim(state.time):
        raise UserError(f"This takes one game's state, and got {np.shape(state.time)}. Use vmap.")
    return jax.tree.map(jnp.asarray, state)


def _index(name: str, value: Any, limit: int) -> jax.Array:
    """Its range is checked only outside `jit`, where its value is known."""
    known = not isinstance(value, jax.core.Tracer)
    value = np.asarray(value) if known else value
    if value.ndim or value.dtype.kind not in "iu":
        raise UserError(
            f"The {name} must be one integer, and is {value.dtype}{list(value.shape)}. "
            "For many games, use vmap."
        )
    if known and not 0 <= int(value) < limit:
        raise UserError(f"The {name} must be from 0 to {limit - 1:,}, and is {int(value):,}.")
    return jnp.asarray(value, jnp.int32)
