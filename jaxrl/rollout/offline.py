"""Training from demonstrations, with no environment."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.imitation import Imitation
from jaxrl.config import RunSettings
from jaxrl.demonstrations.examples import Examples, Unpacked
from jaxrl.devices.layout import WHOLE
from jaxrl.rollout.trainer import Trainer, TrainState, keep_if_finite

STATISTICS_BYTES, STATISTICS_STEPS = 2**26, 20_000
NO_EPISODES = {"stat_totals": {}, "episodes": 0, "return_sum": 0.0, "length_sum": 0.0}


def learn(
    agent: Imitation, state: TrainState, batch: Examples, progress: jax.Array
) -> tuple[TrainState, dict[str, Any]]:
    key = jax.random.fold_in(state.key, state.agent.batches)
    learner, metrics = agent.learn(state.agent, batch, progress, key)
    return state._replace(agent=learner), metrics


class OfflineTrainer(Trainer):
    """Batches are cut from one shuffled epoch after another. The state's `env` is the seed."""

    def __init__(self, agent: Imitation, data: Unpacked, run: RunSettings) -> None:
        super().__init__(agent, run.num_envs, run.num_steps)
        self._data, self._total, self._context = data, run.rounded_steps, agent.context
        self._order = functools.lru_cache(2)(self._shuffled)

        def compiled(function: Any, *examples: Any, **options: Any) -> Any:
            inputs = ((example, WHOLE) for example in examples)
            return self._compile(function, *inputs, outputs=WHOLE, **options)

        self._start = compiled(self._start_one, self.agent, 0, self._sample(), runs_once=True)
        state = self.state_shapes = self._start.output_shapes
        self._learn = compiled(learn, self.agent, state, self._batch(0, 0), np.float32(0), donate=1)
        self._keep = compiled(keep_if_finite, state, state, self._learn.output_shapes[1])

    def start(self, seed: int) -> TrainState:
        return self._start(self.placed_agent, seed, self._sample())

    def advance(self, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        before, rows = jax.tree.map(jnp.copy, state), list[Any]()
        seed, first = int(before.env), int(before.agent.batches)
        for index in range(first, first + self.num_steps):
            progress = np.float32(index * self.num_envs / self._total)
            batch = self._batch(seed, index)
            jax.block_until_ready(rows[-1:])  # Or batches would pile up in the device's queue.
            state, metrics = self._learn(self.placed_agent, state, batch, progress)
            rows.append(metrics)
        means = jax.tree.map(lambda *values: np.mean(values), *rows)
        state, metrics = self._keep(before, state, means)
        return state, {"cross_entropy": metrics.pop("loss"), **metrics, **NO_EPISODES}

    def _batch(self, seed: int, index: int) -> Examples:
        epochs, places = np.divmod(
            index * self.num_envs + np.arange(self.num_envs), self._data.steps
        )
        starts = [self._order(seed, int(e))[places[epochs == e]] for e in np.unique(epochs)]
        return self._data.windows(np.concatenate(starts), self._context)

    def _shuffled(self, seed: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, epoch]).permutation(self._data.steps)

    def _sample(self) -> Examples:
        size = sum(x.nbytes for x in jax.tree.leaves(self._data.windows(np.zeros(1, int), 1)))
        count = min(STATISTICS_STEPS, 1 + STATISTICS_BYTES // size)
        return self._data.windows(self._order(0, 0)[:count], 1)

    def _start_one(self, agent: Imitation, seed: jax.Array, sample: Examples) -> TrainState:
        agent_key, key = jax.random.split(jax.random.key(seed))
        return TrainState(agent.init(agent_key, sample), seed.astype(jnp.int32), key)
