"""Proximal policy optimisation (Schulman et al., 2017): act, estimate, loss, epochs."""

import functools
from typing import Any, ClassVar, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

import jaxrl as rl

FORECAST = "forecast"  # The name of its weights among the policy's, and of its column in a batch.
FORECAST_DISCOUNT = 0.85


class PPOState(NamedTuple):
    policy: rl.PolicyState
    optimiser: optax.OptState
    estimator: Any
    reward_scale: rl.RewardScale | None
    updates: jax.Array
    extra: Any = None
    replay: Any = None


class Decision(NamedTuple):
    action: jax.Array
    """As sampled: a Box action is flat and not yet clipped."""
    log_prob: jax.Array
    value: jax.Array


class PPO(rl.Agent):
    """PPO's update."""

    preset_section = "ppo"
    default_estimator = rl.GAE
    needs_next_obs = needs_unread_parts = False
    advantage_ddof: ClassVar[int] = 1
    """Advantages' variance divides by their number less this."""

    epochs: rl.Count = 4
    """Passes over each rollout."""
    num_minibatches: rl.Count = 4
    """Gradient steps in each pass."""
    minibatch_size: rl.Count | None = None
    """Real steps in each minibatch, in place of num_minibatches. The last may be short."""
    sequence_length: rl.Count | None = None
    """With --recurrent, steps that a gradient flows back through; by default the most that fit."""
    learning_rate: rl.NonNegative = 1e-3
    """The optimiser's step size."""
    optimiser: Literal["adam", "rmsprop", "soap"] = "adam"
    """RMSprop decays by 0.99, with adam_eps outside its root. SOAP is Adam in whitening bases."""
    anneal_lr: bool = True
    """Lower the rate in a straight line toward 0 over the budget."""
    adam_eps: rl.Positive = 1e-5
    """Adam's ε."""
    adam_form: Literal["pytorch", "tensorflow"] = "pytorch"
    """Whether ε is added after Adam's bias correction, or before it."""
    max_grad_norm: rl.Positive = 0.5
    """Longer gradients are scaled down to this norm."""
    gamma: rl.Fraction = 0.99
    """The discount γ."""
    entropy_coef: rl.NonNegative = 0.01
    """Weight of the entropy bonus."""
    value_coef: rl.NonNegative = 0.5
    """Weight of the value loss, which is half the squared error."""
    forecast_coef: rl.Positive | None = None
    """Weight of a loss that has the features foretell the next rewards and an episode's end."""
    advantage_norm: Literal["minibatch", "rollout", "off"] = "minibatch"
    """Over what advantages are standardised."""
    reward_norm: bool = True
    """Divide rewards by the running deviation of the discounted return."""
    reward_norm_gamma: rl.Fraction | None = None
    """The discount of that return; by default γ."""
    reward_norm_every: Literal["rollout", "step"] = "rollout"
    """How often that deviation is brought up to date."""
    obs_norm: bool = True
    """Standardise observations that are not images with running statistics."""
    bootstrap_time_limits: bool = True
    """Value what would have followed a time limit. Off, a time limit is a true end."""
    clip: rl.Positive = 0.2
    """How far the probability ratio may move from 1."""
    value_clip: rl.Positive | None = None
    """How far a value may move from the one recorded while acting."""
    target_kl: rl.Positive | None = None
    """Skip the remaining epochs once the update's mean approximate KL passes this."""
    kl_estimate: Literal["k3", "k1"] = "k3"
    """With r the probability ratio, the mean of r - 1 - log r, or of -log r as TorchRL has it."""

    def init(self, key: jax.Array, num_envs: int) -> PPOState:
        policy, extra = self.init_policy(key), self.init_extra(jax.random.fold_in(key, 2))
        scale = rl.RewardScale.start(num_envs, self.num_members) if self.reward_norm else None
        policy = policy if self.forecast_coef is None else self._with_forecast(policy)
        state = PPOState(policy, (), self.estimator.init(), scale, jnp.int32(0), extra)
        if type(self).loss is not PPO.loss:  # It may make layers.
            batch = jax.eval_shape(self._blank_batch, state)
            policy = rl.with_loss_layers(self, policy, batch, jax.random.fold_in(key, 1))
        return state._replace(policy=policy, optimiser=self.make_optimiser().init(policy.params))

    def init_extra(self, key: jax.Array) -> Any:
        """A subclass's own state, which is kept as `state.extra`."""

    def make_optimiser(self) -> optax.GradientTransformation:
        as_tensorflow = (self.optimiser, self.adam_form) == ("adam", "tensorflow")
        name = "tensorflow-adam" if as_tensorflow else self.optimiser
        return rl.clipped_optimiser(name, self.max_grad_norm, self.adam_eps)

    def noise(self, key: jax.Array, *batch: int) -> jax.Array | None:
        return self.action_noise(key, *batch)

    def act(self, state: PPOState, obs: Any, mask: Any, key: jax.Array) -> Decision:
        return self.act_with_memory(state, obs, mask, key, None)[0]

    def act_with_memory(
        self, state: PPOState, obs: Any, mask: Any, key: jax.Array, memory: Any
    ) -> tuple[Decision, Any]:
        outputs = self.forward(state.policy, obs, mask, memory=memory)
        if (shape := getattr(outputs.value, "shape", ()))[1:] != (self.value_heads,):
            raise rl.UserError(
                f"{type(self).__name__}'s network must return jaxrl.Outputs with a value of "
                f"[batch, {self.value_heads}], and the value was {shape or None}."
            )
        action = outputs.policy.sample(key)
        return Decision(action, outputs.policy.log_prob(action), outputs.value), outputs.memory

    def loss(self, policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: jax.Array) -> Any:
        """Each row's loss, and a dict of metrics. `outputs` is the network on `batch.obs`."""
        log_prob = outputs.policy.log_prob(batch.action)
        log_ratio = log_prob - batch.log_prob
        metrics = {
            **self.policy_terms(log_prob, batch),
            "value_loss": self.value_loss(outputs.value, batch),
            "entropy": outputs.policy.entropy(),
            "approx_kl": (jnp.exp(log_ratio) - 1 if self.kl_estimate == "k3" else 0) - log_ratio,
        }
        loss = metrics["policy_loss"] + self.value_coef * metrics["value_loss"]
        if FORECAST in vars(batch) and FORECAST in policy.params:
            error = outputs.features @ policy.params[FORECAST] - batch.forecast
            metrics["forecast_loss"] = 0.5 * (error**2).sum(-1)
            loss += self.forecast_coef * metrics["forecast_loss"]
        return loss - self.entropy_coef * metrics["entropy"], metrics

    def policy_terms(self, log_prob: jax.Array, batch: rl.Batch) -> dict[str, jax.Array]:
        ratio = jnp.exp(log_prob - batch.log_prob)
        clipped_ratio = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        return {
            "policy_loss": -jnp.minimum(ratio * batch.advantage, clipped_ratio * batch.advantage),
            "clip_fraction": ratio != clipped_ratio,
        }

    def value_loss(self, value: jax.Array, batch: rl.Batch) -> jax.Array:
        squared_error = (value - batch.target) ** 2
        if self.value_clip is not None:
            moved = jnp.clip(value - batch.value, -self.value_clip, self.value_clip)
            squared_error = jnp.maximum(squared_error, (batch.value + moved - batch.target) ** 2)
        return 0.5 * (squared_error * jnp.array(self.estimator.head_weights)).sum(-1)

    def update(self, state: PPOState, rollout: rl.Rollout, key: jax.Array) -> tuple[PPOState, Any]:
        """Makes the `batch`, and takes the epochs on it. It returns the next state and metrics."""
        state, data, metrics = self.batch(state, rollout)
        left = 1 - state.updates / self.total_updates if self.anneal_lr else jnp.ones(())
        state, means = rl.fit(
            self, self.loss, state, data, key, rate=self.learning_rate * left, epochs=self.epochs,
            minibatches=self.num_minibatches, minibatch_size=self.minibatch_size,
            sequence_length=self.sequence_length,
            prepare=lambda batch: self._standardised(batch, "minibatch"),
            stop=None if self.target_kl is None else lambda x: x["approx_kl"] > self.target_kl,
        )  # fmt: skip
        # Statistics move only now, so that the update saw observations as acting did.
        policy = state.policy.with_statistics_of(rollout.obs, rollout.valid)
        explained = rl.explained_variance(data.value[..., 0], data.target[..., 0], data.weight)
        means |= {"explained_variance": explained, "learning_rate": self.learning_rate * left}
        return state._replace(policy=policy, updates=state.updates + 1), means | metrics

    def batch(self, state: PPOState, rollout: rl.Rollout) -> tuple[PPOState, rl.Batch, Any]:
        """The columns that `loss` reads, to which a subclass may add, and metrics about them."""
        state, (advantage, target, metrics) = self.estimate(state, rollout)
        recorded = {"log_prob": rollout.decision.log_prob, "value": rollout.decision.value}
        recorded |= {} if self.forecast_coef is None else {FORECAST: _events_ahead(rollout)}
        batch = rl.Batch.of(rollout, advantage=advantage, target=target, **recorded)
        return state, self._standardised(batch, "rollout"), dict(metrics)

    def estimate(self, state: PPOState, rollout: rl.Rollout) -> tuple[PPOState, rl.Estimate]:
        """Advantages and value targets."""
        reward, scale, ended = rollout.reward, state.reward_scale, rollout.ended
        gamma = jnp.full_like(reward, self.gamma) if rollout.discount is None else rollout.discount
        if scale is not None:
            apply = scale.apply_by_step if self.reward_norm_every == "step" else scale.apply
            own = self.reward_norm_gamma
            decay = gamma if own is None else jnp.full_like(gamma, own)
            scale, reward = apply(reward, decay, ended, rollout.valid)
        discount = jnp.where(rollout.terminated if self.bootstrap_time_limits else ended, 0, gamma)
        values = rollout.decision.value, rollout.next_value
        steps = rl.Transitions(reward, discount, ended, *values, rollout.valid)
        estimator_state, estimate = self.estimator(state.estimator, steps)
        chex.assert_equal_shape([estimate.advantage, reward])
        chex.assert_equal_shape([estimate.target, steps.value])
        return state._replace(estimator=estimator_state, reward_scale=scale), estimate

    def _with_forecast(self, policy: rl.PolicyState) -> rl.PolicyState:
        inputs = self.spec.observation_shapes(1), self.spec.mask_shape(1)
        if (features := jax.eval_shape(self.forward, policy, *inputs).features) is None:
            return policy
        weights = jnp.zeros((features.shape[-1], 2), jnp.float32)
        return policy._replace(params=policy.params | {FORECAST: weights})

    def _blank_batch(self, state: PPOState) -> rl.Batch:
        if type(self).batch is not PPO.batch:
            return self.batch(state, self.blank_rollout(state, self.act))[1]
        act = functools.partial(PPO.act_with_memory, self, memory=None)
        rollout = self.blank_rollout(state, lambda *inputs: act(*inputs)[0])
        _, number, value = rollout.decision
        return rl.Batch.of(rollout, advantage=number, log_prob=number, value=value, target=value)

    def _standardised(self, batch: rl.Batch, over: str) -> rl.Batch:
        if self.advantage_norm != over:
            return batch
        advantage = rl.standardise(batch.advantage, batch.weight, self.advantage_ddof)
        return batch._replace(advantage=advantage)

    @property
    def gradient_batch(self) -> int:
        size = self.num_envs * self.num_steps
        return min(size, self.minibatch_size or size // self.num_minibatches)

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        if self.minibatch_size is not None:
            unused["num_minibatches"] = f"minibatch_size, {self.minibatch_size}, takes its place"
        if not self.recurrent:
            unused["sequence_length"] = "recurrent is off"
        if self.optimiser != "adam":
            unused["adam_form"] = f"the optimiser is {self.optimiser}"
        if not self.reward_norm:
            unused["reward_norm_gamma"] = unused["reward_norm_every"] = "reward_norm is off"
        return unused

    def check(self) -> None:
        rl.check_minibatches(self, self.num_minibatches, self.minibatch_size, self.sequence_length)
        sizes = {"minibatch": self.gradient_batch, "rollout": self.num_envs * self.num_steps}
        if sizes.get(self.advantage_norm) == 1:
            raise rl.UserError(
                f"A {self.advantage_norm} of one step cannot be standardised. "
                "Make it larger, or set advantage_norm to off."
            )


def _events_ahead(rollout: rl.Rollout) -> jax.Array:
    """Discounted sums, to the rollout's end, of the rewards' signs and of the episode's ending."""
    nothing = jnp.zeros_like(rollout.reward)

    def summed(events: jax.Array) -> jax.Array:
        steps = rl.Transitions(
            events, nothing + FORECAST_DISCOUNT, rollout.ended, nothing, nothing, rollout.valid
        )
        return rl.gae(steps, nothing, nothing, lam=1.0)

    events = jnp.stack([jnp.sign(rollout.reward), rollout.terminated], axis=-1)
    return jax.vmap(summed, -1, -1)(events)
