"""Parallelised Q-networks (Gallici et al., 2024): Q(λ) with no replay and no target network."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

import jaxrl as rl


class PQNState(NamedTuple):
    policy: rl.PolicyState
    optimiser: optax.OptState
    updates: jax.Array
    extra: Any = None


class Decision(NamedTuple):
    action: jax.Array
    value: jax.Array
    """The largest Q value of a legal action."""


class PQN(rl.Agent):
    """PQN's update."""

    preset_section = "pqn"
    defaults: ClassVar[Mapping[str, Any]] = {
        "num_envs": 32,
        "num_steps": 32,
        "activation": "relu",
        "layer_norm": True,
    }
    needs_discrete_actions = True
    needs_next_obs = needs_unread_parts = False
    q_values = True

    epochs: rl.Count = 4
    """Passes over each rollout."""
    num_minibatches: rl.Count = 8
    """Gradient steps in each pass."""
    learning_rate: rl.NonNegative = 5e-4
    """RAdam's step size."""
    anneal_lr: bool = True
    """Lower the rate in a straight line toward 0 over the budget."""
    max_grad_norm: rl.Positive = 10.0
    """Longer gradients are scaled down to this norm."""
    gamma: rl.Fraction = 0.99
    """The discount γ, unless the environment sets its own."""
    q_lambda: rl.Fraction = 0.65
    """λ of the returns: 0 is one-step Q-learning."""
    reward_scale: rl.Positive = 1.0
    """Rewards are divided by this."""
    epsilon_start: rl.Fraction = 1.0
    """The first chance of a random action."""
    epsilon_end: rl.Fraction = 0.05
    """The last."""
    exploration_fraction: rl.Fraction = 0.1
    """The share of the budget over which it falls, in a straight line."""
    obs_norm: bool = True
    """Standardise observations that are not images with running statistics."""
    bootstrap_time_limits: bool = True
    """Value what would have followed a time limit. Off, a time limit is a true end."""

    def init(self, key: jax.Array, num_envs: int) -> PQNState:
        policy = self.init_policy(key)
        return PQNState(policy, self.make_optimiser().init(policy.params), jnp.int32(0))

    def make_optimiser(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optax.scale_by_radam())

    def act(self, state: PQNState, obs: Any, mask: Any, key: jax.Array) -> Decision:
        return self.act_with_memory(state, obs, mask, key, None)[0]

    def act_with_memory(
        self, state: PQNState, obs: Any, mask: Any, key: jax.Array, memory: Any
    ) -> tuple[Decision, Any]:
        outputs = self.forward(state.policy, obs, mask, memory=memory)
        q = outputs.policy
        action = rl.epsilon_greedy(q, self._epsilon(state), key)
        return Decision(action, q.logit_of(q.mode())), outputs.memory

    def targets(self, rollout: rl.Rollout) -> jax.Array:
        """Peng's Q(λ) returns, which are GAE's with the greedy action's value as the state's."""
        gamma = self.gamma if rollout.discount is None else rollout.discount
        value, next_value = rollout.decision.value, rollout.next_value
        reward, discount = rollout.reward / self.reward_scale, gamma * jnp.ones_like(value)
        steps = rl.Transitions(reward, discount, rollout.ended, value, next_value, rollout.valid)
        return value + rl.gae(steps, value, next_value, self.q_lambda)

    def loss(self, policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: jax.Array) -> Any:
        q = outputs.policy.logit_of(batch.action)
        return 0.5 * (q - batch.target) ** 2, {"mean_q": q, "td_error": abs(q - batch.target)}

    def update(self, state: PQNState, rollout: rl.Rollout, key: jax.Array) -> tuple[PQNState, Any]:
        data = rl.Batch.of(rollout, target=self.targets(rollout))
        left = 1 - state.updates / self.total_updates if self.anneal_lr else jnp.ones(())
        state, metrics = rl.fit(
            self, self.loss, state, data, key, rate=self.learning_rate * left, epochs=self.epochs,
            minibatches=self.num_minibatches,
        )  # fmt: skip
        del metrics["epochs_run"]
        metrics |= {"epsilon": self._epsilon(state), "learning_rate": self.learning_rate * left}
        policy = state.policy.with_statistics_of(rollout.obs, rollout.valid)
        return state._replace(policy=policy, updates=state.updates + 1), metrics

    def _epsilon(self, state: PQNState) -> jax.Array:
        length = self.exploration_fraction * self.total_updates
        return rl.EpsilonSchedule(self.epsilon_start, self.epsilon_end, length)(state.updates)

    @property
    def gradient_batch(self) -> int:
        return self.num_envs * self.num_steps // self.num_minibatches

    def check(self) -> None:
        rl.check_minibatches(self, self.num_minibatches)
