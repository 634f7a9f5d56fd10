"""Training on a host environment: Python steps the pool, and the same compiled update follows."""

import contextlib
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.policy import to_environment
from jaxrl.agents.ppo import PPO, PPOState
from jaxrl.environment import HostEnv, Observation, Step
from jaxrl.rollout.experience import Record, assemble, episode_totals, without_observations
from jaxrl.rollout.trainer import Trainer, TrainState, keep_if_finite


def _record(agent: PPO, learner: PPOState, obs: Observation, mask: Any, key: jax.Array) -> Record:
    decision = agent.act(learner, obs, mask, agent.noise(key, len(jax.tree.leaves(obs)[0])))
    return Record(obs, mask, decision, jnp.zeros_like(decision.value))


def act(
    agent: PPO, state: TrainState, records: Record, t: Any, obs: Observation, mask: Any
) -> tuple[Record, jax.Array]:
    """Chooses actions and fills row t of the records, so that frames reach the device once."""
    record = _record(agent, state.agent, obs, mask, jax.random.fold_in(_keys(state)[1], t))
    records = jax.tree.map(lambda rows, row: rows.at[t].set(row), records, record)
    return records, to_environment(record.decision.action, agent.network.spec.action)


def value_final(agent: PPO, state: TrainState, records: Record, t: Any, obs: Observation) -> Record:
    final_value = records.final_value.at[t].set(agent.value(state.agent, obs))
    return records._replace(final_value=final_value)


def learn(
    agent: PPO, state: TrainState, records: Record, steps: Step, last_obs: Observation
) -> tuple[TrainState, dict[str, Any]]:
    key, _, update_key = _keys(state)
    rollout = assemble(records, steps, agent.value(state.agent, last_obs))
    learner, metrics = agent.update(state.agent, rollout, update_key)
    return keep_if_finite(state, TrainState(learner, None, key), metrics | episode_totals(steps))


def _keys(state: TrainState) -> jax.Array:
    """Keys for the next state, for acting and for the update."""
    return jax.random.split(state.key, 3)


class HostedTrainer(Trainer):
    def __init__(self, agent: PPO, env: HostEnv, num_envs: int, num_steps: int) -> None:
        super().__init__(agent, num_envs, num_steps)
        self.env, agent = env, self.agent
        self._open_pool = contextlib.ExitStack()
        self._start = self._compile(self.initial_state, agent, 0)
        state = self.state_shapes = self._start.output_shapes
        obs, mask = env.spec.observation_shapes(num_envs), env.spec.mask_shape(num_envs)
        row = jax.eval_shape(_record, agent, state.agent, obs, mask, state.key)
        records = jax.tree.map(lambda x: jnp.zeros((num_steps, *x.shape), x.dtype), row)
        self.records: Record = records
        self._learn = self._compile(
            learn, agent, state, records, self._step_shapes(), obs, donate=1
        )
        self._act = self._compile(act, agent, state, records, 0, obs, mask, donate=2)
        if agent.options.bootstrap_time_limits:
            self._value_final = self._compile(value_final, agent, state, records, 0, obs, donate=2)

    def initial_state(self, agent: PPO, seed: jax.Array) -> TrainState:
        agent_key, key = jax.random.split(jax.random.key(seed))
        return TrainState(agent.init(agent_key, self.num_envs), None, key)

    def start(self, seed: int) -> TrainState:
        self.open_pool(seed)
        return self._start(self.agent, seed)

    def open_pool(self, seed: int) -> None:
        self.close()
        self.pool = self.env.open(self.num_envs, seed)
        self._open_pool.callback(self.pool.close)
        self.obs, self.mask = self.pool.reset()

    def step_pool(self, actions: np.ndarray) -> Step:
        step = self.pool.step(actions.astype(self.env.spec.action.dtype, copy=False))
        self.obs, self.mask = step.obs, step.action_mask
        return step

    def collect(self, state: TrainState) -> tuple[Step, float]:
        """Fills `records` and `actions`; returns the stacked steps and the pool's seconds."""
        steps, actions, env_seconds = [], [], 0.0
        for t in range(self.num_steps):
            self.records, action = self._act(
                self.agent, state, self.records, t, self.obs, self.mask
            )
            actions.append(np.asarray(action))
            before = time.perf_counter()
            step = self.step_pool(actions[-1])
            env_seconds += time.perf_counter() - before
            if self.agent.options.bootstrap_time_limits and step.truncated.any():
                self.records = self._value_final(self.agent, state, self.records, t, step.final_obs)
            steps.append(without_observations(step))
        self.actions = np.stack(actions)
        return jax.tree.map(lambda *rows: np.stack(rows), *steps), env_seconds

    def advance(self, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        started = time.perf_counter()
        steps, env_seconds = self.collect(state)
        collected = time.perf_counter()
        state, metrics = jax.block_until_ready(
            self._learn(self.agent, state, self.records, steps, self.obs)
        )
        return state, metrics | {
            "env_sec": env_seconds,
            "act_sec": collected - started - env_seconds,
            "learn_sec": time.perf_counter() - collected,
        }

    def close(self) -> None:
        self._open_pool.close()

    def _step_shapes(self) -> Step:
        def column(dtype: Any) -> Any:
            return jax.ShapeDtypeStruct((self.num_steps, self.num_envs), dtype)

        return Step(
            obs=None,
            reward=column(np.float32),
            terminated=column(bool),
            truncated=column(bool),
            final_obs=None,
            episode_return=column(np.float32),
            episode_length=column(np.int32),
            discount=column(np.float32) if self.env.sets_discount else None,
        )
