"""Deep Q-learning (Mnih et al., 2015), optionally double, dueling, n-step and prioritised."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents import exploration
from jaxrl.agents.agent import Agent
from jaxrl.agents.optimisers import clipped_adamw, descend
from jaxrl.agents.packing import global_norm
from jaxrl.agents.replay import priorities
from jaxrl.agents.replay.ring import Records, Replay, Ring
from jaxrl.core.distributions import is_key
from jaxrl.core.environment import Observation, Step
from jaxrl.core.errors import UserError
from jaxrl.core.experience import Metrics, Rollout
from jaxrl.core.normalisers import add_observations
from jaxrl.core.platforms import repeat_if
from jaxrl.core.settings import Count, Fraction, Index, NonNegative, Positive, Range
from jaxrl.networks.policy import PolicyState

LEARNING_METRICS = ("loss", "mean_q", "max_q", "td_error", "grad_norm")
RANKS = ("priority", "block_sums")


class DQNState(NamedTuple):
    policy: PolicyState
    target: Any
    optimiser: optax.OptState
    ticks: jax.Array
    epsilon_clock: jax.Array
    """Ticks too, but a boost winds it back."""
    stall: exploration.Stall | None
    replay: Any


class DQN(Agent):
    """DQN's update. A tick is one step of all the environments."""

    experience = "steps"
    preset_section = "dqn"
    defaults: ClassVar[Mapping[str, Any]] = {"num_envs": 10, "num_steps": 100, "activation": "relu"}
    needs_discrete_actions = True
    needs_next_obs = False
    q_values = True
    per_device = True
    inherited_counters = ("epsilon_clock",)

    double: bool = True
    """Choose the next action with the online network, and value it with the target."""
    dueling: bool = True
    """Q is a state's value plus each action's advantage."""
    n_step: Annotated[int, Range(1, 100)] = 3
    """Rewards in each return."""
    td_loss: Literal["huber", "squared"] = "huber"
    """Huber's loss is half the squared error up to an error of 1, and grows evenly beyond."""
    prioritised: bool = False
    """Draw records by their last error, instead of evenly."""
    priority_alpha: Fraction = 0.6
    """The power of the error that is a priority."""
    priority_beta: Fraction = 0.4
    """The first power of the importance weights."""
    beta_fraction: Fraction = 1.0
    """The share of the budget over which that rises to 1."""
    replay_size: Count = 100_000
    """Steps kept, over all environments."""
    save_replay: Literal["auto", "always", "exit", "never"] = "auto"
    """With each checkpoint (auto, always), only when the run ends or stops, or never."""
    batch_size: Count = 64
    """Records in each gradient step."""
    learning_starts: Index = 1000
    """Steps in the replay before learning begins; at least a batch."""
    train_interval: Count = 1
    """Ticks between updates."""
    gradient_steps: Count = 1
    """Gradient steps in each update."""
    target_interval: Count = 250
    """Ticks between copies to the target network."""
    learning_rate: NonNegative = 5e-4
    """AdamW's step size."""
    anneal_lr: bool = True
    """Lower the rate in a straight line toward 0 over the budget."""
    warmup_ticks: Index = 0
    """Ticks over which the rate first rises from 0."""
    weight_decay: NonNegative = 0.0
    """AdamW's decay, of every parameter."""
    adam_eps: Positive = 1e-8
    """AdamW's ε."""
    max_grad_norm: Positive = 10.0
    """Longer gradients are scaled down to this norm."""
    gamma: Fraction = 0.99
    """The discount γ, unless the environment sets its own."""
    reward_scale: Positive = 1.0
    """Returns are divided by this."""
    value_limit: Positive | None = None
    """Returns, next values and targets are clipped to within this of 0."""
    obs_norm: bool = True
    """Standardise observations that are not images with running statistics."""
    epsilon_start: Fraction = 1.0
    """The first chance of a random action."""
    epsilon_end: Fraction = 0.05
    """The last."""
    exploration_fraction: Fraction = 0.2
    """The share of the budget over which it falls, in a straight line."""
    epsilon_ticks: Positive | None = None
    """Let it fall exponentially instead, with this time constant."""
    boost_after: Count | None = None
    """Explore more once the mean return has set no record for this many episodes an environment."""

    def init(self, key: jax.Array, num_envs: int) -> DQNState:
        policy = self.init_policy(key)
        return DQNState(
            policy=policy,
            target=policy.params,
            optimiser=clipped_adamw(self).init(policy.params),
            ticks=jnp.int32(0),
            epsilon_clock=jnp.int32(0),
            stall=exploration.Stall.start() if self.boost_after else None,
            replay=self.ring.empty(num_envs),
        )

    def noise(self, key: jax.Array, *batch: int) -> jax.Array:
        """Whether to explore, and with which action."""
        return jax.random.uniform(key, (*batch, 2))

    def act(self, state: DQNState, obs: Observation, mask: Any, key: jax.Array) -> jax.Array:
        q = self.forward(state.policy, obs, mask).policy
        whether, which = (self.noise(key, len(q.logits)) if is_key(key) else key).T
        legal = jnp.ones_like(q.logits, bool) if mask is None else mask
        nth = jnp.minimum(which * legal.sum(axis=1), legal.sum(axis=1) - 1)
        at_random = (legal.cumsum(axis=1) <= nth[:, None]).sum(axis=1)
        return jnp.where(whether < self.epsilon(state), at_random, q.mode())

    def observe(
        self, state: DQNState, obs: Observation, mask: Any, decision: Any, step: Step, key: Any
    ) -> tuple[DQNState, Metrics]:
        """Stores the step, and learns if that is due. Returns sums over its gradient steps."""
        replay = self._store(state.replay, obs, mask, decision, step)
        seen, weight = state.policy.observation_moments, jnp.ones(len(step.reward))
        moments = add_observations(obs, weight, seen, self.layout.total)
        state = state._replace(
            policy=state.policy._replace(observation_moments=moments),
            ticks=state.ticks + 1,
            epsilon_clock=state.epsilon_clock + 1,
            replay=None,
        )
        enough = math.ceil(max(self.learning_starts, self.batch_size) / self.num_envs)
        started = replay.added[0] >= enough + self.n_step - 1
        due = started & (state.ticks % self.train_interval == 0)

        def gradient_step(index: jax.Array, carry: Any) -> Any:
            state, ranks, sums = carry
            own_key = self.layout.own_key(jax.random.fold_in(key, index))
            state, after, metrics = self._learn(state, replay._replace(**ranks), own_key)
            ranks = {name: getattr(after, name) for name in ranks}
            return state, ranks, jax.tree.map(jnp.add, sums, metrics)

        # Of the replay, the loop carries only what it changes.
        ranks = {name: getattr(replay, name) for name in RANKS if self.prioritised}
        start = state, ranks, dict.fromkeys(LEARNING_METRICS, jnp.zeros(()))
        state, ranks, sums = repeat_if(
            due, self.gradient_steps, gradient_step, start, cheap_to_waste=self.train_interval == 1
        )
        copies = state.ticks % self.target_interval == 0
        target = repeat_if(copies, 1, lambda *_: state.policy.params, state.target)
        state = state._replace(target=target, replay=replay._replace(**ranks))
        return state, sums | {"gradient_steps": due * self.gradient_steps}

    def update(self, state: DQNState, rollout: Rollout, key: jax.Array) -> tuple[DQNState, Metrics]:
        """The learning is done by now. This reports on it, and explores more if it has stalled."""
        sums = {name: by_tick.sum() for name, by_tick in rollout.step_metrics.items()}
        count = sums.pop("gradient_steps")
        metrics = {name: total / jnp.maximum(count, 1) for name, total in sums.items()}
        if state.stall is not None and self.boost_after:
            patience = self.boost_after * self.num_envs
            stall, stalled = state.stall.watch(rollout.ended, rollout.episode_return, patience)
            earlier = exploration.boosted(state.epsilon_clock, self, self.total_ticks)
            clock = jnp.where(stalled, earlier, state.epsilon_clock)
            state = state._replace(stall=stall, epsilon_clock=clock)
        schedules = {"epsilon": self.epsilon(state), "learning_rate": self._rate(state)}
        return state, metrics | schedules | {"gradient_steps": count}

    def targets(self, state: DQNState, records: Records) -> jax.Array:
        following = records.next_obs, records.next_mask
        values = self.forward(state.policy._replace(params=state.target), *following).policy
        chooser = self.forward(state.policy, *following).policy if self.double else values

        def limited(x: jax.Array) -> jax.Array:
            limit = self.value_limit
            return x if limit is None else jnp.clip(x, -limit, limit)

        next_value = limited(_chosen(values.logits, chooser.mode()))
        return limited(limited(records.reward / self.reward_scale) + records.discount * next_value)

    def epsilon(self, state: DQNState) -> jax.Array:
        return exploration.epsilon(state.epsilon_clock, self, self.total_ticks)

    def _store(self, replay: Replay, obs: Any, mask: Any, action: Any, step: Step) -> Replay:
        if step.discount is None:
            step = step._replace(discount=jnp.full_like(step.reward, self.gamma))
        largest = replay.priority.max() if self.prioritised else 1.0
        action = action if step.executed_action is None else step.executed_action
        return self.ring.add(replay, obs, mask, action, step, jnp.where(largest > 0, largest, 1))

    def _learn(
        self, state: DQNState, replay: Replay, key: jax.Array
    ) -> tuple[DQNState, Replay, Metrics]:
        """One gradient step. Each device draws its share of the batch from its own rings."""
        layout, policy = self.layout, state.policy
        size = math.ceil(self.batch_size / layout.env_shards)
        shares = jax.random.uniform(key, (size,))
        indices, probability = priorities.draw(replay.priority, shares, replay.block_sums)
        weight = jnp.full(size, 1 / (size * layout.env_shards))
        if self.prioritised:
            risen = state.ticks / jnp.maximum(self.beta_fraction * self.total_ticks, 1)
            beta = jnp.minimum(1, self.priority_beta + (1 - self.priority_beta) * risen)
            weight *= priorities.importance_weights(probability, beta, layout.largest)
        records = self.ring.records(replay, indices)
        targets, dropout_key = self.targets(state, records), jax.random.fold_in(key, size)

        def batch_loss(params: Any) -> tuple[jax.Array, Any]:
            outputs = self.forward(policy._replace(params=params), records.obs, key=dropout_key)
            q = _chosen(outputs.policy.logits, records.action)
            td_loss = optax.huber_loss if self.td_loss == "huber" else optax.squared_error
            return (weight * td_loss(q, targets)).sum(), (q, outputs.collections)

        results, gradient = jax.value_and_grad(batch_loss, has_aux=True)(policy.params)
        loss, (q, collections) = results
        gradient, loss, mean_q, mean_error = layout.total(
            (gradient, loss, q.mean(), abs(q - targets).mean())
        )
        direction, optimiser = clipped_adamw(self).update(gradient, state.optimiser, policy.params)
        params = descend(policy.params, direction, self._rate(state))
        policy = policy._replace(params=params, collections=layout.mean(collections))
        if self.prioritised:
            fresh = priorities.from_errors(q - targets, self.priority_alpha)
            replay = self.ring.reprioritise(replay, indices, fresh)
        metrics = {
            "loss": loss,
            "mean_q": mean_q / layout.env_shards,
            "max_q": layout.largest(q.max()),
            "td_error": mean_error / layout.env_shards,
            "grad_norm": global_norm(gradient),
        }
        return state._replace(policy=policy, optimiser=optimiser), replay, metrics

    def _rate(self, state: DQNState) -> jax.Array:
        rate = self.learning_rate * jnp.minimum(1, state.ticks / max(self.warmup_ticks, 1))
        return rate * (1 - (state.ticks - 1) / self.total_ticks) if self.anneal_lr else rate

    @property
    def ring(self) -> Ring:
        slots = math.ceil(self.replay_size / self.num_envs)
        return Ring(self.spec, slots, self.n_step, self.setup.frame_stack)

    @property
    def total_ticks(self) -> Any:
        return self.total_updates * self.num_steps

    @property
    def value_heads(self) -> int:
        return int(self.dueling)

    @property
    def gradient_batch(self) -> int:
        return self.batch_size

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        if not self.prioritised:
            names = "priority_alpha", "priority_beta", "beta_fraction"
            unused |= dict.fromkeys(names, "prioritised is off")
        if self.epsilon_ticks is not None:
            unused["exploration_fraction"] = "epsilon_ticks takes its place"
        return unused

    def check(self) -> None:
        if self.num_steps % self.train_interval:
            raise UserError(
                f"train_interval is {self.train_interval}, which does not divide num_steps "
                f"{self.num_steps}, the ticks between looks at the run."
            )
        self.ring.require_room(self.replay_size, self.batch_size, self.num_envs)
        if self.epsilon_end > self.epsilon_start:
            raise UserError("epsilon_end is above epsilon_start, but exploration only ever falls.")


def _chosen(values: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.where(action[:, None] == jnp.arange(values.shape[1]), values, 0).sum(axis=1)
