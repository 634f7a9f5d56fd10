"""Proximal policy optimisation (Schulman et al., 2017): act, estimate, loss, epochs."""

import math
from typing import Any, ClassVar, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxrl.agents import minibatches
from jaxrl.agents.agent import Agent
from jaxrl.agents.estimators import GAE
from jaxrl.agents.estimators.base import Estimate, Transitions
from jaxrl.agents.minibatches import flatten_batch, take_rows
from jaxrl.agents.optimisers import clipped_adam_or_rmsprop, descend
from jaxrl.agents.own_loss import LOSS_LAYERS, LossLayers, terms_by_row
from jaxrl.agents.packing import global_norm, packed
from jaxrl.agents.soap import scale_by_soap
from jaxrl.core.distributions import action_noise
from jaxrl.core.environment import Observation
from jaxrl.core.errors import UserError
from jaxrl.core.experience import Metrics, Rollout
from jaxrl.core.layout import BY_STEP_AND_ENV, WHOLE
from jaxrl.core.normalisers import RewardScale, standardise, weighted_mean
from jaxrl.core.settings import Count, Fraction, NonNegative, Positive
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.policy import PolicyState


class PPOState(NamedTuple):
    policy: PolicyState
    optimiser: optax.OptState
    estimator: Any
    reward_scale: RewardScale | None
    updates: jax.Array


class Decision(NamedTuple):
    action: jax.Array
    """As sampled: a Box action is flat and not yet clipped."""
    log_prob: jax.Array
    value: jax.Array


class Samples(NamedTuple):
    """What the loss compares the network's outputs with, one row for each step."""

    action: jax.Array
    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array
    target: jax.Array
    weight: jax.Array
    """Each row's share of its minibatch's loss; 0 for padding."""
    reward: Any = None
    ended: Any = None
    obs: Observation = None
    next_obs: Observation = None


class Dataset(NamedTuple):
    """A rollout, ready for the epochs. Observations stay apart, and are read a piece at a time."""

    obs: Observation
    action_mask: Any
    samples: Samples
    next_obs: Observation = None
    memory: Any = None


