"""Deep Q-learning (Mnih et al., 2015), optionally double, dueling, n-step and prioritised."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.agents import exploration
from jaxrl.agents.dqn_settings import DQNSettings
from jaxrl.agents.losses import Metrics
from jaxrl.agents.optimisers import clipped_adamw
from jaxrl.agents.policy import PolicyState, forward, init_policy
from jaxrl.devices.layout import Layout
from jaxrl.distributions import Categorical
from jaxrl.environment import Observation, Step
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.normalisers import add_observations
from jaxrl.replay import priorities
from jaxrl.replay.ring import Records, Replay, Ring

LEARNING_METRICS = ("loss", "mean_q", "max_q", "td_error", "grad_norm")


class DQNState(NamedTuple):
    policy: PolicyState
    target: Any
    optimiser: optax.OptState
    ticks: jax.Array
    epsilon_clock: jax.Array
    """Ticks too, but a boost winds it back."""
    stall: exploration.Stall | None


@struct.dataclass
class DQN:
    """A pytree of the traced settings, with pure methods. Its network's logits are Q values."""

    network: ActorCritic = struct.field(pytree_node=False)
    ring: Ring = struct.field(pytree_node=False)
    options: DQNSettings
    total_ticks: float
    layout: Layout = struct.field(pytree_node=False, default_factory=Layout)

    def init(self, key: jax.Array, num_envs: int) -> DQNState:
        policy = init_policy(self.network, key, self.options.obs_norm)
        stall = exploration.Stall.start() if self.options.boost_after else None
        optimiser, zero = clipped_adamw(self.options).init(policy.params), jnp.int32(0)
        return DQNState(policy, policy.params, optimiser, zero, zero, stall)

    def progress(self, state: DQNState) -> jax.Array:
        """The share of the budget that is used."""
        return state.ticks / self.total_ticks

    def noise(self, key: jax.Array, *batch: int) -> jax.Array:
        """What `act` takes: whether to explore, and with which action."""
        return jax.random.uniform(key, (*batch, 2))

    def act(self, state: DQNState, obs: Observation, mask: Any, noise: jax.Array) -> jax.Array:
        values = self._values(state.policy, obs, mask)
        legal = jnp.ones_like(values.logits, bool) if mask is None else mask
        nth = jnp.minimum(noise[:, 1] * legal.sum(axis=1), legal.sum(axis=1) - 1)
        at_random = (legal.cumsum(axis=1) <= nth[:, None]).sum(axis=1)
        return jnp.where(noise[:, 0] < self.epsilon(state), at_random, values.mode())

    def epsilon(self, state: DQNState) -> jax.Array:
        return exploration.epsilon(state.epsilon_clock, self.options, self.total_ticks)

    def store(self, replay: Replay, obs: Observation, mask: Any, action: Any, step: Step) -> Replay:
        if step.discount is None:
            step = step._replace(discount=jnp.full_like(step.reward, self.options.gamma))
        largest = replay.priority.max() if self.options.prioritised else 1.0
        action = action if step.executed_action is None else step.executed_action
        return self.ring.add(replay, obs, mask, action, step, jnp.where(largest > 0, largest, 1))

    def tick(
        self, state: DQNState, replay: Replay, obs: Observation, key: jax.Array
    ) -> tuple[DQNState, Replay, Metrics]:
        """Follows `store`. Returns sums over its gradient steps, and their number as `updates`."""
        options, total = self.options, self.layout.total
        moments = add_observations(
            obs, jnp.ones(len(replay.head)), state.policy.observation_moments, total
        )
        state = state._replace(
            policy=state.policy._replace(observation_moments=moments),
            ticks=state.ticks + 1,
            epsilon_clock=state.epsilon_clock + 1,
        )
        num_envs = len(replay.head) * self.layout.env_shards
        enough = math.ceil(max(options.learning_starts, options.batch_size) / num_envs)
        due = (replay.added[0] >= enough + options.n_step - 1) & (
            state.ticks % options.train_interval == 0
        )

        def gradient_step(index: jax.Array, carry: Any) -> Any:
            state, priority, sums = carry
            own_key = self.layout.own_key(jax.random.fold_in(key, index))
            state, priority, metrics = self._learn(
                state, replay._replace(priority=priority), own_key
            )
            return state, priority, jax.tree.map(jnp.add, sums, metrics)

        # A loop of no steps, not a `cond`, through which XLA would copy the weights.
        count, zeros = due * options.gradient_steps, dict.fromkeys(LEARNING_METRICS, jnp.zeros(()))
        state, priority, sums = jax.lax.fori_loop(
            0, count, gradient_step, (state, replay.priority, zeros)
        )
        copies = (state.ticks % options.target_interval == 0).astype(jnp.int32)
        target = jax.lax.fori_loop(0, copies, lambda *_: state.policy.params, state.target)
        return (
            state._replace(target=target),
            replay._replace(priority=priority),
            sums | {"updates": count},
        )

    def review(self, state: DQNState, steps: Step, sums: Metrics) -> tuple[DQNState, Metrics]:
        """Follows a rollout, given its stacked steps and the stacked results of `tick`."""
        options, updates = self.options, sums["updates"].sum()
        metrics = {name: sums[name].sum() / jnp.maximum(updates, 1) for name in LEARNING_METRICS}
        if state.stall is not None and options.boost_after:
            patience = options.boost_after * steps.reward.shape[1]
            stall, stalled = state.stall.watch(
                jnp.asarray(steps.ended), jnp.asarray(steps.episode_return), patience
            )
            earlier = exploration.boosted(state.epsilon_clock, options, self.total_ticks)
            clock = jnp.where(stalled, earlier, state.epsilon_clock)
            state = state._replace(stall=stall, epsilon_clock=clock)
        schedules = {"epsilon": self.epsilon(state), "learning_rate": self._rate(state)}
        return state, metrics | schedules | {"gradient_steps": updates}

    def targets(self, state: DQNState, records: Records) -> jax.Array:
        options, following = self.options, (records.next_obs, records.next_mask)
        values = self._values(state.policy._replace(params=state.target), *following)
        chooser = self._values(state.policy, *following) if options.double else values

        def limited(x: jax.Array) -> jax.Array:
            limit = options.value_limit
            return x if limit is None else jnp.clip(x, -limit, limit)

        next_value = limited(_chosen(values.logits, chooser.mode()))
        return limited(
            limited(records.reward / options.reward_scale) + records.discount * next_value
        )

    def _learn(
        self, state: DQNState, replay: Replay, key: jax.Array
    ) -> tuple[DQNState, jax.Array, Metrics]:
        """One gradient step. Each device draws its share of the batch from its own rings."""
        options, layout = self.options, self.layout
        size = math.ceil(options.batch_size / layout.env_shards)
        indices, probability = priorities.draw(replay.priority, jax.random.uniform(key, (size,)))
        weight = jnp.full(size, 1 / (size * layout.env_shards))
        if options.prioritised:
            risen = state.ticks / jnp.maximum(options.beta_fraction * self.total_ticks, 1)
            beta = jnp.minimum(1, options.priority_beta + (1 - options.priority_beta) * risen)
            weight *= priorities.importance_weights(probability, beta, layout.largest)
        gradient, loss, q, error = self._gradient(state, replay, indices, weight)
        gradient, loss, mean_q, mean_error = layout.total(
            (gradient, loss, q.mean(), abs(error).mean())
        )

        params, rate, priority = state.policy.params, self._rate(state), replay.priority
        direction, optimiser = clipped_adamw(self.options).update(gradient, state.optimiser, params)
        params = jax.tree.map(lambda p, d: p - rate * d, params, direction)
        if options.prioritised:
            fresh = priorities.from_errors(error, options.priority_alpha)
            priority = priority.at[jnp.divmod(indices, self.ring.slots)].set(fresh)
        metrics = {
            "loss": loss,
            "mean_q": mean_q / layout.env_shards,
            "max_q": layout.largest(q.max()),
            "td_error": mean_error / layout.env_shards,
            "grad_norm": optax.tree.norm(gradient),
        }
        policy = state.policy._replace(params=params)
        return state._replace(policy=policy, optimiser=optimiser), priority, metrics

    def _gradient(
        self, state: DQNState, replay: Replay, indices: jax.Array, weight: jax.Array
    ) -> Any:
        """Also the loss, and each record's Q value and error."""
        records = self.ring.records(replay, indices)
        targets = self.targets(state, records)

        def loss(params: Any) -> tuple[jax.Array, jax.Array]:
            values = self._values(state.policy._replace(params=params), records.obs, None)
            q = _chosen(values.logits, records.action)
            return (weight * optax.huber_loss(q, targets)).sum(), q

        (total, q), gradient = jax.value_and_grad(loss, has_aux=True)(state.policy.params)
        return gradient, total, q, q - targets

    def _values(self, policy: PolicyState, obs: Observation, mask: Any) -> Categorical:
        values = forward(self.network, policy, obs, mask)[0]
        assert isinstance(values, Categorical)
        return values

    def _rate(self, state: DQNState) -> jax.Array:
        options = self.options
        rate = options.learning_rate * jnp.minimum(1, state.ticks / max(options.warmup_ticks, 1))
        return rate * (1 - (state.ticks - 1) / self.total_ticks) if options.anneal_lr else rate


def _chosen(values: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.where(action[:, None] == jnp.arange(values.shape[1]), values, 0).sum(axis=1)
