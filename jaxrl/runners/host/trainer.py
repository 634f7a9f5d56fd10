"""Training on a host environment: Python steps the pool, and the same compiled update follows."""

import contextlib
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.profiler import TraceAnnotation

from jaxrl.backend.layout import BY_STEP_AND_ENV, REPLICATED
from jaxrl.core.distributions import is_key
from jaxrl.core.environment import HostEnv, Observation
from jaxrl.core.experience import Metrics, assemble, episode_totals
from jaxrl.parts.agent import Agent
from jaxrl.runners.devices import hosts
from jaxrl.runners.devices.transfers import fetch, to_actors, to_learners
from jaxrl.runners.host.collector import Collected, Collector
from jaxrl.runners.host.collector_programs import Columns, column_shapes
from jaxrl.runners.settings import RunSettings
from jaxrl.runners.state import TrainState, join_replay, keep_if_finite
from jaxrl.runners.trainer import Trainer

# Up to this size, a replay is copied before each rollout, so that an error can be undone exactly.
SPARE_REPLAY_BYTES = 2**25


def learn(
    agent: Agent, state: TrainState, columns: Columns, observed: Any
) -> tuple[TrainState, Metrics, jax.Array]:
    """Also returns all hosts' actions, gathered for the action log."""
    if observed is None:
        agent_state = state.whole_agent
        key, _, update_key = jax.random.split(state.key, 3)
    else:
        agent_state = join_replay(*observed)
        key, update_key = state.key, _keys_of_step(state, state.updates * agent.num_steps)[2]
    last_value, memory = jax.tree.map(lambda x: x[0], (columns.last_value, columns.last_memory))
    rollout = assemble(columns.records, columns.steps, last_value, columns.step_metrics)
    agent_state, metrics = agent.update(agent_state, rollout, update_key)
    after = state.with_agent(agent_state)._replace(
        key=key,
        updates=state.updates + 1,
        memory=memory,
        lagging=None if state.lagging is None else state.agent,
    )
    state, metrics = keep_if_finite(state, after, {**metrics, **episode_totals(columns.steps)})
    return state, metrics, columns.actions


def acting_keys(agent: Agent, state: TrainState) -> tuple[jax.Array, jax.Array]:
    """For the rollout that a state learns from, and for the one after."""
    if agent.experience == "steps":
        step_numbers = state.updates * agent.num_steps + jnp.arange(agent.num_steps)
        keys = jax.vmap(_keys_of_step, (None, 0))(state, step_numbers)
        return keys, keys
    following, now, _ = jax.random.split(state.key, 3)
    return now, jax.random.split(following, 3)[1]


def _keys_of_step(state: TrainState, step_number: jax.Array) -> jax.Array:
    """For `act`, `observe` and `update`, where an agent learns after every step."""
    return jax.random.split(jax.random.fold_in(state.key, step_number), 3)


