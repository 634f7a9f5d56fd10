"""Fills a rollout from this host's environments. It involves no other host."""

import collections
import contextlib
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.profiler import TraceAnnotation

from jaxrl.backend.layout import BY_ENV, BY_STEP_AND_ENV, REPLICATED, Layout
from jaxrl.backend.program import Program
from jaxrl.core.environment import HostEnv, Observation, Step
from jaxrl.core.experience import Record, to_keep
from jaxrl.parts.agent import Agent
from jaxrl.runners.acting import keeps_next_obs
from jaxrl.runners.host import collector_programs as programs
from jaxrl.runners.host.collector_programs import Columns, Past
from jaxrl.runners.pools import require_legal_action
from jaxrl.runners.state import TrainState


class Collected(NamedTuple):
    columns: Columns
    last_obs: list[Observation]
    env_sec: float
    act_sec: float
    observed: Any = None
    """For an agent that learns after every step: its state and its replay."""


class Played(NamedTuple):
    """One pool's part of that."""

    columns: Columns
    env_sec: float
    observed: Any


class Collector:
    """Steps the environments numbered `own` as one pool, or as two that take turns.

    With two, one steps while the other's actions are computed. `buffers` is how many rollouts
    must stay valid at once. `state` and `key` give the shapes of what `collect` takes.
    """

    def __init__(
        self,
        agent: Agent,
        state: TrainState,
        key: Any,
        env: HostEnv,
        layout: Layout,
        own: range,
        pools: int,
        buffers: int,
    ) -> None:
        self.env, self.layout, self.num_steps, self.buffers = env, layout, agent.num_steps, buffers
        # Each pool takes a part of every device's environments.
        by_pool = np.array(own, np.int32).reshape(layout.env_shards, pools, -1).swapaxes(0, 1)
        self.actors = [Actor(self, indices.ravel()) for indices in by_pool]
        self.programs: list[Program] = []
        self._open = contextlib.ExitStack()
        self._compile(agent, state, key)

    def _compile(self, agent: Agent, state: TrainState, key: Any) -> None:
        indices, columns = self.actors[0].indices, BY_STEP_AND_ENV
        self.shapes = programs.column_shapes(agent, state.agent, self.env, len(indices))
        step = programs.step_shapes(self.env, len(indices))
        memory = jax.eval_shape(lambda: agent.network.initial_memory(len(indices)))
        agent_input, t = (agent, REPLICATED), (np.int32(0), REPLICATED)
        weights, records = (agent_input, (state.agent, REPLICATED)), (self.shapes.records, columns)
        seen = (step.obs, BY_ENV), (step.action_mask, BY_ENV)
        past = None if memory is None else Past(memory, step.terminated), BY_ENV

        stepwise = agent.experience == "steps"
        self.draw_noise = self._program(
            programs.step_noise if stepwise else programs.rollout_noise,
            (agent_input, (key, REPLICATED), (indices, BY_ENV)),
            columns,
        )
        inputs: Any = *weights, records, t, *seen, (self.draw_noise.output_shapes, columns), past
        self.act = self._program(programs.act, inputs, (columns, BY_ENV, BY_ENV), donate=2)

        self.observe: Any = None
        self.last_value: Any = None
        self.value_into: Any = None
        self.last_memory: Any = None
        if stepwise:
            learner = (state.agent, state.replay), REPLICATED
            inputs = agent_input, learner, records, t, *seen, (step, BY_ENV), (key, REPLICATED)
            self.observe = self._program(programs.observe, inputs, REPLICATED, donate=1)
        if (values := self.shapes.records.final_value) is not None:
            self.last_value = self._program(programs.last_value, (*weights, *seen, past), columns)
            if agent.bootstrap_time_limits:
                inputs = *weights, (values, columns), t, *seen, (memory, BY_ENV)
                self.value_into = self._program(programs.value_into, inputs, columns)
        if memory is not None:
            self.last_memory = self._program(programs.last_memory, (past,), columns)
        if len(self.actors) > 1:
            self._join = self._program(programs.join, [(self.shapes, columns)] * 2, columns)

    def _program(self, function: Any, inputs: Any, outputs: Any, donate: int | None = None) -> Any:
        """Each of `inputs` pairs an example with its spec."""
        shard_map = self.layout.shard_map(function, tuple(spec for _, spec in inputs), outputs)
        self.programs.append(
            self.layout.program(shard_map, *inputs, outputs=outputs, donate=donate)
        )
        return self.programs[-1]

    def open(self, seed: int) -> None:
        self.close()
        # Placed once, so that a step sends nothing but its observations.
        self.times = jax.device_put(
            list(np.arange(self.num_steps, dtype=np.int32)), self.layout.shardings(REPLICATED)
        )
        for actor in self.actors:
            self._open.callback(actor.close)
            actor.open(seed)

    def collect(self, agent: Agent, state: Any, key: jax.Array, replay: Any = None) -> Collected:
        """An agent that learns after every step donates its `state` and `replay`."""
        started = time.perf_counter()
        *_, parts = zip(*(a.play(agent, state, key, replay) for a in self.actors), strict=True)
        columns = self._join(*(p.columns for p in parts)) if len(parts) > 1 else parts[0].columns
        env_sec = sum(part.env_sec for part in parts)
        act_sec, last_obs = time.perf_counter() - started - env_sec, [a.obs for a in self.actors]
        return Collected(columns, last_obs, env_sec, act_sec, parts[0].observed)

    def set_memory(self, memory: np.ndarray) -> None:
        """Of all hosts' environments."""
        for actor in self.actors:
            actor.past = Past(memory[actor.indices], np.zeros(len(actor.indices), bool))

    def replay(self, actions: np.ndarray) -> list[Observation]:
        """Takes one rollout of all hosts' actions, and returns the observations that follow."""
        for actor in self.actors:
            for row in actions[:, actor.indices]:
                actor.receive(actor.send(row))
        return [actor.obs for actor in self.actors]

    def close(self) -> None:
        self._open.close()


