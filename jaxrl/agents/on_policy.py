"""All of PPO and A2C but their losses, with any advantage estimator: act, estimate, update."""

import math
from typing import Any, ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.flatten_util import ravel_pytree

from jaxrl.agents.losses import Metrics, OnPolicySettings, Samples
from jaxrl.agents.minibatches import real_first, shuffled_indices, sum_in_pieces
from jaxrl.agents.optimisers import clipped_adam_or_rmsprop
from jaxrl.agents.packing import Packing
from jaxrl.agents.policy import Decision, PolicyState, init_policy, recall
from jaxrl.devices.layout import BY_STEP_AND_ENV, WHOLE, Layout
from jaxrl.distributions import Distribution, action_noise
from jaxrl.environment import Observation
from jaxrl.estimators.base import Estimate, Estimator, Transitions
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.normalisers import RewardScale, add_observations, standardise, weighted_mean
from jaxrl.rollout.experience import Rollout


class OnPolicyState(NamedTuple):
    policy: PolicyState
    optimiser: optax.OptState
    estimator: Any
    reward_scale: RewardScale | None
    updates: jax.Array


@struct.dataclass
class OnPolicy:
    """A pytree of the traced settings, with pure methods."""

    network: ActorCritic = struct.field(pytree_node=False)
    options: OnPolicySettings
    estimator: Estimator
    total_updates: float
    """The length of the learning rate's schedule."""
    layout: Layout = struct.field(pytree_node=False, default_factory=Layout)

    advantage_ddof: ClassVar[int] = 1
    """Advantages' variance divides by their number less this."""

    def loss(
        self, policy: Distribution, value: jax.Array, samples: Samples
    ) -> tuple[jax.Array, Metrics]:
        raise NotImplementedError

    @property
    def kl_limit(self) -> float | None:
        """The mean approximate KL past which an update skips its remaining epochs."""
        return None

    def init(self, key: jax.Array, num_envs: int) -> OnPolicyState:
        policy = init_policy(self.network, key, self.options.obs_norm)
        return OnPolicyState(
            policy=policy,
            optimiser=clipped_adam_or_rmsprop(self.options).init(ravel_pytree(policy.params)[0]),
            estimator=self.estimator.init(),
            reward_scale=RewardScale.start(num_envs) if self.options.reward_norm else None,
            updates=jnp.zeros((), jnp.int32),
        )

    def progress(self, state: OnPolicyState) -> jax.Array:
        """The share of the budget that is used."""
        return state.updates / self.total_updates

    def noise(self, key: jax.Array, *batch: int) -> jax.Array:
        """The randomness that `act` needs, apart so that a rollout's can be drawn at once."""
        return action_noise(self.network.spec.action, key, batch)

    def act(self, state: PolicyState, obs: Observation, mask: Any, noise: jax.Array) -> Decision:
        return self.act_from_memory(state, obs, mask, noise, None)[0]

    def act_from_memory(
        self, state: PolicyState, obs: Observation, mask: Any, noise: jax.Array, memory: Any
    ) -> tuple[Decision, Any]:
        policy, value, memory = recall(self.network, state, obs, mask, memory)
        action = policy.sample(noise)
        return Decision(action, policy.log_prob(action), value), memory

    def value(self, state: PolicyState, obs: Observation, memory: Any = None) -> jax.Array:
        return recall(self.network, state, obs, None, memory)[1]

    def estimate(self, state: OnPolicyState, rollout: Rollout) -> tuple[OnPolicyState, Estimate]:
        options, reward, reward_scale = self.options, rollout.reward, state.reward_scale
        ended = rollout.terminated | rollout.truncated
        gamma = rollout.discount
        if gamma is None:
            gamma = jnp.full_like(reward, options.gamma)
        if reward_scale is not None:
            reward_scale, reward = reward_scale.apply(reward, gamma, ended, rollout.valid)
        nothing_follows = rollout.terminated if options.bootstrap_time_limits else ended
        steps = Transitions(
            reward=reward,
            discount=jnp.where(nothing_follows, 0, gamma),
            ended=ended,
            value=rollout.decision.value,
            next_value=rollout.next_value,
            valid=rollout.valid,
        )
        estimator_state, estimate = self.estimator(state.estimator, steps)
        chex.assert_equal_shape([estimate.advantage, reward])
        chex.assert_equal_shape([estimate.target, steps.value])
        return state._replace(estimator=estimator_state, reward_scale=reward_scale), estimate

    def update(
        self, state: OnPolicyState, rollout: Rollout, key: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        options = self.options
        state, estimate = self.estimate(state, rollout)
        advantage, value = estimate.advantage, rollout.decision.value
        if options.advantage_norm == "rollout":
            advantage = standardise(advantage, rollout.valid, ddof=self.advantage_ddof)
        samples = Samples(*rollout.decision, advantage, estimate.target, rollout.valid)
        data: Any = rollout.obs, rollout.action_mask, samples
        if rollout.memory is not None:
            data += rollout.memory, rollout.terminated | rollout.truncated
        rate = jnp.asarray(options.learning_rate)
        if options.anneal_lr:
            rate *= 1 - self.progress(state)

        inputs = WHOLE, WHOLE, BY_STEP_AND_ENV, WHOLE, WHOLE
        run_epochs = self.layout.on_each(OnPolicy._run_epochs, inputs, WHOLE)
        state, metrics = run_epochs(self, state, data, key, rate)

        # Statistics move only now, so that the update saw observations as acting did.
        moments = add_observations(rollout.obs, rollout.valid, state.policy.observation_moments)
        policy = state.policy._replace(observation_moments=moments)
        explained = _explained_variance(value[..., 0], estimate.target[..., 0], rollout.valid)
        metrics |= {"explained_variance": explained, "learning_rate": rate, **estimate.metrics}
        return state._replace(policy=policy, updates=state.updates + 1), metrics

    def gradient(self, policy: PolicyState, data: Any, indices: jax.Array) -> tuple[Any, Metrics]:
        """The gradient on rows `indices` of `data`: flat observations, masks and samples.

        A minibatch is every device's rows together. An index past the last row is padding. For a
        recurrent network a row is a sequence, and `data` also has first memories and episode ends.
        """
        (obs, mask, samples, *history), total = data, self.layout.total
        real = indices < len(samples.weight)
        indices = jnp.where(real, indices, 0)
        samples = _rows(samples, indices)
        weight, advantage = (samples.weight.T * real).T, samples.advantage
        if self.options.advantage_norm == "minibatch":
            advantage = standardise(advantage, weight, total, self.advantage_ddof)
        weight /= jnp.maximum(total(weight.sum()), 1)
        samples = samples._replace(advantage=advantage, weight=weight)

        def loss(params: Any, piece: tuple[jax.Array, Samples]) -> tuple[jax.Array, Metrics]:
            # Frames are gathered piece by piece: a shuffled copy of them never exists.
            (seen, past), wanted = _rows(((obs, mask), history), piece[0]), piece[1]
            if past:
                seen, wanted, past[1] = _collapsed((seen, wanted, past[1]))
            outputs = recall(self.network, policy._replace(params=params), *seen, *past or [None])
            return self.loss(*outputs[:2], wanted)

        kernels = self.network.kernels
        steps = kernels.micro_batch if self.network.spec.images else kernels.vector_batch
        own = sum_in_pieces(
            lambda piece: jax.grad(loss, has_aux=True)(policy.params, piece),
            (indices, samples),
            steps and max(1, steps // math.prod(weight.shape[1:])),
        )
        return total(own)

    def _run_epochs(
        self, state: OnPolicyState, data: Any, key: jax.Array, rate: Any
    ) -> tuple[OnPolicyState, Metrics]:
        """On one device's part of the rollout, which it shuffles by itself."""
        data = self._sequences(data) if self.network.options.recurrent else _collapsed(data)
        order, count = self._minibatches(data[2].weight, self.layout.own_key(key))

        packing = Packing(state.policy.params)
        state = state._replace(optimiser=packing.split_state(state.optimiser))

        @jax.jit
        def step(state: OnPolicyState, indices: jax.Array) -> tuple[OnPolicyState, Metrics]:
            gradient, metrics = self.gradient(state.policy, data, indices)
            packed = packing.pack(gradient)
            direction, optimiser = clipped_adam_or_rmsprop(self.options).update(
                packed, state.optimiser
            )
            params = jax.tree.map(
                lambda p, d: p - rate * d, state.policy.params, packing.unpack(direction)
            )
            state = state._replace(policy=state.policy._replace(params=params), optimiser=optimiser)
            return state, {**metrics, "grad_norm": optax.tree.norm(packed)}

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, order[0, 0])[1])

        def epoch(state: OnPolicyState, minibatches: jax.Array) -> tuple[OnPolicyState, Metrics]:
            def add_step(index: jax.Array, carry: Any) -> Any:
                after, metrics = step(carry[0], minibatches[index])
                return after, jax.tree.map(jnp.add, carry[1], metrics)

            state, sums = jax.lax.fori_loop(0, count, add_step, (state, zeros))
            return state, {**jax.tree.map(lambda x: x / count, sums), "epochs_run": jnp.ones(())}

        def next_epoch(carry: Any, minibatches: jax.Array) -> tuple[Any, None]:
            def run() -> tuple[OnPolicyState, Metrics]:
                after, metrics = epoch(state, minibatches)
                return after, jax.tree.map(jnp.add, sums, metrics)

            state, sums = carry
            if self.kl_limit is None:
                return run(), None
            too_far = sums["approx_kl"] > self.kl_limit * sums["epochs_run"]
            return jax.lax.cond(too_far, lambda: carry, run), None

        start = state, {**zeros, "epochs_run": jnp.zeros(())}
        (state, sums), _ = jax.lax.scan(next_epoch, start, order)
        state = state._replace(optimiser=packing.join_state(state.optimiser))
        ran = sums.pop("epochs_run")
        return state, {**{name: total / ran for name, total in sums.items()}, "epochs_run": ran}

    def _sequences(self, data: Any) -> Any:
        """From [time, environment] to [sequence, step]."""
        num_steps, own_envs = data[2].weight.shape
        length = self.options.sequence(own_envs * self.layout.env_shards, num_steps)
        *steps, memory, ended = _collapsed(
            jax.tree.map(lambda x: x.reshape(-1, length, *x.shape[1:]).swapaxes(1, 2), data)
        )
        return *steps, memory[:, 0], ended

    def _minibatches(self, valid: jax.Array, key: jax.Array) -> tuple[jax.Array, Any]:
        """[epoch, minibatch, sample] indices, and how many minibatches of an epoch to take."""
        options, layout = self.options, self.layout
        if options.minibatch_size is None:
            count = options.num_minibatches
            padded_size = math.ceil(len(valid) / count) * count
            return shuffled_indices(key, padded_size, options.epochs, count), count
        steps, valid = math.prod(valid.shape[1:]), valid.reshape(len(valid), -1)[:, 0]
        share = min(math.ceil(options.minibatch_size / steps / layout.env_shards), len(valid))
        order = real_first(shuffled_indices(key, len(valid), options.epochs, 1)[:, 0], valid, share)
        # Every device takes as many steps as the one with the most real samples.
        filled = (order[0, :, 0] < len(valid)).astype(jnp.int32)
        return order, (layout.total(filled) > 0).sum()


def _collapsed(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


def _rows(tree: Any, indices: jax.Array) -> Any:
    return jax.tree.map(lambda x: x.at[indices].get(mode="promise_in_bounds"), tree)


def _explained_variance(value: jax.Array, target: jax.Array, weight: jax.Array) -> jax.Array:
    def variance(x: jax.Array) -> jax.Array:
        return weighted_mean((x - weighted_mean(x, weight)) ** 2, weight)

    return 1 - variance(target - value) / (variance(target) + 1e-8)
