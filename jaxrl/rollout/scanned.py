"""Training on a JAX environment: rollout and update are one compiled program."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxrl.agents.on_policy import OnPolicy
from jaxrl.agents.policy import PolicyState, forget, to_environment
from jaxrl.config import RunSettings
from jaxrl.devices.layout import BY_ENV, BY_STEP_AND_ENV, ENVS, SEEDS, WHOLE
from jaxrl.environment import JaxEnv, Step
from jaxrl.rollout.batch import Batch, BatchState
from jaxrl.rollout.experience import (
    Record,
    Rollout,
    assemble,
    episode_table,
    episode_totals,
    first_episodes,
    without_observations,
)
from jaxrl.rollout.trainer import Trainer, TrainState, choose_state, keep_if_finite
from jaxrl.rollout.trials import Schooling, follow_training, review_if_due


def collect(
    agent: OnPolicy,
    policy: PolicyState,
    batch: Batch,
    envs: BatchState,
    key: jax.Array,
    num_steps: int,
    lesson: Any = None,
    until_all_end: bool = False,
) -> tuple[BatchState, Rollout, Step]:
    """A rollout, and its stacked steps without their observations.

    With `until_all_end`, the network rests once every environment has ended an episode.
    """

    def play(
        agent: OnPolicy, policy: PolicyState, lesson: Any, envs: BatchState, drawn: Any
    ) -> tuple[BatchState, Rollout, Step]:
        def one_step(carry: tuple[BatchState, jax.Array], drawn: Any) -> tuple[Any, Any]:
            (envs, playing), (noise, chance) = carry, drawn
            seen = envs.obs, envs.action_mask
            act = functools.partial(agent.act_from_memory, policy, *seen, noise, envs.memory)
            if until_all_end:
                idle = jax.tree.map(jnp.zeros_like, jax.eval_shape(act))
                any_playing = agent.layout.total(playing.sum()) > 0
                decision, memory = jax.lax.cond(any_playing, act, lambda: idle)
            else:
                decision, memory = act()
            action = to_environment(decision.action, batch.env.spec.action)
            after, step = batch.step(chance, envs, action, lesson)
            after = after._replace(memory=forget(memory, step.ended))
            final_value = jnp.zeros_like(decision.value)
            if agent.options.bootstrap_time_limits:
                final_value = jax.lax.cond(
                    step.truncated.any(),
                    lambda: agent.value(policy, step.final_obs, memory),
                    lambda: final_value,
                )
            record = Record(*seen, decision, final_value, envs.memory)
            return (after, playing & ~step.ended), (record, without_observations(step))

        records: Record
        steps: Step
        start = envs, jnp.ones_like(envs.episode_length, bool)
        (envs, _), (records, steps) = jax.lax.scan(one_step, start, drawn)
        return envs, assemble(records, steps, agent.value(policy, envs.obs, envs.memory)), steps

    # Drawn for the whole batch, so that a rollout is the same on any number of devices.
    act_key, env_key = jax.random.split(key)
    drawn = agent.noise(act_key, num_steps, batch.num_envs), batch.chance(env_key, num_steps)
    inputs, outputs = (
        (WHOLE, WHOLE, WHOLE, BY_ENV, BY_STEP_AND_ENV),
        (BY_ENV, *[BY_STEP_AND_ENV] * 2),
    )
    return agent.layout.on_each(play, inputs, outputs)(agent, policy, lesson, envs, drawn)


class ScannedTrainer(Trainer):
    """Trains an on-policy agent. Another kind replaces `_play_and_learn`.

    With several seeds, every array of the state and every metric has a first axis of seeds.
    """

    def __init__(self, agent: Any, env: JaxEnv, run: RunSettings) -> None:
        super().__init__(agent, run.num_envs, run.num_steps)
        self.batch, self.num_seeds, self._run = Batch(env, run.num_envs), run.num_seeds, run
        seeds, agent_input = [SEEDS] * (run.num_seeds > 1), (self.agent, WHOLE)
        specs: Any = [PartitionSpec(*seeds, *axes) for axes in ((), (ENVS,), (), (), (ENVS,))]
        specs = TrainState(*specs)
        self._start = self._compile(
            self._start_all, agent_input, (0, WHOLE), outputs=specs, runs_once=True
        )
        self.state_shapes = self._start.output_shapes
        inputs = agent_input, (self.state_shapes, specs)
        self._advance = self._compile(self._train_all, *inputs, outputs=(specs, WHOLE), donate=1)

    def start(self, seed: int) -> TrainState:
        return self._start(self.placed_agent, seed)

    def advance(self, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        return self._advance(self.placed_agent, state)

    def policies(self, state: TrainState) -> list[PolicyState]:
        (stacked,) = policies = super().policies(state)
        if self.num_seeds == 1:
            return policies
        return [jax.tree.map(operator.itemgetter(i), stacked) for i in range(self.num_seeds)]

    @property
    def policy_shapes(self) -> PolicyState:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape[self.num_seeds > 1 :], x.dtype),
            super().policy_shapes,
        )

    def _empty_replay(self, agent: Any) -> Any:
        return None

    def _play_and_learn(
        self, agent: Any, state: TrainState, lesson: Any, play_key: jax.Array, learn_key: jax.Array
    ) -> tuple[TrainState, Step, dict[str, Any]]:
        """Also returns the stacked steps, without their observations."""
        envs, notes = state.env, {}
        if self._run.whole_episodes:
            reset_keys = jax.random.split(jax.random.fold_in(play_key, 2), self.num_envs)
            envs = self.batch.restart(reset_keys, lesson, envs.seat)
            envs = envs._replace(memory=agent.network.empty_memory(self.num_envs))
        envs, rollout, steps = collect(
            agent,
            state.agent.policy,
            self.batch,
            envs,
            play_key,
            self.num_steps,
            lesson,
            self._run.whole_episodes,
        )
        if self._run.whole_episodes:
            rollout, steps = first_episodes(rollout, steps)
            notes["padding"] = (rollout.valid == 0).sum()
        learner, metrics = agent.update(state.agent, rollout, learn_key)
        return state._replace(agent=learner, env=envs), steps, metrics | notes

    def _start_one(self, agent: Any, seed: jax.Array) -> TrainState:
        agent_key, env_key, key = jax.random.split(jax.random.key(seed), 3)
        curriculum = self.batch.env.curriculum
        lesson, seat = curriculum.init() if curriculum else (None, None)
        seats = jax.tree.map(lambda x: jnp.stack([x]).repeat(self.num_envs, axis=0), seat)
        envs = self.batch.restart(jax.random.split(env_key, self.num_envs), lesson, seats)
        envs = envs._replace(memory=agent.network.empty_memory(self.num_envs))
        schooling = Schooling.start(lesson) if curriculum else None
        learner = agent.init(agent_key, self.num_envs)
        return TrainState(learner, envs, key, schooling, self._empty_replay(agent))

    def _train_one(self, agent: Any, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        key, play_key, learn_key, trial_key = jax.random.split(state.key, 4)
        env, before = self.batch.env, state.curriculum
        advanced, steps, metrics = self._play_and_learn(
            agent, state._replace(key=key), before and before.lesson, play_key, learn_key
        )
        metrics |= episode_totals(steps)
        if env.episode_log and self._run.log_episodes:
            metrics["episode_table"] = episode_table(steps)
        if env.curriculum is None:
            return advanced, metrics
        if env.curriculum.interval is None:
            progress = agent.progress(advanced.agent)
            after, review = follow_training(env.curriculum, before, episode_table(steps), progress)
        else:
            policy, size = advanced.agent.policy, steps.reward.size
            after, review = review_if_due(
                agent.network, agent.layout, policy, env, before, size, trial_key
            )
        advanced = advanced._replace(curriculum=after)
        return choose_state(before.finished, state, advanced), metrics | review

    def _start_all(self, agent: Any, first_seed: jax.Array) -> TrainState:
        seeds = first_seed + jnp.arange(self.num_seeds) if self.num_seeds > 1 else first_seed
        return self._over_seeds(self._start_one)(agent, seeds)

    def _train_all(self, agent: Any, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        return keep_if_finite(state, *self._over_seeds(self._train_one)(agent, state))

    def _over_seeds(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # One seed skips vmap, under which every `cond` would compute both its branches.
        return self.layout.over_seeds(function, (None, 0)) if self.num_seeds > 1 else function