class Actor:
    """One pool, and the records that it fills."""

    def __init__(self, collector: Collector, indices: np.ndarray) -> None:
        self._collector, self.indices = collector, indices
        self._open = contextlib.ExitStack()
        self._records: collections.deque[Record] = collections.deque()
        self.past: Any = None
        self.replay: Any = None
        """The latest, should an error end a rollout."""

    def open(self, seed: int) -> None:
        collector = self._collector
        self._pool = collector.env.open_part(self.indices.tolist(), seed)
        self._open.callback(self._pool.close)
        self.obs, self._mask = self._pool.reset()
        sharding = collector.layout.shardings(BY_STEP_AND_ENV)
        self._records.extend(
            jax.tree.map(
                lambda x: jnp.zeros(x.shape, x.dtype, device=sharding), collector.shapes.records
            )
            for _ in range(collector.buffers)
        )

    def send(self, actions: np.ndarray, needs_final_obs: bool = False) -> Callable[[], Step]:
        actions = actions.astype(self._collector.env.spec.action.dtype)
        return self._pool.send(actions, needs_final_obs)

    def receive(self, sent: Callable[[], Step]) -> Step:
        with TraceAnnotation("environment"):
            step = sent()
        self.obs, self._mask = step.obs, step.action_mask
        return step

    def play(self, agent: Agent, state: Any, key: jax.Array, replay: Any) -> Iterator[Any]:
        """Yields None whenever its pool is stepping, and at last what it has `Played`."""
        run, records, env_sec = self._collector, self._records.popleft(), 0.0
        noise, steps, taken, step_metrics = run.draw_noise(agent, key, self.indices), [], [], []
        for t in run.times:
            obs, mask, self.replay = self.obs, self._mask, replay
            require_legal_action(mask, run.env.spec.action)
            with TraceAnnotation("act"):
                seen = obs, mask, noise, self.past
                records, actions, memory = run.act(agent, state, records, t, *seen)
                taken.append(np.asarray(actions))
            before = time.perf_counter()
            sent = self.send(taken[-1], needs_final_obs=agent.needs_next_obs)
            env_sec += time.perf_counter() - before
            yield None
            before = time.perf_counter()
            step = self.receive(sent)
            env_sec += time.perf_counter() - before

            step = programs.complete(step, run.env, mask, taken[-1])
            steps.append(to_keep(step, keeps_next_obs(agent)))
            self.past = self.past and Past(memory, step.ended)
            if run.value_into and step.truncated.any():
                final = step.final_obs, step.final_mask, memory
                values = run.value_into(agent, state, records.final_value, t, *final)
                records = records._replace(final_value=values)
            if run.observe:
                (state, replay), metrics = run.observe(
                    agent, (state, replay), records, t, obs, mask, step, key
                )
                step_metrics.append(metrics)
        self._records.append(records)
        self.replay = None

        last = self.obs, self._mask, self.past
        columns = Columns(
            records=records,
            steps=_stack(steps),
            last_value=run.last_value and run.last_value(agent, state, *last),
            actions=np.array(taken),
            last_memory=run.last_memory and run.last_memory(self.past),
            step_metrics=_stack(step_metrics) if run.observe else None,
        )
        yield Played(columns, env_sec, (state, replay) if run.observe else None)

    def close(self) -> None:
        self._records.clear()
        self._open.close()


def _stack(rows: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *rows)


def observation_checksum(batches: list[Observation]) -> int:
    """A sum over environments, so that those of several pools and hosts add up."""
    return sum(zlib.crc32(row.tobytes()) for part in jax.tree.leaves(batches) for row in part)
