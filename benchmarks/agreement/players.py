"""Players that between them lose, win and run out of time, in any game on the JAX engine."""

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.jax_env import JaxProcgen, State

ACTIONS, DEPTH = 15, 10
# The first few games are played by looking ahead: for reward, or only to stay alive.
APPETITES = np.array([1, 1, 1, 1, -1, -1], np.float32)


class Players:
    """The others act at random, each with tastes and a patience of its own for each episode."""

    def __init__(self, env: JaxProcgen, count: int, seed: int) -> None:
        self._env, self._rng = env, np.random.default_rng(seed)
        self._tastes, self._patience = np.zeros((count, ACTIONS)), np.zeros(count)
        self._actions = np.zeros(count, np.int32)
        self._merits = jax.jit(self._look_ahead)

    def act(self, states: State, starting: np.ndarray) -> np.ndarray:
        rng, count = self._rng, len(starting)
        self._tastes[starting] = rng.normal(0, 1.5, (starting.sum(), ACTIONS))
        self._patience[starting] = rng.choice([0, 0.5, 0.9], starting.sum())
        drawn = (self._tastes + rng.gumbel(size=self._tastes.shape)).argmax(1)
        self._actions = np.where(rng.random(count) < self._patience, self._actions, drawn)
        merits = np.asarray(self._merits(states))
        self._actions[: len(merits)] = (merits + 0.01 * rng.random(merits.shape)).argmax(1)
        return self._actions.astype(np.int32)

    def _look_ahead(self, states: State) -> jax.Array:
        """[game, action]: what comes of holding each action."""

        def merit(state: State, appetite: jax.Array, action: jax.Array) -> jax.Array:
            def one_step(state: State, _: None) -> tuple[State, tuple[jax.Array, jax.Array]]:
                state, result = self._env.advance(state, action)
                lost = result.over & ~result.won
                return state, (appetite * result.reward - 100 * lost, result.over)

            gains, over = jax.lax.scan(one_step, state, length=DEPTH)[1]
            return (gains * (over.cumsum() - over == 0) * 0.8 ** jnp.arange(DEPTH)).sum()

        planners = jax.tree.map(lambda x: x[: len(APPETITES)], states)
        each_action = jax.vmap(merit, (None, None, 0))
        return jax.vmap(each_action, (0, 0, None))(
            planners, jnp.array(APPETITES), jnp.arange(ACTIONS)
        )
