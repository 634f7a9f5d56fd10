"""Trainers for an agent that acts, stores and learns on every tick."""

import contextlib
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.dqn import DQN, DQNState
from jaxrl.config import RunSettings
from jaxrl.devices.layout import BY_ENV, BY_STEP_AND_ENV, WHOLE
from jaxrl.environment import HostEnv, Observation, Step
from jaxrl.replay.ring import Replay
from jaxrl.rollout.batch import BatchState
from jaxrl.rollout.experience import episode_totals, for_the_log, without_observations
from jaxrl.rollout.scanned import ScannedTrainer
from jaxrl.rollout.trainer import PoolTrainer, TrainState, keep_if_finite


class ScannedReplayTrainer(ScannedTrainer):
    """A whole rollout of ticks is one scan."""

    def _empty_replay(self, agent: DQN) -> Replay:
        return agent.ring.empty(self.num_envs)

    def _play_and_learn(
        self, agent: DQN, state: TrainState, lesson: Any, play_key: jax.Array, learn_key: jax.Array
    ) -> tuple[TrainState, Step, dict[str, Any]]:
        def play(agent: DQN, lesson: Any, carry: Any, drawn: Any) -> Any:
            def tick(carry: tuple[DQNState, BatchState, Replay], drawn: Any) -> Any:
                (learner, envs, replay), ((noise, chance), key) = carry, drawn
                action = agent.act(learner, envs.obs, envs.action_mask, noise)
                after, step = self.batch.step(chance, envs, action, lesson)
                replay = agent.store(replay, envs.obs, envs.action_mask, action, step)
                learner, replay, sums = agent.tick(learner, replay, envs.obs, key)
                return (learner, after, replay), (without_observations(step), sums)

            return jax.lax.scan(tick, carry, drawn)

        act_key, env_key = jax.random.split(play_key)
        ticks, carried = self.num_steps, (WHOLE, BY_ENV, BY_ENV)
        by_env = agent.noise(act_key, ticks, self.num_envs), self.batch.chance(env_key, ticks)
        inputs = WHOLE, WHOLE, carried, (BY_STEP_AND_ENV, WHOLE)
        play = agent.layout.on_each(play, inputs, (carried, (BY_STEP_AND_ENV, WHOLE)))
        start, drawn = (
            (state.agent, state.env, state.replay),
            (by_env, jax.random.split(learn_key, ticks)),
        )
        (learner, envs, replay), (steps, sums) = play(agent, lesson, start, drawn)
        learner, metrics = agent.review(learner, steps, sums)
        return state._replace(agent=learner, env=envs, replay=replay), steps, metrics


def _tick_keys(key: jax.Array, ticks: jax.Array) -> jax.Array:
    return jax.random.split(jax.random.fold_in(key, ticks))


def act(agent: DQN, learner: DQNState, key: jax.Array, obs: Observation, mask: Any) -> jax.Array:
    noise = agent.noise(_tick_keys(key, learner.ticks)[0], len(jax.tree.leaves(obs)[0]))
    return agent.act(learner, obs, mask, noise)


def store_and_learn(
    agent: DQN, state: TrainState, obs: Observation, mask: Any, action: jax.Array, step: Step
) -> tuple[TrainState, dict[str, Any]]:
    replay = agent.store(state.replay, obs, mask, action, step)
    key = _tick_keys(state.key, state.agent.ticks)[1]
    learner, replay, sums = agent.tick(state.agent, replay, obs, key)
    return state._replace(agent=learner, replay=replay), sums


def review(
    agent: DQN, before: TrainState, after: TrainState, steps: Step, sums: Any
) -> tuple[TrainState, dict[str, Any]]:
    learner, metrics = agent.review(after.agent, steps, sums)
    return keep_if_finite(before, after._replace(agent=learner), metrics | episode_totals(steps))


class HostedReplayTrainer(PoolTrainer):
    """Each tick is a call to act, a step of the pool, and a call to store and learn."""

    def __init__(self, agent: DQN, env: HostEnv, run: RunSettings) -> None:
        super().__init__(agent, run.num_envs, run.num_steps)
        self.env, self._open = env, contextlib.ExitStack()

        def compiled(function: Any, *examples: Any, **options: Any) -> Any:
            inputs = ((example, WHOLE) for example in (self.agent, *examples))
            return self._compile(function, *inputs, outputs=WHOLE, **options)

        def column(dtype: Any) -> Any:
            return jax.ShapeDtypeStruct((run.num_envs,), dtype)

        def stacked(tree: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((run.num_steps, *x.shape), x.dtype), tree
            )

        self._start = compiled(self._start_one, 0, runs_once=True)
        state = self.state_shapes = self._start.output_shapes
        obs, mask = env.spec.observation_shapes(run.num_envs), env.spec.mask_shape(run.num_envs)
        real, flag, whole = column(np.float32), column(bool), column(np.int32)
        step = Step(
            None, real, flag, flag, obs, real, whole, discount=real if env.sets_discount else None
        )
        step = step._replace(episode_stats=dict.fromkeys(env.stat_names, real))
        self._act = compiled(act, state.agent, state.key, obs, mask)
        self._learn = compiled(store_and_learn, state, obs, mask, whole, step, donate=1)
        small, sums = state._replace(replay=None), self._learn.output_shapes[1]
        self._review = compiled(review, small, small, *stacked((without_observations(step), sums)))

    def start(self, seed: int) -> TrainState:
        self.open_pool(seed)
        return self._start(self.placed_agent, seed)

    def open_pool(self, seed: int) -> None:
        self.close()
        self._pool = self._open.enter_context(
            contextlib.closing(self.env.open(self.num_envs, seed))
        )
        self._obs, self._mask = self._pool.reset()

    def advance(self, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        agent, env_sec, rows = self.placed_agent, 0.0, []
        before = jax.tree.map(jnp.copy, state._replace(replay=None))
        for _ in range(self.num_steps):
            seen = self._obs, self._mask
            action, started = (
                np.asarray(self._act(agent, state.agent, state.key, *seen)),
                time.perf_counter(),
            )
            step = self._step(action)
            env_sec += time.perf_counter() - started
            taken = action if step.executed_action is None else np.int32(step.executed_action)
            brief = for_the_log(step, self.env)
            state, sums = self._learn(
                agent, state, *seen, taken, brief._replace(final_obs=step.final_obs)
            )
            rows.append((action, brief, sums))
        self.actions, *history = jax.tree.map(lambda *ticks: np.array(ticks), *rows)
        self.last_obs = [self._obs]
        after, metrics = self._review(agent, before, state._replace(replay=None), *history)
        return after._replace(replay=state.replay), metrics | {"env_sec": env_sec}

    def repeat(self, actions: np.ndarray) -> list[Observation]:
        for row in actions.astype(np.int32):
            self._step(row)
        return [self._obs]

    def close(self) -> None:
        self._open.close()

    def _step(self, actions: np.ndarray) -> Step:
        step = self._pool.step_for_training(actions)
        self._obs, self._mask = step.obs, step.action_mask
        return step

    def _start_one(self, agent: DQN, seed: jax.Array) -> TrainState:
        agent_key, key = jax.random.split(jax.random.key(seed))
        learner = agent.init(agent_key, self.num_envs)
        return TrainState(learner, None, key, replay=agent.ring.empty(self.num_envs))
