"""Players that between them lose, win and run out of time, in any game on the JAX engine."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.jax_env import JaxProcgen, State

ACTIONS = 15
# The first few games follow a plan: to win, or to stay alive and gain nothing.
APPETITES = (1, 1, 1, -1)
COPIES, CHUNK = 64, 8


class Players:
    """The others act at random, each with tastes and a patience of its own for each episode."""

    def __init__(self, env: JaxProcgen, count: int, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._planner = Planner(env, self._rng)
        self._plans: list[Iterator[int]] = [iter(()) for _ in APPETITES]
        self._tastes, self._patience = np.zeros((count, ACTIONS)), np.zeros(count)
        self._actions = np.zeros(count, np.int32)

    def act(self, states: State, starting: np.ndarray) -> np.ndarray:
        """`starting` says which games are at the start of a level."""
        rng, count = self._rng, len(starting)
        self._tastes[starting] = rng.normal(0, 1.5, (starting.sum(), ACTIONS))
        self._patience[starting] = rng.choice([0, 0.5, 0.9], starting.sum())
        drawn = (self._tastes + rng.gumbel(size=self._tastes.shape)).argmax(1)
        self._actions = np.where(rng.random(count) < self._patience, self._actions, drawn)
        for index, appetite in enumerate(APPETITES):
            if starting[index]:
                self._plans[index] = iter(self._planner.plan(states, index, appetite))
            self._actions[index] = next(self._plans[index], self._actions[index])
        return self._actions.astype(np.int32)


class Planner:
    """Copies of a game act at random. After each chunk, the richer take the others' places."""

    def __init__(self, env: JaxProcgen, rng: np.random.Generator) -> None:
        self._env, self._rng = env, rng
        self._copy = jax.jit(lambda states, which: jax.tree.map(lambda x: x[which], states))
        self._play = jax.jit(jax.vmap(self._play_chunk))

    def plan(self, states: State, index: int, appetite: int) -> np.ndarray:
        """Actions for one of the games, to a win or for as long as any copy lasted."""
        parents, score = np.full(COPIES, index), np.zeros(COPIES)
        plans = np.zeros((COPIES, 0), np.int32)
        while True:
            actions = self._sticky_actions()
            states, outcome = self._play(self._copy(states, parents), actions)
            reward, over, won = jax.device_get(outcome)
            plans, score = np.hstack([plans, actions]), score + appetite * reward
            if appetite > 0 and won.any():
                return plans[won.argmax()]
            if over.all():
                return plans[score.argmax()]
            parents = self._resampled(np.where(over, -np.inf, score))
            plans, score = plans[parents], score[parents]
            if plans.shape[1] >= self._env.game.time_limit:
                return plans[0]

    def _play_chunk(self, state: State, actions: jax.Array) -> tuple[State, list[jax.Array]]:
        state, results = jax.lax.scan(self._env.advance, state, actions)
        playing = results.over.cumsum() - results.over == 0
        return state, [
            jnp.sum(results.reward * playing),
            results.over.any(),
            (results.won & playing).any(),
        ]

    def _sticky_actions(self) -> np.ndarray:
        shape = COPIES, CHUNK
        changes = self._rng.random(shape) < 0.3
        latest_change = np.maximum.accumulate(changes * np.arange(CHUNK), axis=1)
        drawn = self._rng.integers(ACTIONS, size=shape, dtype=np.int32)
        return np.take_along_axis(drawn, latest_change, axis=1)

    def _resampled(self, score: np.ndarray) -> np.ndarray:
        """By evenly spaced picks, so that equals all survive and go on exploring apart."""
        bounds = np.exp(score - score.max()).cumsum()
        picks = (np.arange(COPIES) + self._rng.random()) / COPIES
        return np.searchsorted(bounds, picks * bounds[-1], "right")