class PPO(Agent):
    """PPO's update."""

    preset_section = "ppo"
    default_estimator = GAE
    needs_next_obs = False
    advantage_ddof: ClassVar[int] = 1
    """Advantages' variance divides by their number less this."""

    epochs: Count = 4
    """Passes over each rollout."""
    num_minibatches: Count = 4
    """Gradient steps in each pass."""
    minibatch_size: Count | None = None
    """Real steps in each minibatch, in place of num_minibatches. The last may be short."""
    sequence_length: Count | None = None
    """With --recurrent, steps that a gradient flows back through; by default the most that fit."""
    learning_rate: NonNegative = 1e-3
    """The optimiser's step size."""
    optimiser: Literal["adam", "rmsprop", "soap"] = "adam"
    """RMSprop decays by 0.99, with adam_eps outside its root. SOAP is Adam in whitening bases."""
    anneal_lr: bool = True
    """Lower the rate in a straight line toward 0 over the budget."""
    adam_eps: Positive = 1e-5
    """Adam's ε."""
    adam_form: Literal["pytorch", "tensorflow"] = "pytorch"
    """Whether ε is added after Adam's bias correction, or before it."""
    max_grad_norm: Positive = 0.5
    """Longer gradients are scaled down to this norm."""
    gamma: Fraction = 0.99
    """The discount γ."""
    entropy_coef: NonNegative = 0.01
    """Weight of the entropy bonus."""
    value_coef: NonNegative = 0.5
    """Weight of the value loss, which is half the squared error."""
    advantage_norm: Literal["minibatch", "rollout", "off"] = "minibatch"
    """Over what advantages are standardised."""
    reward_norm: bool = True
    """Divide rewards by the running deviation of the discounted return."""
    reward_norm_gamma: Fraction | None = None
    """The discount of that return; by default γ."""
    reward_norm_every: Literal["rollout", "step"] = "rollout"
    """How often that deviation is brought up to date."""
    obs_norm: bool = True
    """Standardise observations that are not images with running statistics."""
    bootstrap_time_limits: bool = True
    """Value what would have followed a time limit. Off, a time limit is a true end."""
    clip: Positive = 0.2
    """How far the probability ratio may move from 1."""
    value_clip: Positive | None = None
    """How far a value may move from the one recorded while acting."""
    target_kl: Positive | None = None
    """Skip the remaining epochs once the update's mean approximate KL passes this."""
    kl_estimate: Literal["k3", "k1"] = "k3"
    """With r the probability ratio, the mean of r - 1 - log r, or of -log r as TorchRL has it."""

    def init(self, key: jax.Array, num_envs: int) -> PPOState:
        policy = self._with_loss_layers(self.init_policy(key), jax.random.fold_in(key, 1))
        return PPOState(
            policy=policy,
            optimiser=self.make_optimiser().init(policy.params),
            estimator=self.estimator.init(),
            reward_scale=RewardScale.start(num_envs) if self.reward_norm else None,
            updates=jnp.zeros((), jnp.int32),
        )

    def make_optimiser(self) -> optax.GradientTransformation:
        """From gradients to a direction of descent. The learning rate is applied afterwards."""
        if self.optimiser == "soap":
            clip = optax.clip_by_global_norm(self.max_grad_norm)
            return optax.chain(clip, scale_by_soap(self.adam_eps))
        return packed(clipped_adam_or_rmsprop(self))

    def noise(self, key: jax.Array, *batch: int) -> jax.Array | None:
        if not isinstance(self.network, ActorCritic):  # Another distribution takes only a key.
            return None
        return action_noise(self.spec.action, key, batch)

    def act(self, state: PPOState, obs: Observation, mask: Any, key: jax.Array) -> Decision:
        return self.act_with_memory(state, obs, mask, key, None)[0]

    def act_with_memory(
        self, state: PPOState, obs: Observation, mask: Any, key: jax.Array, memory: Any
    ) -> tuple[Decision, Any]:
        outputs = self.forward(state.policy, obs, mask, memory=memory)
        action = outputs.policy.sample(key)
        return Decision(action, outputs.policy.log_prob(action), outputs.value), outputs.memory

    def update(self, state: PPOState, rollout: Rollout, key: jax.Array) -> tuple[PPOState, Metrics]:
        state, estimate = self.estimate(state, rollout)
        advantage, decision, valid = estimate.advantage, rollout.decision, rollout.valid
        if self.advantage_norm == "rollout":
            advantage = standardise(advantage, valid, ddof=self.advantage_ddof)
        recorded = decision.action, decision.log_prob, decision.value
        results = rollout.reward, rollout.ended
        samples = Samples(*recorded, advantage, estimate.target, valid, *results)
        data = Dataset(rollout.obs, rollout.action_mask, samples, rollout.next_obs, rollout.memory)
        rate = jnp.asarray(self.learning_rate)
        if self.anneal_lr:
            rate *= 1 - state.updates / self.total_updates
        state, metrics = self.run_epochs(state, data, key, rate)

        # Statistics move only now, so that the update saw observations as acting did.
        policy = state.policy.with_statistics_of(rollout.obs, valid)
        explained = _explained_variance(decision.value[..., 0], estimate.target[..., 0], valid)
        metrics |= {"explained_variance": explained, "learning_rate": rate, **estimate.metrics}
        return state._replace(policy=policy, updates=state.updates + 1), metrics

    def estimate(self, state: PPOState, rollout: Rollout) -> tuple[PPOState, Estimate]:
        """Advantages and value targets."""
        reward, reward_scale, gamma = rollout.reward, state.reward_scale, rollout.discount
        if gamma is None:
            gamma = jnp.full_like(reward, self.gamma)
        if reward_scale is not None:
            reward_scale, reward = self._scale_rewards(reward_scale, rollout, gamma)
        nothing_follows = rollout.terminated if self.bootstrap_time_limits else rollout.ended
        steps = Transitions(
            reward=reward,
            discount=jnp.where(nothing_follows, 0, gamma),
            ended=rollout.ended,
            value=rollout.decision.value,
            next_value=rollout.next_value,
            valid=rollout.valid,
        )
        estimator_state, estimate = self.estimator(state.estimator, steps)
        chex.assert_equal_shape([estimate.advantage, reward])
        chex.assert_equal_shape([estimate.target, steps.value])
        return state._replace(estimator=estimator_state, reward_scale=reward_scale), estimate

    def loss(
        self, policy: PolicyState, outputs: Outputs, batch: Samples, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Each row's loss and metrics, which are then averaged. A scalar counts for every row.

        Flax layers that are made in here get weights of their own, which train with the rest.
        """
        log_prob = outputs.policy.log_prob(batch.action)
        log_ratio = log_prob - batch.log_prob
        metrics = {
            **self.policy_terms(log_prob, batch),
            "value_loss": self.value_loss(outputs.value, batch),
            "entropy": outputs.policy.entropy(),
            "approx_kl": (jnp.exp(log_ratio) - 1 if self.kl_estimate == "k3" else 0) - log_ratio,
        }
        loss = (
            metrics["policy_loss"]
            + self.value_coef * metrics["value_loss"]
            - self.entropy_coef * metrics["entropy"]
        )
        return loss, metrics

    def policy_terms(self, log_prob: jax.Array, batch: Samples) -> Metrics:
        ratio = jnp.exp(log_prob - batch.log_prob)
        clipped_ratio = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        return {
            "policy_loss": -jnp.minimum(ratio * batch.advantage, clipped_ratio * batch.advantage),
            "clip_fraction": ratio != clipped_ratio,
        }

    def value_loss(self, value: jax.Array, batch: Samples) -> jax.Array:
        squared_error = (value - batch.target) ** 2
        if self.value_clip is not None:
            moved = jnp.clip(value - batch.value, -self.value_clip, self.value_clip)
            squared_error = jnp.maximum(squared_error, (batch.value + moved - batch.target) ** 2)
        return 0.5 * (squared_error * jnp.array(self.estimator.head_weights)).sum(-1)

    def run_epochs(
        self, state: PPOState, data: Dataset, key: jax.Array, rate: jax.Array
    ) -> tuple[PPOState, Metrics]:
        """Descends `loss` on [time, environment] data."""
        inputs = WHOLE, WHOLE, BY_STEP_AND_ENV, WHOLE, WHOLE
        return self.layout.on_each(PPO._run_epochs, inputs, WHOLE)(self, state, data, key, rate)

    def _run_epochs(
        self, state: PPOState, data: Dataset, key: jax.Array, rate: jax.Array
    ) -> tuple[PPOState, Metrics]:
        """On one device's part of the rollout, which it shuffles by itself."""
        data, key = self._as_rows(data), self.layout.own_key(key)
        valid = data.samples.weight
        if self.minibatch_size is None:
            order, count = minibatches.by_count(key, len(valid), self.epochs, self.num_minibatches)
        else:
            order, count = minibatches.by_size(
                key, valid, self.epochs, self.minibatch_size, self.layout
            )

        @jax.jit  # So that it is traced once, not once more for its shapes.
        def gradient_step(state: PPOState, indices: jax.Array, key: jax.Array) -> Any:
            gradient, metrics = self.gradient(state.policy, data, indices, key)
            params, collections = state.policy.params, metrics.pop("collections")
            direction, optimiser = self.make_optimiser().update(gradient, state.optimiser, params)
            params = descend(params, direction, rate)
            policy = state.policy._replace(params=params, collections=collections)
            metrics["grad_norm"] = global_norm(gradient)
            return state._replace(policy=policy, optimiser=optimiser), metrics

        def epoch(carry: tuple[PPOState, Metrics, jax.Array], indices: jax.Array) -> Any:
            state, totals, epochs_run = carry
            epoch_key = jax.random.fold_in(key, epochs_run)

            def minibatch(i: jax.Array, carry: tuple[PPOState, Metrics]) -> Any:
                state, metrics = gradient_step(carry[0], indices[i], epoch_key)
                return state, jax.tree.map(jnp.add, carry[1], metrics)

            def run() -> Any:
                after, sums = jax.lax.fori_loop(0, count, minibatch, (state, zeros))
                return after, jax.tree.map(lambda a, b: a + b / count, totals, sums), epochs_run + 1

            if self.target_kl is None:
                return run(), None
            too_far = totals["approx_kl"] > self.target_kl * epochs_run
            return jax.lax.cond(too_far, lambda: carry, run), None

        metric_shapes = jax.eval_shape(gradient_step, state, order[0, 0], key)[1]
        zeros = jax.tree.map(jnp.zeros_like, metric_shapes)
        (state, totals, epochs_run), _ = jax.lax.scan(epoch, (state, zeros, jnp.int32(0)), order)
        means = {name: total / epochs_run for name, total in totals.items()}
        return state, means | {"epochs_run": epochs_run}

    def gradient(
        self, policy: PolicyState, data: Any, indices: jax.Array, key: jax.Array | None = None
    ) -> tuple[Any, Metrics]:
        """The gradient on rows `indices` of a `Dataset`, and its metrics and new `collections`.

        A minibatch is every device's rows together. An index past the last row is padding.
        """
        data, total = Dataset(*data), self.layout.total
        real = indices < len(data.samples.weight)
        indices = jnp.where(real, indices, 0)
        samples = take_rows(data.samples, indices)
        weight, advantage = (samples.weight.T * real).T, samples.advantage
        if self.advantage_norm == "minibatch":
            advantage = standardise(advantage, weight, total, self.advantage_ddof)
        weight /= jnp.maximum(total(weight.sum()), 1)
        samples = samples._replace(advantage=advantage, weight=weight)

        def piece_loss(params: Any, rows: jax.Array, batch: Samples) -> tuple[jax.Array, Any]:
            obs, mask, _, next_obs, memory = take_rows(data._replace(samples=None), rows)
            batch = batch._replace(obs=obs, next_obs=next_obs)
            if memory is not None:  # The rows are sequences.
                batch, mask = flatten_batch((batch, mask))
            keys = [None] * 2 if key is None else jax.random.split(jax.random.fold_in(key, rows[0]))
            current = policy._replace(params=params)
            outputs = self.forward(
                current, batch.obs, mask, key=keys[0], memory=memory, ended=batch.ended
            )
            terms = self._loss_terms(current, outputs, batch, keys[1])
            means = {name: (term * batch.weight).sum() for name, term in terms.items()}
            return means["loss"], (means, outputs.collections)

        gradient, (metrics, collections) = minibatches.sum_in_pieces(
            lambda piece: jax.grad(piece_loss, has_aux=True)(policy.params, *piece),
            (indices, samples),
            minibatches.piece_rows(self.network, policy, math.prod(weight.shape[1:])),
        )
        gradient, metrics = total((gradient, metrics))
        return gradient, metrics | {"collections": self.layout.mean(collections)}

    def _scale_rewards(self, scale: RewardScale, rollout: Rollout, gamma: jax.Array) -> Any:
        if self.reward_norm_gamma is not None:
            gamma = jnp.full_like(gamma, self.reward_norm_gamma)
        apply = scale.apply_by_step if self.reward_norm_every == "step" else scale.apply
        return apply(rollout.reward, gamma, rollout.ended, rollout.valid)

    def _loss_terms(self, policy: PolicyState, outputs: Outputs, batch: Samples, key: Any) -> Any:
        layers = {"params": policy.params.get(LOSS_LAYERS, {})}
        result = LossLayers(self.loss).apply(layers, policy, outputs, batch, key)
        return terms_by_row(f"{type(self).__name__}.loss", result, len(batch.weight))

    def _with_loss_layers(self, policy: PolicyState, key: jax.Array) -> PolicyState:
        """Adds the weights of any layers that `loss` makes, found by calling it on zeros."""
        shapes = self.spec.observation_shapes(2), self.spec.mask_shape(2)
        obs, mask = jax.tree.map(jnp.zeros_like, shapes)
        outputs, zeros = self.forward(policy, obs, mask), jnp.zeros(2)
        action, value = outputs.policy.mode(), outputs.value
        if (found := getattr(value, "shape", None)) != (2, self.value_heads):
            raise UserError(
                f"{type(self).__name__}'s network must return jaxrl.Outputs with a value of "
                f"[batch, {self.value_heads}], and for a batch of 2 the value was {found}."
            )
        batch = Samples(action, zeros, value, zeros, value, zeros, zeros, zeros > 0, obs, obs)
        layers = LossLayers(self.loss).init(key, policy, outputs, batch, key).get("params")
        return policy._replace(params=policy.params | {LOSS_LAYERS: layers}) if layers else policy

    def _as_rows(self, data: Dataset) -> Dataset:
        """A row is a step or, for a recurrent network, a sequence with its first memory."""
        if data.memory is None:
            return flatten_batch(data)
        data = minibatches.as_sequences(data, self._sequence_length)
        return data._replace(memory=data.memory[:, 0])

    @property
    def gradient_batch(self) -> int:
        size = self.num_envs * self.num_steps
        return min(size, self.minibatch_size or size // self.num_minibatches)

    @property
    def _sequence_length(self) -> int:
        return self.sequence_length or math.gcd(self.num_steps, self.gradient_batch)

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        if self.minibatch_size is not None:
            unused["num_minibatches"] = f"minibatch_size, {self.minibatch_size}, takes its place"
        if not self.network.options.recurrent:
            unused["sequence_length"] = "recurrent is off"
        if self.optimiser != "adam":
            unused["adam_form"] = f"the optimiser is {self.optimiser}"
        if not self.reward_norm:
            unused["reward_norm_gamma"] = unused["reward_norm_every"] = "reward_norm is off"
        return unused

    def check(self) -> None:
        if self.minibatch_size is None:
            minibatches.require_even_split(self.num_minibatches, self.num_envs, self.num_steps)
        sizes = {"minibatch": self.gradient_batch, "rollout": self.num_envs * self.num_steps}
        if sizes.get(self.advantage_norm) == 1:
            raise UserError(
                f"A {self.advantage_norm} of one step cannot be standardised. "
                "Make it larger, or set advantage_norm to off."
            )
        if self.network.options.recurrent:
            minibatches.require_whole_sequences(
                self._sequence_length, self.num_steps, self.gradient_batch
            )


PPOSettings = PPO.Settings


def _explained_variance(value: jax.Array, target: jax.Array, weight: jax.Array) -> jax.Array:
    def variance(x: jax.Array) -> jax.Array:
        return weighted_mean((x - weighted_mean(x, weight)) ** 2, weight)

    return 1 - variance(target - value) / (variance(target) + 1e-8)
