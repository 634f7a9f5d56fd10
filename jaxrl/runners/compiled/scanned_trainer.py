"""Compiles training on a JAX environment for the run loop, over seeds and devices."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxrl.backend.layout import ENVS, REPLICATED, SEEDS
from jaxrl.core.environment import JaxEnv
from jaxrl.core.experience import Metrics
from jaxrl.networks.policy import PolicyState
from jaxrl.parts.agent import Agent
from jaxrl.runners.compiled.chunks import Chunk, MetricTable, run_chunk
from jaxrl.runners.compiled.scanned import ScannedRunner
from jaxrl.runners.settings import RunSettings
from jaxrl.runners.state import TrainState
from jaxrl.runners.trainer import Trainer


class ScannedTrainer(Trainer):
    """With several seeds, every array of the state and every metric has a first axis of seeds.

    One seed skips vmap, under which every `cond` would compute both its branches.
    """

    queues = True
    _table: MetricTable

    def __init__(self, agent: Agent, env: JaxEnv, run: RunSettings) -> None:
        super().__init__(agent)
        self.runner = ScannedRunner(env, run.whole_episodes, run.log_episodes)
        self.num_seeds = run.num_seeds
        seed_axis = [SEEDS] if run.num_seeds > 1 else []
        whole: Any = PartitionSpec(*seed_axis)
        by_env = PartitionSpec(*seed_axis, ENVS)
        specs = TrainState(
            whole, by_env, whole, whole, whole, by_env if agent.per_device else whole
        )
        agent_input = self.agent, REPLICATED
        self._start = self._compile(
            self._start_all, agent_input, (0, REPLICATED), outputs=specs, runs_once=True
        )
        self.state_shapes = self._start.output_shapes
        self._compile_chunk(specs)

    def _compile_chunk(self, specs: TrainState) -> None:
        plan = (
            (np.int32(1), REPLICATED),
            (np.ones(self.num_seeds, bool), REPLICATED),
            (np.False_, REPLICATED),
        )
        inputs = (self.agent, REPLICATED), (self.state_shapes, specs), *plan
        outputs = specs, REPLICATED, REPLICATED
        self._chunk = self._compile(self._train_all, *inputs, outputs=outputs, donate=1)
        self.longest_chunk = self._table.rows

    def start(self, seed: int) -> TrainState:
        return self._start(self.placed_agent, seed)

    def advance(self, state: TrainState) -> tuple[TrainState, Metrics]:
        state, chunk = self.launch(state, 1, [True] * self.num_seeds)
        return state, chunk.read()[0][0]

    def launch(
        self, state: TrainState, count: int, learning: Sequence[bool], after: Chunk | None = None
    ) -> tuple[TrainState, Chunk]:
        plan = np.int32(count), np.array(learning), after.halted if after else np.False_
        state, packed, halted = self._chunk(self.placed_agent, state, *plan)
        packed.copy_to_host_async()  # Before the next chunk is queued.
        return state, Chunk(lambda: self._table.unpack(jax.device_get(packed)), halted)

    def policies(self, state: TrainState) -> list[PolicyState]:
        (stacked,) = policies = super().policies(state)
        if self.num_seeds == 1:
            return policies
        return [jax.tree.map(operator.itemgetter(i), stacked) for i in range(self.num_seeds)]

    @property
    def policy_shapes(self) -> PolicyState:
        shapes = super().policy_shapes
        if self.num_seeds == 1:
            return shapes
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), shapes)

    def _start_all(self, agent: Agent, first_seed: jax.Array) -> TrainState:
        if self.num_seeds == 1:
            return self.runner.init(agent, jax.random.key(first_seed))
        keys = jax.vmap(jax.random.key)(first_seed + jnp.arange(self.num_seeds))
        return self.layout.over_seeds(self.runner.init, (None, 0))(agent, keys)

    def _train_all(self, agent: Agent, state: TrainState, *plan: Any) -> Any:
        step = jax.jit(functools.partial(self.step_all, agent))  # So that it is traced once.
        self._table = MetricTable(step.eval_shape(state)[1])
        return run_chunk(step, self._table, state, *plan)

    def step_all(self, agent: Agent, state: TrainState) -> tuple[TrainState, Metrics]:
        if self.num_seeds == 1:
            return self.runner.step(agent, state)
        return self.layout.over_seeds(self.runner.step, (None, 0))(agent, state)
