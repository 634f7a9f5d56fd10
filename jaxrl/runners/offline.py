"""Training from demonstrations, with no environment."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.experience import Metrics
from jaxrl.parts.agent import Agent
from jaxrl.parts.demonstrations.examples import Examples, Unpacked
from jaxrl.runners.state import TrainState, keep_if_finite
from jaxrl.runners.trainer import Trainer

STATISTICS_BYTES, STATISTICS_STEPS = 2**26, 20_000
NO_EPISODES = {"stat_totals": {}, "episodes": 0, "return_sum": 0.0, "length_sum": 0.0}


def learn(
    agent: Agent, state: TrainState, batch: Examples, batch_number: jax.Array
) -> tuple[TrainState, Metrics]:
    agent_state, metrics = agent.update(
        state.agent, batch, jax.random.fold_in(state.key, batch_number)
    )
    after = jax.tree.map(lambda new, old: new.astype(old.dtype), agent_state, state.agent)
    return state._replace(agent=after), metrics


def finish(old: TrainState, new: TrainState, metrics: Metrics) -> tuple[TrainState, Metrics]:
    return keep_if_finite(old, new._replace(updates=old.updates + 1), metrics)


class OfflineTrainer(Trainer):
    """Batches are cut from one shuffled epoch after another. The state's `env` is the seed."""

    def __init__(self, agent: Any, data: Unpacked) -> None:
        super().__init__(agent)
        self._data, self._window = data, agent.window
        self._order = functools.lru_cache(2)(self._shuffled)
        self._start = self._compile_whole(
            self._start_one, self.agent, 0, self._sample(), runs_once=True
        )
        state = self.state_shapes = self._start.output_shapes
        self._learn = self._compile_whole(learn, self.agent, state, self._batch(0, 0), 0, donate=1)
        means = dict.fromkeys(self._learn.output_shapes[1], np.float32(0))
        self._finish = self._compile_whole(finish, state, state, means)

    def start(self, seed: int) -> TrainState:
        return self._start(self.placed_agent, seed, self._sample())

    def advance(self, state: TrainState) -> tuple[TrainState, Metrics]:
        before, rows = jax.tree.map(jnp.copy, state), list[Any]()
        seed, first = int(before.env), int(before.updates) * self.num_steps
        for index in range(first, first + self.num_steps):
            batch = self._batch(seed, index)
            jax.block_until_ready(rows[-1:])  # Or batches would pile up in the device's queue.
            state, metrics = self._learn(self.placed_agent, state, batch, index)
            rows.append(metrics)
        means = jax.tree.map(lambda *values: np.mean(values, dtype=np.float32), *rows)
        state, metrics = self._finish(before, state, means)
        return state, metrics | NO_EPISODES

    def _batch(self, seed: int, index: int) -> Examples:
        epochs, places = np.divmod(
            index * self.num_envs + np.arange(self.num_envs), self._data.steps
        )
        starts = [self._order(seed, int(e))[places[epochs == e]] for e in np.unique(epochs)]
        return self._data.windows(np.concatenate(starts), self._window)

    def _shuffled(self, seed: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, epoch]).permutation(self._data.steps)

    def _sample(self) -> Examples:
        size = sum(x.nbytes for x in jax.tree.leaves(self._data.windows(np.zeros(1, int), 1)))
        count = min(STATISTICS_STEPS, 1 + STATISTICS_BYTES // size)
        return self._data.windows(self._order(0, 0)[:count], 1)

    def _start_one(self, agent: Agent, seed: jax.Array, sample: Examples) -> TrainState:
        """`sample` gives the observations' statistics."""
        agent_key, key = jax.random.split(jax.random.key(seed))
        state = agent.init(agent_key, self.num_envs)
        policy = state.policy.with_statistics_of(sample.obs, sample.real * 1.0)
        return TrainState.start(state._replace(policy=policy), key, env=seed.astype(jnp.int32))
