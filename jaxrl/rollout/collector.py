"""Fills a rollout from this host's environments. It involves no other host."""

import collections
import contextlib
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.on_policy import OnPolicy
from jaxrl.agents.policy import PolicyState
from jaxrl.devices.layout import BY_ENV, BY_STEP_AND_ENV, WHOLE, Layout
from jaxrl.environment import HostEnv, Observation, Step
from jaxrl.rollout.acting import (
    Columns,
    act,
    column_shapes,
    join,
    last_memory,
    last_value,
    value_into,
)
from jaxrl.rollout.experience import Record, for_the_log


class Collected(NamedTuple):
    columns: Columns
    last_obs: list[Observation]
    env_sec: float
    act_sec: float


class Collector:
    """Steps the environments numbered `own` as one pool, or as two that each have a thread.

    With two, one steps while the other's actions are computed. `buffers` is how many rollouts
    must stay valid at once.
    """

    def __init__(
        self,
        agent: OnPolicy,
        policy: PolicyState,
        env: HostEnv,
        layout: Layout,
        own: range,
        num_steps: int,
        pools: int,
        buffers: int,
    ) -> None:
        self.env, self.layout, self.num_steps, self.buffers = env, layout, num_steps, buffers
        # Each pool takes a part of every device's environments.
        by_pool = np.array(own, np.int32).reshape(layout.env_shards, pools, -1).swapaxes(0, 1)
        self.actors = [Actor(self, indices.ravel()) for indices in by_pool]
        self._open = contextlib.ExitStack()
        self._compile(agent, policy)

    def _compile(self, agent: OnPolicy, policy: PolicyState) -> None:
        def program(function: Any, *inputs: Any, outputs: Any, donate: int | None = None) -> Any:
            on_each = self.layout.on_each(function, tuple(spec for _, spec in inputs), outputs)
            self.programs.append(
                self.layout.program(on_each, *inputs, outputs=outputs, donate=donate)
            )
            return self.programs[-1]

        self.programs: list[Any] = []
        indices, spec, columns = self.actors[0].indices, self.env.spec, BY_STEP_AND_ENV
        self.shapes = column_shapes(agent, policy, self.env, len(indices), self.num_steps)
        records, key = self.shapes.records, jax.eval_shape(jax.random.key, 0)
        weights, t = ((agent, WHOLE), (policy, WHOLE)), (np.int32(0), WHOLE)
        obs = spec.observation_shapes(len(indices)), BY_ENV
        mask = spec.mask_shape(len(indices)), BY_ENV

        def draw_noise(agent: OnPolicy, key: jax.Array, indices: jax.Array) -> jax.Array:
            """An environment's noise follows from its index, however they are shared out."""
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
            return jax.vmap(lambda key: agent.noise(key, self.num_steps), out_axes=1)(keys)

        drawn_for = (agent, WHOLE), (key, WHOLE), (indices, BY_ENV)
        self.draw_noise = program(draw_noise, *drawn_for, outputs=columns)
        per_step = (records, columns), t, obs, mask, (self.draw_noise.output_shapes, columns)
        memory = jax.eval_shape(lambda: agent.network.empty_memory(len(indices)))
        past = None if memory is None else (memory, np.zeros(len(indices), bool)), BY_ENV
        results = columns, BY_ENV, BY_ENV
        self.act = program(act, *weights, *per_step, past, outputs=results, donate=2)
        self.last_value = program(last_value, *weights, obs, past, outputs=columns)
        self.last_memory: Any = past[0] and program(last_memory, past, outputs=columns)
        final = (records.final_value, columns), t, obs, (memory, BY_ENV)
        self.value_into = agent.options.bootstrap_time_limits and program(
            value_into, *weights, *final, outputs=columns
        )
        if len(self.actors) > 1:
            self._join = program(join, *[(self.shapes, columns)] * 2, outputs=columns)

    def open(self, seed: int) -> None:
        self.close()
        # Placed once, so that a step sends nothing but its observations.
        self.times = jax.device_put(
            list(np.arange(self.num_steps, dtype=np.int32)), self.layout.shardings(WHOLE)
        )
        self._threads = self._open.enter_context(ThreadPoolExecutor(thread_name_prefix="actor"))
        for actor in self.actors:
            self._open.callback(actor.close)
            actor.open(seed)

    def collect(self, agent: OnPolicy, policy: PolicyState, key: jax.Array) -> Collected:
        first, *others = self.actors
        if not others:
            return first.collect(agent, policy, key)
        started = time.perf_counter()
        running = [self._threads.submit(a.collect, agent, policy, key) for a in self.actors]
        halves = [half.result() for half in running]
        columns = self._join(*(half.columns for half in halves))
        env_sec = sum(half.env_sec for half in halves) / 2
        last_obs = [obs for half in halves for obs in half.last_obs]
        return Collected(columns, last_obs, env_sec, time.perf_counter() - started - env_sec)

    def remind(self, memory: np.ndarray) -> None:
        """Of all hosts' environments."""
        for actor in self.actors:
            actor.past = memory[actor.indices], np.zeros(len(actor.indices), bool)

    def replay(self, actions: np.ndarray) -> list[Observation]:
        """Takes one rollout of all hosts' actions, and returns the observations that follow."""
        for actor in self.actors:
            for row in actions[:, actor.indices]:
                actor.step(row)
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

    def step(self, actions: np.ndarray) -> Step:
        step = self._pool.step_for_training(actions.astype(self._collector.env.spec.action.dtype))
        self.obs, self._mask = step.obs, step.action_mask
        return step

    def collect(self, agent: OnPolicy, policy: PolicyState, key: jax.Array) -> Collected:
        run, records, steps = self._collector, self._records.popleft(), []
        started, env_sec, taken = time.perf_counter(), 0.0, []
        noise = run.draw_noise(agent, key, self.indices)
        for t in run.times:
            seen = self.obs, self._mask
            records, on_device, memory = run.act(agent, policy, records, t, *seen, noise, self.past)
            taken.append(np.asarray(on_device))
            before = time.perf_counter()
            step = self.step(taken[-1])
            env_sec += time.perf_counter() - before
            self.past = self.past and (memory, step.ended)
            if run.value_into and step.truncated.any():
                final = step.final_obs, self.past and self.past[0]
                values = run.value_into(agent, policy, records.final_value, t, *final)
                records = records._replace(final_value=values)
            steps.append(for_the_log(step, run.env))
        self._records.append(records)
        stacked = jax.tree.map(lambda *rows: np.array(rows), *steps)
        value = run.last_value(agent, policy, self.obs, self.past)
        columns = Columns(
            records, stacked, value, np.array(taken), self.past and run.last_memory(self.past)
        )
        return Collected(columns, [self.obs], env_sec, time.perf_counter() - started - env_sec)

    def close(self) -> None:
        self._records.clear()
        self._open.close()


def observation_checksum(batches: list[Observation]) -> int:
    """A sum over environments, so that those of several pools and hosts add up."""
    return sum(zlib.crc32(row.tobytes()) for part in jax.tree.leaves(batches) for row in part)
