"""Training on a JAX environment: rollout and update are one compiled program."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.policy import to_environment
from jaxrl.agents.ppo import PPO, PPOState
from jaxrl.environment import JaxEnv, Step
from jaxrl.rollout.batch import Batch, BatchState
from jaxrl.rollout.experience import Record, Rollout, assemble, episode_totals, without_observations
from jaxrl.rollout.trainer import Trainer, TrainState, keep_if_finite


def collect(
    agent: PPO, learner: PPOState, batch: Batch, envs: BatchState, key: jax.Array, num_steps: int
) -> tuple[BatchState, Rollout, Step]:
    """A rollout, and its stacked steps without their observations."""

    def one_step(envs: BatchState, drawn: Any) -> tuple[BatchState, Any]:
        noise, chance = drawn
        decision = agent.act(learner, envs.obs, envs.action_mask, noise)
        action = to_environment(decision.action, batch.env.spec.action)
        after, step = batch.step(chance, envs, action)
        final_value = jnp.zeros_like(decision.value)
        if agent.options.bootstrap_time_limits:
            final_value = jax.lax.cond(
                step.truncated.any(),
                lambda: agent.value(learner, step.final_obs),
                lambda: final_value,
            )
        record = Record(envs.obs, envs.action_mask, decision, final_value)
        return after, (record, without_observations(step))

    act_key, env_key = jax.random.split(key)
    drawn = agent.noise(act_key, num_steps, batch.num_envs), batch.chance(env_key, num_steps)
    records: Record
    steps: Step
    envs, (records, steps) = jax.lax.scan(one_step, envs, drawn)
    return envs, assemble(records, steps, agent.value(learner, envs.obs)), steps


class ScannedTrainer(Trainer):
    def __init__(self, agent: PPO, env: JaxEnv, num_envs: int, num_steps: int) -> None:
        super().__init__(agent, num_envs, num_steps)
        self.batch = Batch(env, num_envs)
        self._start = self._compile(self.initial_state, self.agent, 0)
        self._advance = self._compile(
            self.train_once, self.agent, self._start.output_shapes, donate=1
        )

    def initial_state(self, agent: PPO, seed: jax.Array) -> TrainState:
        agent_key, env_key, key = jax.random.split(jax.random.key(seed), 3)
        return TrainState(agent.init(agent_key, self.num_envs), self.batch.reset(env_key), key)

    def train_once(self, agent: PPO, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        key, collect_key, update_key = jax.random.split(state.key, 3)
        envs, rollout, steps = collect(
            agent, state.agent, self.batch, state.env, collect_key, self.num_steps
        )
        learner, metrics = agent.update(state.agent, rollout, update_key)
        return keep_if_finite(
            state, TrainState(learner, envs, key), metrics | episode_totals(steps)
        )

    def start(self, seed: int) -> TrainState:
        return self._start(self.agent, seed)

    def advance(self, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        return self._advance(self.agent, state)
