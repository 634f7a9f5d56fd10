"""Deep Q-learning (Mnih et al., 2015), optionally double, dueling, n-step and prioritised."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax

import jaxrl as rl


class DQNState(NamedTuple):
    policy: rl.PolicyState
    target: Any
    optimiser: optax.OptState
    ticks: jax.Array
    epsilon_clock: jax.Array
    """Ticks too, but a boost winds it back."""
    stall: rl.Stall | None
    replay: Any
    extra: Any = None


class DQN(rl.ReplayAgent):
    """DQN's update. A tick is one step of all the environments."""

    preset_section = "dqn"
    defaults: ClassVar[Mapping[str, Any]] = {"num_envs": 10, "num_steps": 100, "activation": "relu"}
    needs_discrete_actions = q_values = per_device = True
    needs_next_obs = needs_unread_parts = False
    inherited_counters = ("epsilon_clock",)

    n_step = 3
    double: bool = True
    """Choose the next action with the online network, and value it with the target."""
    dueling: bool = True
    """Q is a state's value plus each action's advantage."""
    td_loss: Literal["huber", "squared"] = "huber"
    """Huber's loss is half the squared error up to an error of 1, and grows evenly beyond."""
    prioritised: bool = False
    """Draw records by their last error, instead of evenly."""
    priority_alpha: rl.Fraction = 0.6
    """The power of the error that is a priority."""
    priority_beta: rl.Fraction = 0.4
    """The first power of the importance weights."""
    beta_fraction: rl.Fraction = 1.0
    """The share of the budget over which that rises to 1."""
    target_interval: rl.Count = 250
    """Ticks between copies to the target network."""
    learning_rate: rl.NonNegative = 5e-4
    """AdamW's step size."""
    anneal_lr: bool = True
    """Lower the rate in a straight line toward 0 over the budget."""
    warmup_ticks: rl.Index = 0
    """Ticks over which the rate first rises from 0."""
    weight_decay: rl.NonNegative = 0.0
    """AdamW's decay, of every parameter."""
    adam_eps: rl.Positive = 1e-8
    """AdamW's ε."""
    max_grad_norm: rl.Positive = 10.0
    """Longer gradients are scaled down to this norm."""
    reward_scale: rl.Positive = 1.0
    """Returns are divided by this."""
    value_limit: rl.Positive | None = None
    """Returns, next values and targets are clipped to within this of 0."""
    epsilon_start: rl.Fraction = 1.0
    """The first chance of a random action."""
    epsilon_end: rl.Fraction = 0.05
    """The last."""
    exploration_fraction: rl.Fraction = 0.2
    """The share of the budget over which it falls, in a straight line."""
    epsilon_ticks: rl.Positive | None = None
    """Let it fall exponentially instead, with this time constant."""
    boost_after: rl.Count | None = None
    """Explore more once the mean return has set no record for this many episodes an environment."""

    def init(self, key: jax.Array, num_envs: int) -> DQNState:
        policy, zero = self.init_policy(key), jnp.int32(0)
        opt_state = self.make_optimiser().init(policy.params)
        stall = rl.Stall.start() if self.boost_after else None
        return DQNState(
            policy, policy.params, opt_state, zero, zero, stall, self.replay.init(num_envs)
        )

    def make_optimiser(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.max_grad_norm),
            optax.scale_by_adam(eps=self.adam_eps),
            optax.add_decayed_weights(self.weight_decay),
        )

    def noise(self, key: jax.Array, *batch: int) -> jax.Array:
        """Whether to explore, and with which action."""
        return jax.random.uniform(key, (*batch, 2))

    def act(self, state: DQNState, obs: Any, mask: Any, key: jax.Array) -> jax.Array:
        q = rl.Categorical(self.forward(state.policy, obs, mask).policy.logits, mask)
        return rl.epsilon_greedy(q, self.epsilon(state), key)

    def epsilon(self, state: DQNState) -> jax.Array:
        return self._schedule(state.epsilon_clock)

    def targets(self, state: DQNState, batch: rl.Batch) -> jax.Array:
        """What each row's Q value learns: its reward plus the discounted value of `next_obs`."""
        following = batch.next_obs, batch.next_mask
        values = self.forward(state.policy._replace(params=state.target), *following).policy
        chooser = self.forward(state.policy, *following).policy if self.double else values

        def limited(x: jax.Array) -> jax.Array:
            limit = self.value_limit
            return x if limit is None else jnp.clip(x, -limit, limit)

        next_value = limited(values.logit_of(chooser.mode()))
        return limited(limited(batch.reward / self.reward_scale) + batch.discount * next_value)

    def loss(self, policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: jax.Array) -> Any:
        """Each row's loss, and metrics. With priorities, a row's follows from its `td_error`."""
        q = outputs.policy.logit_of(batch.action)
        td_loss = optax.huber_loss if self.td_loss == "huber" else optax.squared_error
        return td_loss(q, batch.target), {
            "mean_q": q,
            "max_q": q,
            "td_error": abs(q - batch.target),
        }

    def replay_step(self, state: DQNState, key: jax.Array) -> tuple[DQNState, Any]:
        beta: Any = 1.0
        if self.prioritised:
            risen = state.ticks / jnp.maximum(self.beta_fraction * self._total_ticks, 1)
            beta = jnp.minimum(1, self.priority_beta + (1 - self.priority_beta) * risen)
        batch = self.replay.sample(state.replay, key, self.batch_size, beta=beta)

        def weighted(policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: jax.Array) -> Any:
            loss, metrics = self.loss(policy, outputs, batch, key)
            return batch.importance * loss, metrics | {"per_row": metrics.get("td_error", loss)}

        policy, opt_state, metrics = rl.gradient_step(
            self, weighted, state.policy, state.optimiser,
            batch._replace(target=self.targets(state, batch)), jax.random.fold_in(key, 1),
            optimiser=self.make_optimiser(), rate=self._rate(state), largest=["max_q"],
        )  # fmt: skip
        replay, error = state.replay, metrics.pop("per_row")
        if self.prioritised:
            replay = self.replay.reprioritise(replay, batch.index, error, self.priority_alpha)
        return state._replace(policy=policy, optimiser=opt_state, replay=replay), metrics

    def observe(
        self, state: DQNState, obs: Any, mask: Any, decision: Any, step: rl.Step, key: jax.Array
    ) -> tuple[DQNState, Any]:
        state, sums = super().observe(state, obs, mask, decision, step, key)
        due = state.ticks % self.target_interval == 0
        target = rl.update_target(state.target, state.policy.params, due=due)
        return state._replace(target=target, epsilon_clock=state.epsilon_clock + 1), sums

    def update(self, state: DQNState, rollout: rl.Rollout, key: jax.Array) -> tuple[DQNState, Any]:
        """Explores more if the learning has stalled."""
        (state, metrics), clock = super().update(state, rollout, key), state.epsilon_clock
        if state.stall is not None and self.boost_after:
            patience = self.boost_after * self.num_envs
            stall, stalled = state.stall.watch(rollout.ended, rollout.episode_return, patience)
            clock = jnp.where(stalled, self._schedule.boosted(clock), clock)
            state = state._replace(stall=stall, epsilon_clock=clock)
        return state, metrics | {
            "epsilon": self.epsilon(state),
            "learning_rate": self._rate(state),
        }

    def _rate(self, state: DQNState) -> jax.Array:
        rate = self.learning_rate * jnp.minimum(1, state.ticks / max(self.warmup_ticks, 1))
        return rate * (1 - (state.ticks - 1) / self._total_ticks) if self.anneal_lr else rate

    @property
    def _schedule(self) -> rl.EpsilonSchedule:
        length = self.exploration_fraction * self._total_ticks
        return rl.EpsilonSchedule(self.epsilon_start, self.epsilon_end, length, self.epsilon_ticks)

    @property
    def _total_ticks(self) -> Any:
        return self.total_updates * self.num_steps

    @property
    def warmup_length(self) -> int:
        """Enough for a whole batch of finished returns."""
        return (
            math.ceil(max(self.learning_starts, self.batch_size) / self.num_envs) + self.n_step - 1
        )

    @property
    def value_heads(self) -> int:
        return int(self.dueling)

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
            raise rl.UserError(
                f"train_interval is {self.train_interval}, which does not divide num_steps "
                f"{self.num_steps}, the ticks between the run's logs."
            )
        super().check()
        if self.epsilon_end > self.epsilon_start:
            raise rl.UserError(
                "epsilon_end is above epsilon_start, but exploration only ever falls."
            )
