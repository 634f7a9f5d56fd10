"""One vmapped program for several runs, each in a thread, whose float settings differ."""

import functools
import operator
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.backend.program import Program
from jaxrl.core.environment import JaxEnv
from jaxrl.parts.agent import Agent
from jaxrl.runners.compiled.chunks import Chunk, MetricTable, run_chunk
from jaxrl.runners.compiled.scanned_trainer import ScannedTrainer
from jaxrl.runners.settings import RunSettings
from jaxrl.runners.state import TrainState


class Sweep:
    """A chunk starts once every run that is still there has asked for one."""

    def __init__(self, agents: list[Agent], env: JaxEnv, run: RunSettings) -> None:
        self.members = [Member(agent, env, run, self, i) for i, agent in enumerate(agents)]
        first, self._lock = self.members[0], threading.Lock()
        self._present, self._asked = set(range(len(agents))), dict[int, Any]()
        self._agents = jax.device_put(_stacked([member.agent for member in self.members]))
        states, plan = (
            [first.state_shapes] * len(agents),
            np.ones((len(agents), run.num_seeds), bool),
        )
        self._program = Program(self._train_sweep, self._agents, states, np.int32(1), plan)
        for member in self.members:
            member.longest_chunk = self._table.rows
            member.programs.append(self._program)

    def launch(self, index: int, *request: Any) -> tuple[TrainState, Chunk]:
        answer: Future[tuple[TrainState, Chunk]] = Future()
        with self._lock:
            self._asked[index] = answer, *request
            self._run_if_all_have_asked()
        return answer.result()

    def leave(self, index: int) -> None:
        with self._lock:
            self._present.discard(index)
            self._run_if_all_have_asked()

    def _run_if_all_have_asked(self) -> None:
        if not self._asked or self._asked.keys() != self._present:
            return
        asked, self._asked = self._asked, {}
        # A run that has left is stood in for by another, which cannot halt the chunk.
        _, spare, _, flags = next(iter(asked.values()))
        absent = None, spare, np.iinfo(np.int32).max, [False] * len(flags)
        rows = (asked.get(index, absent) for index in range(len(self.members)))
        _, states, counts, learning = zip(*rows, strict=True)
        try:
            plan = np.int32(min(counts)), np.array(learning)
            after, packed = self._program(self._agents, list(states), *plan)
            updates, halted = self._table.unpack(jax.device_get(packed))
        except BaseException as error:
            for answer, *_ in asked.values():
                answer.set_exception(error)
            return
        for index, (answer, *_) in asked.items():
            own = jax.tree.map(operator.itemgetter(index), updates), halted
            answer.set_result((after[index], Chunk(functools.partial(_itself, own))))

    def _train_sweep(
        self, agents: Agent, states: list[TrainState], count: Any, learning: Any
    ) -> Any:
        step = jax.jit(functools.partial(jax.vmap(self.members[0].step_all), agents))
        state = _stacked(states)
        self._table = MetricTable(shapes := step.eval_shape(state)[1])
        learning = learning.reshape(shapes["finite"].shape)
        state, packed, _ = run_chunk(step, self._table, state, count, learning, jnp.bool(False))
        return [jax.tree.map(operator.itemgetter(i), state) for i in range(len(states))], packed


class Member(ScannedTrainer):
    queues = False

    def __init__(
        self, agent: Agent, env: JaxEnv, run: RunSettings, sweep: Sweep, index: int
    ) -> None:
        self._sweep, self._index = sweep, index
        super().__init__(agent, env, run)

    def launch(
        self, state: TrainState, count: int, learning: Sequence[bool], after: Chunk | None = None
    ) -> tuple[TrainState, Chunk]:
        """It may give fewer updates than `count`."""
        return self._sweep.launch(self._index, state, count, learning)

    def close(self) -> None:
        self._sweep.leave(self._index)

    def _compile_chunk(self, specs: TrainState) -> None:
        """The sweep has it."""


def _itself(value: Any) -> Any:
    return value


def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
