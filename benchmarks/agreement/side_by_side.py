"""Plays the original's levels in both, with the same actions, and counts what differs."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.agreement.original import Original, Theirs
from benchmarks.agreement.players import Players
from envs.procgen.engine.entities import Entities
from envs.procgen.engine.sequel import SequentialState
from envs.procgen.jax_env import FRAME_SIDE, JaxProcgen, State
from envs.procgen.options import ProcgenOptions
from jaxrl.backend.program import Program

GAMES_AT_ONCE = 32
PATIENCE = 20  # Times the episodes asked for, at most.
# The original carries these over from the episode before. Ours start each episode afresh, so here
# they are handed what it has, and first what a new process has.
LEFT_OVER: dict[str, Any] = {
    "dodgeball": {"aim": np.array([1, 0], np.float32)},
    "miner": {"exit_open": True},
}


def compare(
    python: str, game: str, options: ProcgenOptions, episodes: int, seed: int
) -> dict[str, Any]:
    """It goes on for at least one time limit, and in easy and hard modes until somebody has won.

    An episode is left once its outcome has differed. Options that we hold to change nothing in
    the game are given to the original too.
    """
    env, mode = JaxProcgen(game, options), options.distribution_mode
    # A plan ends with its level.
    planned = JaxProcgen(game, dataclasses.replace(options, use_sequential_levels=False))
    tally, players = Tally(env), Players(planned, GAMES_AT_ONCE, seed)
    with Original(python, game, mode, GAMES_AT_ONCE, seed, **options.variations) as original:
        for step, _ in enumerate(_play(env, original, tally, players)):
            awaits_a_win = mode in ("easy", "hard") and not tally.counts["wins"]
            wanted = episodes * (PATIENCE if awaits_a_win else 1)
            if tally.counts["episodes"] >= wanted and step > env.game.time_limit:
                return tally.result()
    raise AssertionError


class Tally:
    def __init__(self, env: JaxProcgen) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self._env, self._first, self._fullest = env, dict[str, Any](), 0
        self._agreeing = np.ones(GAMES_AT_ONCE, bool)
        shapes = jax.eval_shape(jax.vmap(env.start), np.zeros(GAMES_AT_ONCE, np.int32))
        self._look = Program(jax.vmap(self._what_shows), shapes)

    def outcomes(self, states: State, result: Any, theirs: Theirs) -> None:
        timed_out = (np.asarray(states.time) >= self._env.game.time_limit) & ~result.over
        wrong = (result.reward != theirs.reward) | ((result.over | timed_out) != theirs.starting)
        wrong |= ~theirs.starting & (np.asarray(states.level) != theirs.level)
        self._note_first("outcome", states, wrong := wrong & self._agreeing)
        self._agreeing &= ~wrong
        events = {"wins": result.won, "time_outs": timed_out, "overflow": result.overflow}
        if isinstance(states, SequentialState):
            events["time_outs_after_a_win"] = timed_out & (np.asarray(states.levels_won) > 0)
        self.counts.update({k: int(np.sum(v * self._agreeing)) for k, v in events.items()})
        self.counts.update(episodes=int(theirs.starting.sum()), wrong_episodes=int(wrong.sum()))
        self._agreeing |= theirs.starting

    def frames(self, states: State, theirs: Theirs) -> None:
        frames, rotated, entities = jax.device_get(self._look(states))
        self._fullest = max(self._fullest, int(entities.max()))
        pixels = np.zeros(GAMES_AT_ONCE, int)
        for index in np.flatnonzero((frames != theirs.frames).reshape(len(frames), -1).any(1)):
            pixels[index] = (frames[index] != theirs.frames[index]).any(-1).sum()
        for kind, among in {"upright": ~rotated, "rotated": rotated}.items():
            among = among & self._agreeing
            self.counts[f"{kind}_frames"] += int(among.sum())
            self.counts[f"{kind}_frames_that_differ"] += int((pixels[among] > 0).sum())
            self.counts[f"{kind}_pixels_that_differ"] += int(pixels[among].sum())
            self._note_first(f"{kind}_frame", states, among & (pixels > 0))

    def result(self) -> dict[str, Any]:
        return {**self.counts, "most_entities": self._fullest, "first_difference": self._first}

    def _what_shows(self, state: State) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The frame, whether anything in it is rotated or round, and the fullest table's size."""
        groups = self._env.game.scene(state.game, state.time, FRAME_SIDE).sprites
        turned = [
            (s.layer >= 0)
            & ((s.du_dy != 0) | (s.dv_dy < 0))
            & (s.left < s.right)
            & (s.top < s.bottom)
            for s in groups
        ]
        tables = [part for part in state.game if isinstance(part, Entities)]
        # A whole turn is lost in a sprite's fixed point, but the original draws it as rotated.
        turned += [
            jnp.ravel(x.alive & (abs(x.rotation) > np.pi) & (abs(jnp.sin(x.rotation / 2)) < 1e-5))
            for x in tables
            if x.rotation is not None
        ]
        has_compass = self._env.name == "jumper" and self._env.game.mode != "memory"
        rotated = jnp.concatenate(turned).any() | has_compass
        return self._env.frame(state), rotated, jnp.stack([x.alive.sum() for x in tables]).max()

    def _note_first(self, what: str, states: State, where: np.ndarray) -> None:
        if where.any() and what not in self._first:
            level, time = (int(x[where.argmax()]) for x in (states.level, states.time))
            self._first[what] = {"level": level, "step": time}


def _play(env: JaxProcgen, original: Original, tally: Tally, players: Players) -> Iterator[None]:
    def restart(states: State, index: jax.Array, level: jax.Array) -> State:
        started = jax.tree.map(lambda x, new: x.at[index].set(new), states, env.start(level))
        kept = {name: getattr(states.game, name) for name in left_over}
        return started._replace(game=started.game._replace(**kept))

    left_over = LEFT_OVER.get(env.name, {})
    restart, advance = jax.jit(restart, donate_argnums=0), jax.jit(jax.vmap(env.advance))
    theirs = original.observe()
    blank = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(jax.vmap(env.start), theirs.level)
    )
    for name, value in left_over.items():
        getattr(blank.game, name)[:] = value
    states, theirs = blank, theirs._replace(starting=np.ones(GAMES_AT_ONCE, bool))
    while True:
        for index in np.flatnonzero(theirs.starting):
            states = restart(states, index, theirs.level[index])
            tally.counts["overflow"] += int(np.asarray(states.overflow)[index])
        tally.frames(states, theirs)
        actions = players.act(states, np.asarray(states.time) == 0)
        original.act(actions)
        states, result = advance(states, actions)
        tally.outcomes(states, jax.device_get(result), theirs := original.observe())
        yield
