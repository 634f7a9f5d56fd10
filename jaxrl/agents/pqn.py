"""Parallelised Q-networks (Gallici et al., 2024): Q(λ) with no replay and no target network.

It uses only public names, so a copy of this file is a start for an agent of your own.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.agent import Agent
from jaxrl.agents.estimators.base import Transitions
from jaxrl.agents.estimators.gae import gae
from jaxrl.core.distributions import Categorical
from jaxrl.core.errors import UserError
from jaxrl.core.experience import Rollout
from jaxrl.core.settings import Range
from jaxrl.networks.policy import PolicyState

Count = Annotated[int, Range(1, 2**31 - 1)]
Fraction = Annotated[float, Range(0, 1)]
Positive = Annotated[float, Range(0, open_low=True)]


class PQNState(NamedTuple):
    policy: PolicyState
    optimiser: optax.OptState
    updates: jax.Array


class Decision(NamedTuple):
    action: jax.Array
    value: jax.Array
    """The largest Q value of a legal action."""


class PQN(Agent):
    """PQN's update."""

    preset_section = "pqn"
    defaults: ClassVar[Mapping[str, Any]] = {
        "num_envs": 32,
        "num_steps": 32,
        "activation": "relu",
        "layer_norm": True,
    }
    needs_discrete_actions = True
    needs_next_obs = False
    q_values = True

    epochs: Count = 4
    """Passes over each rollout."""
    num_minibatches: Count = 8
    """Gradient steps in each pass."""
    learning_rate: Annotated[float, Range(0)] = 5e-4
    """RAdam's step size."""
    anneal_lr: bool = True
    """Lower the rate in a straight line toward 0 over the budget."""
    max_grad_norm: Positive = 10.0
    """Longer gradients are scaled down to this norm."""
    gamma: Fraction = 0.99
    """The discount γ, unless the environment sets its own."""
    q_lambda: Fraction = 0.65
    """λ of the returns: 0 is one-step Q-learning."""
    reward_scale: Positive = 1.0
    """Rewards are divided by this."""
    epsilon_start: Fraction = 1.0
    """The first chance of a random action."""
    epsilon_end: Fraction = 0.05
    """The last."""
    exploration_fraction: Fraction = 0.1
    """The share of the budget over which it falls, in a straight line."""
    obs_norm: bool = True
    """Standardise observations that are not images with running statistics."""
    bootstrap_time_limits: bool = True
    """Value what would have followed a time limit. Off, a time limit is a true end."""

    def init(self, key: jax.Array, num_envs: int) -> PQNState:
        policy = self.init_policy(key)
        return PQNState(policy, self._optimiser().init(policy.params), jnp.int32(0))

    def act(self, state: PQNState, obs: Any, mask: Any, key: jax.Array) -> Decision:
        q = self.forward(state.policy, obs, mask).policy
        coin_key, action_key = jax.random.split(key)
        greedy, at_random = q.mode(), Categorical(jnp.zeros_like(q.logits), mask).sample(action_key)
        explores = jax.random.uniform(coin_key, greedy.shape) < self._epsilon(state)
        return Decision(jnp.where(explores, at_random, greedy), _chosen(q.logits, greedy))

    def update(self, state: PQNState, rollout: Rollout, key: jax.Array) -> tuple[PQNState, Any]:
        columns = rollout.obs, rollout.action, self.targets(rollout), rollout.valid
        data = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), columns)
        rate = jnp.asarray(self.learning_rate)
        if self.anneal_lr:
            rate *= 1 - state.updates / self.total_updates

        def gradient_step(state: PQNState, drawn: Any) -> tuple[PQNState, Any]:
            indices, dropout_key = drawn
            batch, policy = jax.tree.map(lambda x: x[indices], data), state.policy
            gradient, (collections, metrics) = jax.grad(self.loss, has_aux=True)(
                policy.params, policy, batch, dropout_key
            )
            direction, optimiser = self._optimiser().update(gradient, state.optimiser)
            params = optax.tree.add_scale(policy.params, -rate, direction)
            policy = policy._replace(params=params, collections=collections)
            metrics["grad_norm"] = optax.tree.norm(gradient)
            return state._replace(policy=policy, optimiser=optimiser), metrics

        (shuffle_key, dropout_key), steps = (
            jax.random.split(key),
            self.epochs * self.num_minibatches,
        )
        rows = jnp.tile(jnp.arange(rollout.reward.size), (self.epochs, 1))
        order = jax.random.permutation(shuffle_key, rows, axis=1, independent=True)
        drawn = order.reshape(steps, -1), jax.random.split(dropout_key, steps)
        state, metrics = jax.lax.scan(gradient_step, state, drawn)

        metrics = jax.tree.map(jnp.mean, metrics)
        metrics |= {"epsilon": self._epsilon(state), "learning_rate": rate}
        policy = state.policy.with_statistics_of(rollout.obs, rollout.valid)
        return state._replace(policy=policy, updates=state.updates + 1), metrics

    def targets(self, rollout: Rollout) -> jax.Array:
        """Peng's Q(λ) returns, which are GAE's with the greedy action's value as the state's."""
        gamma = self.gamma if rollout.discount is None else rollout.discount
        value, next_value = rollout.decision.value, rollout.next_value
        reward, discount = rollout.reward / self.reward_scale, gamma * jnp.ones_like(value)
        steps = Transitions(reward, discount, rollout.ended, value, next_value, rollout.valid)
        return value + gae(steps, value, next_value, self.q_lambda)

    def loss(self, params: Any, policy: PolicyState, batch: Any, key: jax.Array) -> Any:
        obs, action, target, valid = batch
        outputs = self.forward(policy._replace(params=params), obs, key=key)
        q, weight = _chosen(outputs.policy.logits, action), valid / jnp.maximum(valid.sum(), 1)
        terms = {"loss": 0.5 * (q - target) ** 2, "mean_q": q, "td_error": abs(q - target)}
        means = {name: (term * weight).sum() for name, term in terms.items()}
        return means["loss"], (outputs.collections, means)

    def _optimiser(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optax.scale_by_radam())

    def _epsilon(self, state: PQNState) -> jax.Array:
        decay_updates = jnp.maximum(self.exploration_fraction * self.total_updates, 1)
        left = jnp.maximum(0, 1 - state.updates / decay_updates)
        return self.epsilon_end + (self.epsilon_start - self.epsilon_end) * left

    @property
    def gradient_batch(self) -> int:
        return self.num_envs * self.num_steps // self.num_minibatches

    def check(self) -> None:
        if (size := self.num_envs * self.num_steps) % self.num_minibatches:
            raise UserError(
                f"num_minibatches is {self.num_minibatches}, which does not divide a rollout of "
                f"{size:,} steps (num_envs x num_steps)."
            )


def _chosen(q_values: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.where(action[:, None] == jnp.arange(q_values.shape[1]), q_values, 0).sum(axis=1)
