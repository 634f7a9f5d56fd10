"""Training on a JAX environment, as two pure functions. A step is a rollout and an update."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.backend.bundles import bundled_scan
from jaxrl.backend.hoisting import hoisted
from jaxrl.backend.layout import BY_ENV, BY_STEP_AND_ENV, REPLICATED, psum
from jaxrl.backend.platforms import by_platform, exact_products
from jaxrl.core.environment import JaxEnv, Step
from jaxrl.core.experience import (
    Metrics,
    Rollout,
    action_of,
    assemble,
    episode_table,
    episode_totals,
    first_episodes,
    to_keep,
)
from jaxrl.core.spaces import allows_an_action
from jaxrl.networks.policy import reset_memory, to_environment
from jaxrl.parts.agent import Agent, chooses_tasks
from jaxrl.runners.acting import bootstrap_value, decide, draw_noise, keeps_next_obs, record
from jaxrl.runners.compiled.curriculum_reviews import (
    CurriculumProgress,
    follow_training,
    review_if_due,
)
from jaxrl.runners.compiled.mixed_envs import batch_of
from jaxrl.runners.compiled.time_limits import Windows, breaks_promise
from jaxrl.runners.play.playing import PlayingAgent, has_own_play, played_state
from jaxrl.runners.state import TrainState, choose_state, join_replay, keep_if_finite, split_replay
from jaxrl.support.errors import UserError


@dataclasses.dataclass(frozen=True)
class ScannedRunner:
    """For one seed. The commands compile these functions, and `make_train` hands them out."""

    env: JaxEnv
    whole_episodes: bool = False
    logs_episodes: bool = False

    def init(self, agent: Agent, key: jax.Array) -> TrainState:
        agent_key, env_key, key = jax.random.split(key, 3)
        curriculum, num_envs = self.env.curriculum, agent.num_envs
        shared, one_env = curriculum.init() if curriculum else (None, None)
        per_env = jax.tree.map(lambda x: jnp.stack([x]).repeat(num_envs, axis=0), one_env)
        with exact_products():
            first = agent.init(agent_key, num_envs)
            envs = self._new_episodes(agent, split_replay(first)[0], env_key, shared, per_env)
        progress = CurriculumProgress.start(shared) if curriculum else None
        return TrainState.start(first, key, envs, curriculum=progress)

    def step(self, agent: Agent, state: TrainState) -> tuple[TrainState, Metrics]:
        """If the metric `finite` is false, the state is the old one, apart from its replay."""
        with exact_products():
            return self._step(agent, state)

    def _step(self, agent: Agent, state: TrainState) -> tuple[TrainState, Metrics]:
        key, play_key, learn_key, trial_key = jax.random.split(state.key, 4)
        with jax.named_scope("rollout"):
            tasks = _chosen_tasks(agent, state.agent, play_key, agent.num_steps)
            after, rollout, steps = self.collect(agent, state, play_key, learn_key, tasks)
        if agent.experience == "steps":  # `observe` has used the key.
            learn_key = jax.random.fold_in(learn_key, agent.num_steps)
        with jax.named_scope("update"):
            agent_state, metrics = agent.update(after.whole_agent, rollout, learn_key)
        after = after.with_agent(agent_state)._replace(key=key, updates=state.updates + 1)

        metrics = {**metrics, **episode_totals(steps)}
        if steps.action_mask is not None:
            metrics["empty_mask"] = ~steps.action_mask.all()
        if self.env.steps_between_time_limits > 1 and _keeps_finals(agent):
            metrics["early_time_limit"] = breaks_promise(self.env, steps)
        if tasks is not None:
            known = self.env.task_range or range(0)
            metrics["foreign_task"] = (tasks.min() < known.start) | (tasks.max() > known.stop - 1)
        if self.whole_episodes:
            metrics["padding"] = (rollout.valid == 0).sum()
        if self.logs_episodes and self.env.episode_log:
            metrics["episode_table"] = episode_table(steps)
        if self.env.curriculum:
            progress, review = self._review(agent, after, steps, trial_key)
            after = after._replace(curriculum=progress)
            after, metrics = choose_state(state.curriculum.finished, state, after), metrics | review
        return keep_if_finite(state, after, metrics)

    def collect(
        self,
        agent: Agent,
        state: TrainState,
        play_key: jax.Array,
        observe_key: jax.Array,
        tasks: jax.Array | None = None,
    ) -> tuple[TrainState, Rollout, Step]:
        """The state after a rollout, the rollout, and its stacked steps. Resets take `tasks`."""
        envs, curriculum_state = state.env, state.curriculum and state.curriculum.state
        if self.whole_episodes:
            reset_key = jax.random.fold_in(play_key, 2)
            envs = self._new_episodes(
                agent, state.agent, reset_key, curriculum_state, envs.curriculum
            )

        # Drawn for the whole batch, so that the episodes are the same on any number of devices.
        act_key, env_key = jax.random.split(play_key)
        noise = draw_noise(agent, act_key, agent.num_steps, agent.num_envs)
        batch = batch_of(self.env, agent.num_envs)
        randomness = batch.randomness(env_key, agent.num_steps, chosen=tasks is not None)
        upcoming = batch.upcoming(jax.random.fold_in(play_key, 3), agent.num_steps, tasks)
        drawn = noise, randomness, jax.random.split(observe_key, agent.num_steps)

        play: Any = self._play
        # XLA partitions any other agent's `observe` by itself.
        if agent.experience == "rollouts" or agent.per_device:
            carried = REPLICATED, BY_ENV if agent.per_device else REPLICATED, BY_ENV
            inputs = (
                REPLICATED,
                REPLICATED,
                carried,
                (BY_STEP_AND_ENV, BY_STEP_AND_ENV, REPLICATED),
                BY_ENV,
            )
            outputs = carried, BY_STEP_AND_ENV, BY_STEP_AND_ENV, REPLICATED
            play = agent.layout.shard_map(play, inputs, outputs)
        start = state.agent, state.replay, envs
        end, rollout, steps, step_metrics = play(agent, curriculum_state, start, drawn, upcoming)

        rollout = rollout._replace(step_metrics=step_metrics)
        if self.whole_episodes:
            rollout, steps = first_episodes(rollout, steps)
        return state._replace(agent=end[0], replay=end[1], env=end[2]), rollout, steps

    def _play(
        self, agent: Agent, curriculum_state: Any, start: Any, drawn: Any, upcoming: Any
    ) -> Any:
        """The scan over time, on one device's environments."""
        batch, envs = batch_of(self.env, agent.num_envs), start[-1]
        windows = Windows(agent.num_steps, min(agent.num_steps, self.env.steps_between_time_limits))
        finals = None
        if _keeps_finals(agent):
            finals = windows.empty((envs.obs, envs.action_mask, envs.memory))

        decide_as_at_first = None
        if agent.experience == "rollouts":  # Its state stays as it is.
            example = envs.obs, envs.action_mask, drawn[0][0], envs.memory
            with jax.named_scope("act"):
                decide_as_at_first = hoisted(
                    functools.partial(self._decide, agent, start[0]),
                    example,
                    envs.episode_length == 0,
                )

        def one_step(carry: Any, drawn: Any) -> tuple[Any, Any]:
            (agent_state, replay, finals), (envs, ended) = carry
            t, (noise, randomness, observe_key) = drawn
            obs, mask = envs.obs, envs.action_mask
            with jax.named_scope("act"):
                act = decide_as_at_first or functools.partial(self._decide, agent, agent_state)
                decision, memory = act((obs, mask, noise, envs.memory), ended == 0)
            action = to_environment(action_of(decision), agent.spec.action)
            with jax.named_scope("environment"):
                after, step = batch.step(
                    randomness, envs, action, curriculum_state, upcoming, ended
                )
            after = after._replace(memory=reset_memory(memory, step.ended))

            row, step_metrics = record(agent, obs, mask, decision, envs.memory), None
            if finals:
                final = step.final_obs, step.final_mask, memory
                finals = windows.keep(finals, t, step.truncated, final)
            if agent.experience == "steps":
                whole = join_replay(agent_state, replay)
                seen = obs, mask, decision, step
                with jax.named_scope("observe"):
                    whole, step_metrics = agent.observe(whole, *seen, observe_key)
                agent_state, replay = split_replay(whole)
            carry = (agent_state, replay, finals), (after, ended + step.ended)
            legal = None if mask is None else allows_an_action(mask, agent.spec.action)
            return carry, (row, to_keep(step, keeps_next_obs(agent)), step_metrics, legal)

        first = (*start[:2], finals), (envs, jnp.zeros_like(envs.episode_length))
        rows = jnp.arange(agent.num_steps), drawn
        end, (records, steps, step_metrics, legal) = bundled_scan(one_step, first, rows)
        (agent_state, replay, finals), (envs, _) = end
        last_value = None
        if records.final_value is not None:
            value = jax.jit(lambda seen: bootstrap_value(agent, agent_state, *seen))
            last_value = value((envs.obs, envs.action_mask, envs.memory))
            if finals:
                final_value = windows.values(finals, steps.truncated, value)
                records = records._replace(final_value=final_value)
        rollout = assemble(records, steps, last_value)
        # Of each mask, the log needs only whether it allowed anything.
        steps = to_keep(steps, False)._replace(action_mask=legal)
        return (agent_state, replay, envs), rollout, steps, step_metrics

    def _decide(self, agent: Agent, state: Any, seen: Any, playing: jax.Array) -> Any:
        """With whole episodes, a CPU's network rests once every environment has ended its own."""

        def act() -> Any:
            return decide(agent, state, *seen)

        if not self.whole_episodes:
            return act()
        idle = jax.tree.map(jnp.zeros_like, jax.eval_shape(act))
        act, needed = jax.jit(act), psum(playing.sum()) > 0
        return by_platform(cpu=lambda: jax.lax.cond(needed, act, lambda: idle), accelerator=act)

    def _new_episodes(
        self, agent: Agent, agent_state: Any, key: jax.Array, shared: Any, per_env: Any
    ) -> Any:
        keys = jax.random.split(key, agent.num_envs)
        tasks = jax.tree.map(jnp.ravel, _chosen_tasks(agent, agent_state, keys[0], 1))
        envs = batch_of(self.env, agent.num_envs).restart(keys, shared, per_env, tasks)
        return envs._replace(memory=agent.network.initial_memory(agent.num_envs))

    def _review(
        self, agent: Agent, state: TrainState, steps: Step, key: jax.Array
    ) -> tuple[CurriculumProgress, Metrics]:
        curriculum, before = self.env.curriculum, state.curriculum
        assert curriculum
        if curriculum.interval is None:
            budget_used = state.updates / agent.total_updates
            return follow_training(curriculum, before, episode_table(steps), budget_used)
        policy, size = played_state(agent, state.agent), steps.reward.size
        player: Any = PlayingAgent(agent) if has_own_play(agent) else agent.network
        return review_if_due(player, agent.layout, policy, self.env, before, size, key)


def _chosen_tasks(agent: Agent, state: Any, key: jax.Array, episodes: int) -> jax.Array | None:
    """[environment, episode], if the agent chooses them."""
    if not chooses_tasks(type(agent)):
        return None
    count = episodes * agent.num_envs
    tasks = jnp.asarray(agent.choose_tasks(state, jax.random.fold_in(key, 4), count))
    if tasks.shape != (count,) or not jnp.issubdtype(tasks.dtype, jnp.integer):
        raise UserError(
            f"{type(agent).__name__}.choose_tasks must return `count` whole numbers, and for "
            f"{count} it gave {tasks.dtype}{list(tasks.shape)}."
        )
    return tasks.astype(jnp.int32).reshape(episodes, agent.num_envs).T


def _keeps_finals(agent: Agent) -> bool:
    return agent.experience == "rollouts" and agent.bootstrap_time_limits
