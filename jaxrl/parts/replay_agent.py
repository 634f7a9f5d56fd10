"""The base of the agents that store every step, and learn from a replay while they play."""

import math
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp

from jaxrl.backend.layout import device_key
from jaxrl.backend.platforms import repeat_if
from jaxrl.core.environment import Step
from jaxrl.core.experience import Metrics, Rollout, action_of
from jaxrl.parts.agent import Agent
from jaxrl.parts.replay import Replay
from jaxrl.support.errors import UserError
from jaxrl.support.settings import Count, Fraction, Index, Range

PRIORITIES = ("priority", "block_sums")


class ReplayAgent(Agent):
    """A subclass writes `init`, `act` and `replay_step`. Its state has `ticks` and `replay`.

    A tick is one step of all the environments.
    """

    experience = "steps"
    prioritised = False

    replay_size: Count = 100_000
    """Steps kept, over all environments."""
    save_replay: Literal["auto", "always", "exit", "never"] = "auto"
    """With each checkpoint (auto, always), only when the run ends or stops, or never."""
    batch_size: Count = 64
    """Transitions in each gradient step."""
    learning_starts: Index = 1000
    """Steps in the replay before learning begins."""
    train_interval: Count = 1
    """Ticks between updates."""
    gradient_steps: Count = 1
    """Gradient steps in each update."""
    n_step: Annotated[int, Range(1, 100)] = 1
    """Rewards in each return."""
    gamma: Fraction = 0.99
    """The discount γ, unless the environment sets its own."""
    obs_norm: bool = True
    """Standardise observations that are not images with running statistics."""

    @property
    def replay(self) -> Replay:
        """The `Replay` of its settings. For extra columns, override this and `store`."""
        frames = self.setup.frame_stack
        return Replay(self.spec, self.replay_size, self.n_step, self.prioritised, None, frames)

    @property
    def warmup_length(self) -> int:
        """The ticks that the replay must hold before learning begins."""
        return max(math.ceil(self.learning_starts / self.num_envs), self.n_step)

    def store(self, state: Any, obs: Any, mask: Any, decision: Any, step: Step) -> Any:
        """The replay with one more step."""
        return self.replay.add(state.replay, obs, mask, action_of(decision), step, self.gamma)

    def replay_step(self, state: Any, key: jax.Array) -> tuple[Any, Metrics]:
        """Draws a batch from `state.replay`, and learns from it. It may change the priorities."""
        raise UserError(f"{type(self).__name__} lacks replay_step.")

    def observe(
        self, state: Any, obs: Any, mask: Any, decision: Any, step: Step, key: jax.Array
    ) -> tuple[Any, Metrics]:
        """Stores the step, and learns if that is due. Returns sums over its gradient steps."""
        replay = self.store(state, obs, mask, decision, step)
        policy = state.policy.with_statistics_of(obs, jnp.ones(len(step.reward)))
        due = (replay.added[0] >= self.warmup_length) & (
            (state.ticks + 1) % self.train_interval == 0
        )

        def priorities_of(replay: Any) -> dict[str, jax.Array]:
            return {name: getattr(replay, name) for name in PRIORITIES if self.prioritised}

        @jax.jit  # So that it is traced once. Of the replay, it carries only what it changes.
        def learn(index: jax.Array, state: Any) -> tuple[Any, Metrics]:
            whole = state._replace(replay=replay._replace(**state.replay))
            state, metrics = self.replay_step(whole, device_key(jax.random.fold_in(key, index)))
            return state._replace(replay=priorities_of(state.replay)), metrics

        def learn_and_add(index: jax.Array, carry: Any) -> Any:
            state, metrics = learn(index, carry[0])
            return state, jax.tree.map(jnp.add, carry[1], metrics)

        state = state._replace(policy=policy, ticks=state.ticks + 1, replay=priorities_of(replay))
        zeros = jax.tree.map(jnp.zeros_like, learn.eval_shape(jnp.int32(0), state)[1])
        state, sums = repeat_if(
            due, self.gradient_steps, learn_and_add, (state, zeros), self.train_interval == 1
        )
        state = state._replace(replay=replay._replace(**state.replay))
        return state, sums | {"gradient_steps": due * self.gradient_steps}

    def update(self, state: Any, rollout: Rollout, key: jax.Array) -> tuple[Any, Metrics]:
        """The learning is done by now, so this gives its metrics' means."""
        sums = {name: by_tick.sum() for name, by_tick in rollout.step_metrics.items()}
        count = sums.pop("gradient_steps")
        means = {name: total / jnp.maximum(count, 1) for name, total in sums.items()}
        return state, means | {"gradient_steps": count}

    @property
    def gradient_batch(self) -> int:
        return self.batch_size

    def check(self) -> None:
        self.replay.check(self.num_envs, self.batch_size)