class HostedTrainer(Trainer):
    """With `overlap`, each rollout is collected during the update before its own.

    The state then holds the agent's of one update ago. That is enough to collect the rollout
    again, so a checkpoint holds no frames.
    """

    actions: np.ndarray
    """Those of the last `advance`, on all hosts. With the seed, they can bring the pool back."""
    last_obs: list[Observation]

    def __init__(self, agent: Agent, env: HostEnv, run: RunSettings) -> None:
        super().__init__(agent)
        self.env = env = env.with_workers(run.env_workers)
        self._overlap, agent = run.overlap, self.agent
        self._start = self._compile_whole(self._start_one, agent, 0, runs_once=True)
        state = self.state_shapes = self._start.output_shapes
        self._keys = self._compile_whole(acting_keys, agent, state)
        key, own = self._keys.output_shapes[0], self.layout.own_envs(run.num_envs)
        acting, buffers = self.layout.acting, 2 if run.overlap else 1
        pool_counts = _pool_counts(run, env, len(own), acting.devices)
        self._collectors = [
            Collector(agent, state, key, env, acting, own, pools, buffers)
            for pools in (pool_counts if agent.experience == "rollouts" else [1])
        ]
        self.programs += [program for c in self._collectors for program in c.programs]

        columns, observed = column_shapes(agent, state.agent, env, run.num_envs), None
        if self.collector.observe:
            observed, metrics = self.collector.observe.output_shapes
            by_step = jax.eval_shape(lambda row: _repeated(row, run.num_steps), metrics)
            state, columns = state._replace(replay=None), columns._replace(step_metrics=by_step)
        inputs = (
            (agent, REPLICATED),
            (state, REPLICATED),
            (columns, BY_STEP_AND_ENV),
            (observed, REPLICATED),
        )
        # Overlapped actors read the old weights all through the update.
        donated = None if run.overlap else 1
        self._learn = self._compile(
            learn, *inputs, outputs=REPLICATED, donate=3 if observed else donated
        )
        self._ahead: Collected | None = None
        self._spare_replay: Any = None

    @property
    def collector(self) -> Collector:
        return self._collectors[0]

    def start(self, seed: int) -> TrainState:
        self.open_pool(seed)
        return self._start(self.placed_agent, seed)

    def open_pool(self, seed: int) -> None:
        if len(self._collectors) > 1:
            quickest = min(self._collectors, key=self._trial_seconds)
            self.use_pools(hosts.exchange(len(quickest.actors))[0])
        self._ahead = None
        self.collector.open(seed)

    @property
    def pools(self) -> int:
        """How many take turns. That decides the size of an acting batch, and so its rounding."""
        return len(self.collector.actors)

    def use_pools(self, count: int) -> None:
        """Settles a choice that would otherwise be timed."""
        self._collectors = [
            c for c in self._collectors if len(c.actors) == count
        ] or self._collectors

    def collect(self, agent_state: Any, key: jax.Array, replay: Any = None) -> Collected:
        agent_state, key = self._for_actors((agent_state, key))
        with TraceAnnotation("rollout"):
            return self.collector.collect(self._acting_agent, agent_state, key, replay)

    def advance(self, state: TrainState) -> tuple[TrainState, Metrics]:
        """Leaves the `actions` and `last_obs` of the rollout that it learnt from."""
        key, next_key = self._keys(self.placed_agent, state)
        if state.memory is not None and not self._ahead:
            self.collector.set_memory(fetch(state.memory))
        if self.collector.observe:  # It uses up its copy, and the old state may be needed yet.
            small = sum(x.nbytes for x in jax.tree.leaves(state.replay)) <= SPARE_REPLAY_BYTES
            self._spare_replay = jax.tree.map(jnp.copy, state.replay) if small else None
            rollout = self.collect(jax.tree.map(jnp.copy, state.agent), key, state.replay)
            state = state._replace(replay=None)
        else:
            rollout = self._ahead or self.collect(state.lagging or state.agent, key)
        columns = to_learners(self.layout, rollout.columns)
        with ThreadPoolExecutor(1, "ahead") as thread:
            ahead = None
            if self._overlap:
                inputs: Any = self._acting_agent, *self._for_actors((state.agent, next_key))
                ahead = thread.submit(self.collector.collect, *inputs)
            started = time.perf_counter()
            with TraceAnnotation("update"):
                inputs = self.placed_agent, state, columns, rollout.observed
                state, metrics, actions = self._learn(*inputs)
                self.actions, self.last_obs = np.asarray(actions), rollout.last_obs
            learn_sec = time.perf_counter() - started
        self._ahead = ahead.result() if ahead else None
        timings = {"env_sec": rollout.env_sec}
        if not self.collector.observe:  # Otherwise acting and learning are not told apart.
            timings |= {"act_sec": rollout.act_sec, "learn_sec": learn_sec}
        return state, metrics | timings

    def before_advance(self, state: TrainState) -> TrainState | None:
        """A replay too large to copy keeps the steps of the rollout that was cut short."""
        replays = self._spare_replay, self.collector.actors[0].replay, state.replay
        replay = next((replay for replay in replays if replay is not None), None)
        return super().before_advance(state._replace(replay=replay))

    def repeat(self, actions: np.ndarray) -> list[Observation]:
        return self.collector.replay(actions)

    def close(self) -> None:
        self._ahead = None
        self.collector.close()

    def _start_one(self, agent: Agent, seed: jax.Array) -> TrainState:
        agent_key, key = jax.random.split(jax.random.key(seed))
        memory = agent.network.initial_memory(self.num_envs)
        state = TrainState.start(agent.init(agent_key, self.num_envs), key, memory=memory)
        return state._replace(lagging=state.agent) if self._overlap else state

    @functools.cached_property
    def _acting_agent(self) -> Agent:
        return to_actors(self.layout, self.placed_agent)

    def _for_actors(self, tree: Any) -> Any:
        """Keys travel as their data."""
        data = jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)
        return jax.tree.map(
            lambda moved, x: jax.random.wrap_key_data(moved) if is_key(x) else moved,
            to_actors(self.layout, data),
            tree,
        )

    def _trial_seconds(self, collector: Collector) -> float:
        """The quicker of two rollouts on pools that are then thrown away."""
        state = self._start(self.placed_agent, 0)
        inputs: Any = self._acting_agent, *self._for_actors((state.agent, state.key))
        with contextlib.closing(collector):
            collector.open(0)
            if state.memory is not None:
                collector.set_memory(fetch(state.memory))
            rollouts = (collector.collect(*inputs) for _ in range(2))
            return min(rollout.env_sec + rollout.act_sec for rollout in rollouts)


def _repeated(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), tree)


def _pool_counts(
    run: RunSettings, env: HostEnv, num_envs: int, devices: tuple[Any, ...]
) -> list[int]:
    """The ways of stepping that are worth timing."""
    if run.split_pool != "auto":
        return [2] if run.split_pool == "on" else [1]
    can_split = env.steps_in_threads and num_envs % (2 * len(devices)) == 0
    # Timings would choose the rounding, and on a CPU the halves only share the same cores.
    timed = not run.deterministic and run.seeds_at_once == 1 and devices[0].platform != "cpu"
    return [1, 2] if can_split and timed else [1]
