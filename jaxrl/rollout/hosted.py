"""Training on a host environment: Python steps the pool, and the same compiled update follows."""

import contextlib
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxrl.agents.on_policy import OnPolicy
from jaxrl.agents.policy import PolicyState
from jaxrl.config import RunSettings
from jaxrl.devices.layout import BY_STEP_AND_ENV, WHOLE
from jaxrl.devices.transfers import fetch, to_actors, to_learners
from jaxrl.environment import HostEnv, Observation
from jaxrl.rollout.acting import Columns, column_shapes
from jaxrl.rollout.collector import Collected, Collector
from jaxrl.rollout.experience import assemble, episode_totals
from jaxrl.rollout.trainer import PoolTrainer, TrainState, keep_if_finite


def learn(
    agent: OnPolicy, state: TrainState, columns: Columns
) -> tuple[TrainState, Any, jax.Array]:
    """Also returns all hosts' actions, gathered for the action log."""
    records, steps, last_value, actions, memory = columns
    key, _, update_key = jax.random.split(state.key, 3)
    learner, metrics = agent.update(
        state.agent, assemble(records, steps, last_value[0]), update_key
    )
    lagging = None if state.env is None else state.agent.policy
    after = TrainState(learner, lagging, key, memory=None if memory is None else memory[0])
    state, metrics = keep_if_finite(state, after, metrics | episode_totals(steps))
    return state, metrics, actions


def acting_keys(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For the rollout that a state learns from, and for the one after."""
    following, now, _ = jax.random.split(key, 3)
    return now, jax.random.split(following, 3)[1]


class HostedTrainer(PoolTrainer):
    """With `overlap`, each rollout is collected during the update before its own.

    The state's `env` is then the policy of one update ago. That is enough to collect the rollout
    again, so a checkpoint holds no frames.
    """

    def __init__(self, agent: OnPolicy, env: HostEnv, run: RunSettings) -> None:
        super().__init__(agent, run.num_envs, run.num_steps)
        self.env, self._overlap, agent = env, run.overlap, self.agent
        self._start = self._compile(
            self._start_one, (agent, WHOLE), (0, WHOLE), outputs=WHOLE, runs_once=True
        )
        state = self.state_shapes = self._start.output_shapes
        columns = column_shapes(agent, state.agent.policy, env, run.num_envs, run.num_steps)
        inputs = (agent, WHOLE), (state, WHOLE), (columns, BY_STEP_AND_ENV)
        # Overlapped actors read the old weights all through the update.
        self._learn = self._compile(
            learn, *inputs, outputs=WHOLE, donate=None if run.overlap else 1
        )
        self._keys = self._compile(acting_keys, (state.key, WHOLE), outputs=WHOLE)
        own, acting = self.layout.own_envs(run.num_envs), self.layout.acting
        self._collectors = [
            Collector(
                agent, state.agent.policy, env, acting, own, run.num_steps, pools, 1 + run.overlap
            )
            for pools in _pool_counts(run.split_pool, env, len(own), acting.devices)
        ]
        self.programs += [program for c in self._collectors for program in c.programs]
        self._ahead: Collected | None = None

    @property
    def collector(self) -> Collector:
        return self._collectors[0]

    def start(self, seed: int) -> TrainState:
        self.open_pool(seed)
        return self._start(self.placed_agent, seed)

    def open_pool(self, seed: int) -> None:
        if len(self._collectors) > 1:
            self._collectors = [min(self._collectors, key=self._trial_seconds)]
        self._ahead = None
        self.collector.open(seed)

    def collect(self, policy: PolicyState, key: jax.Array) -> Collected:
        return self.collector.collect(self._acting_agent, *self._for_actors(policy, key))

    def advance(self, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        """Leaves the `actions` and `last_obs` of the rollout that it learnt from."""
        key, next_key = self._keys(state.key)
        if state.memory is not None and not self._ahead:
            self.collector.remind(fetch(state.memory))
        rollout = self._ahead or self.collect(state.env or state.agent.policy, key)
        columns = to_learners(self.layout, rollout.columns)
        with ThreadPoolExecutor(1, "ahead") as thread:
            ahead = None
            if self._overlap:
                inputs = self._acting_agent, *self._for_actors(state.agent.policy, next_key)
                ahead = thread.submit(self.collector.collect, *inputs)
            started = time.perf_counter()
            state, metrics, actions = self._learn(self.placed_agent, state, columns)
            self.actions, self.last_obs = np.asarray(actions), rollout.last_obs
            learn_sec = time.perf_counter() - started
        self._ahead = ahead.result() if ahead else None
        timings = {"env_sec": rollout.env_sec, "act_sec": rollout.act_sec, "learn_sec": learn_sec}
        return state, metrics | timings

    def repeat(self, actions: np.ndarray) -> list[Observation]:
        return self.collector.replay(actions)

    def close(self) -> None:
        self._ahead = None
        self.collector.close()

    def _start_one(self, agent: OnPolicy, seed: jax.Array) -> TrainState:
        agent_key, key = jax.random.split(jax.random.key(seed))
        learner = agent.init(agent_key, self.num_envs)
        memory = agent.network.empty_memory(self.num_envs)
        return TrainState(learner, learner.policy if self._overlap else None, key, memory=memory)

    @functools.cached_property
    def _acting_agent(self) -> OnPolicy:
        return to_actors(self.layout, self.placed_agent)

    def _for_actors(self, policy: PolicyState, key: jax.Array) -> tuple[PolicyState, jax.Array]:
        policy, key_data = to_actors(self.layout, (policy, jax.random.key_data(key)))
        return policy, jax.random.wrap_key_data(key_data)

    def _trial_seconds(self, collector: Collector) -> float:
        """The quicker of two rollouts on pools that are then thrown away."""
        state = self._start(self.placed_agent, 0)
        inputs = self._acting_agent, *self._for_actors(state.agent.policy, state.key)
        with contextlib.closing(collector):
            collector.open(0)
            if state.memory is not None:
                collector.remind(fetch(state.memory))
            rollouts = (collector.collect(*inputs) for _ in range(2))
            return min(rollout.env_sec + rollout.act_sec for rollout in rollouts)


def _pool_counts(split: str, env: HostEnv, num_envs: int, devices: tuple[Any, ...]) -> list[int]:
    """The ways of stepping that are worth timing."""
    halves = num_envs % (2 * len(devices)) == 0
    # A CPU's timings must not choose its rounding, and there the halves share the same cores.
    if split == "auto" and halves and env.steps_in_threads and devices[0].platform != "cpu":
        return [1, 2]
    return [2] if split == "on" else [1]
