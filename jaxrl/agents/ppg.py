"""Phasic policy gradient (Cobbe et al., 2021): PPO with a separate critic, and auxiliary phases.

The policy's network never fits values while it is improved. Every so often it learns them from all
the stored rollouts, and is held to its own policy meanwhile.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.ppo import PPO, Dataset, PPOState, Samples
from jaxrl.core.environment import Observation
from jaxrl.core.errors import UserError
from jaxrl.core.experience import Metrics, Rollout
from jaxrl.core.layout import BY_STEP_AND_ENV, WHOLE
from jaxrl.core.platforms import repeat_if
from jaxrl.core.settings import Count, NonNegative
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.policy import PolicyState

CRITIC = "critic"  # Where in the policy's weights the critic's are.
AUXILIARY_METRICS = ("clone_kl", "auxiliary_value_loss", "critic_value_loss")


class Stored(NamedTuple):
    """A policy phase's rollouts, end to end in time. Images stay uint8."""

    obs: Observation
    action_mask: Any
    target: jax.Array
    valid: jax.Array


class PPGState(NamedTuple):
    policy: PolicyState
    optimiser: Any
    estimator: Any
    reward_scale: Any
    updates: jax.Array
    auxiliary_optimiser: Any
    auxiliary_metrics: Metrics
    """The latest auxiliary phase's."""
    replay: Stored | None


class PPG(PPO):
    """PPG's update."""

    preset_subsection = "ppg"
    without_settings = ("sequence_length",)
    needs_next_obs = False

    critic: Literal["dual", "detached"] = "dual"
    """A second network, or a linear head that reads the first's features and cannot change them."""
    phase_updates: Count = 32
    """Rollouts in a policy phase. All are kept for the auxiliary phase that follows it."""
    auxiliary_epochs: Count = 6
    """That phase's passes over them."""
    auxiliary_minibatches: Count = 16
    """Its gradient steps in each pass, for each rollout."""
    clone_coef: NonNegative = 1.0
    """β, the weight of the KL divergence that holds the policy still in that phase."""
    save_replay: Literal["auto", "always", "exit", "never"] = "auto"
    """The kept rollouts: with each checkpoint (auto, always), only at the end, or never."""

    def init_policy(self, key: jax.Array) -> PolicyState:
        """The critic has weights of its own, and the network's value heads are auxiliary."""
        policy_key, critic_key = jax.random.split(key)
        policy = super().init_policy(policy_key)
        if policy.collections:
            raise UserError("PPG's networks cannot have variables such as BatchNorm's.")
        if self.critic == "dual":
            critic = super().init_policy(critic_key).params
        else:
            critic = self._critic_head().init(critic_key, self._blank_features(policy))["params"]
        return policy._replace(params=policy.params | {CRITIC: critic})

    def init(self, key: jax.Array, num_envs: int) -> Any:
        state = super().init(key, num_envs)
        rows = self.phase_updates * self.num_steps, num_envs
        inputs = self.spec.observation_shapes(*rows), self.spec.mask_shape(*rows)
        obs, mask = jax.tree.map(jnp.zeros_like, inputs)
        return PPGState(
            *state,
            auxiliary_optimiser=self.make_optimiser().init(state.policy.params),
            auxiliary_metrics={name: jnp.float32(jnp.nan) for name in AUXILIARY_METRICS},
            replay=Stored(obs, mask, jnp.zeros((*rows, self.value_heads)), jnp.zeros(rows)),
        )

    def forward(self, policy: PolicyState, *inputs: Any, **options: Any) -> Outputs:
        outputs, critic_value = self.both_networks(policy, *inputs, **options)
        return outputs._replace(value=critic_value)

    def both_networks(
        self, policy: PolicyState, *inputs: Any, **options: Any
    ) -> tuple[Outputs, jax.Array]:
        """The policy's outputs with its auxiliary values, and the critic's values."""
        outputs, critic = PPO.forward(self, policy, *inputs, **options), policy.params[CRITIC]
        if self.critic == "detached":
            features = jax.lax.stop_gradient(outputs.features)
            return outputs, jnp.asarray(self._critic_head().apply({"params": critic}, features))
        return outputs, PPO.forward(self, policy._replace(params=critic), *inputs, **options).value

    def update(self, state: Any, rollout: Rollout, key: jax.Array) -> tuple[Any, Metrics]:
        place = state.updates % self.phase_updates
        target = self.estimate(state, rollout)[1].target
        stored = jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(
                old, new.astype(old.dtype), place * len(new), 0
            ),
            state.replay,
            Stored(rollout.obs, rollout.action_mask, target, rollout.valid),
        )
        policy_key, auxiliary_key = jax.random.split(key)
        state, metrics = super().update(state._replace(replay=None), rollout, policy_key)

        def auxiliary_phase(_: jax.Array, state: PPGState) -> PPGState:
            return self._auxiliary().run(state, stored, auxiliary_key, metrics["learning_rate"])

        phase_ends = place == self.phase_updates - 1
        state = repeat_if(phase_ends, 1, auxiliary_phase, state, cheap_to_waste=False)
        return state._replace(replay=stored), metrics | state.auxiliary_metrics

    def _critic_head(self) -> nn.Dense:
        return nn.Dense(self.value_heads, kernel_init=nn.initializers.zeros)

    def _blank_features(self, policy: PolicyState) -> jax.Array:
        inputs = self.spec.observation_shapes(1), self.spec.mask_shape(1)
        features = jax.eval_shape(lambda x: PPO.forward(self, policy, *x).features, inputs)
        if features is None:
            raise UserError("A detached critic needs a network whose Outputs have features.")
        return jnp.zeros_like(features)

    def _auxiliary(self) -> "AuxiliaryPhase":
        options = dataclasses.replace(
            self.options,
            epochs=self.auxiliary_epochs,
            num_minibatches=self.auxiliary_minibatches * self.phase_updates,
            **dict.fromkeys(("minibatch_size", "target_kl", "value_clip")),
        )
        own: Any = type(self)
        phase = _auxiliary_phase_of(own)
        return phase(self.network, options, self.estimator, self.total_updates, self.setup)

    def check(self) -> None:
        if self.network.options.recurrent:
            raise UserError("PPG has no recurrent form.")
        super().check()
        if self.auxiliary_minibatches > (size := self.num_envs * self.num_steps):
            raise UserError(f"auxiliary_minibatches is more than a rollout's {size:,} steps.")


class AuxiliaryPhase(PPG):
    """PPO's epochs, over the stored rollouts and with another loss."""

    def run(self, state: PPGState, stored: Stored, key: jax.Array, rate: jax.Array) -> PPGState:
        distributions = self.layout.on_each(
            AuxiliaryPhase.distributions, (WHOLE, WHOLE, BY_STEP_AND_ENV), BY_STEP_AND_ENV
        )
        before, unused = distributions(self, state.policy, stored), jnp.zeros_like(stored.valid)
        samples = Samples(before, unused, unused, unused, stored.target, stored.valid)
        data = Dataset(stored.obs, stored.action_mask, samples)
        start = PPOState(state.policy, state.auxiliary_optimiser, None, None, state.updates)
        end, metrics = self.run_epochs(start, data, key, rate)
        return state._replace(
            policy=end.policy,
            auxiliary_optimiser=end.optimiser,
            auxiliary_metrics={name: metrics[name] for name in AUXILIARY_METRICS},
        )

    def distributions(self, policy: PolicyState, stored: Stored) -> Any:
        """Each with a row of its own in every parameter, even those that steps share."""

        def one_step(inputs: Any) -> Any:
            distribution = PPO.forward(self, policy, *inputs).policy
            shape = jax.tree.leaves(distribution)[0].shape
            return jax.tree.map(lambda x: jnp.broadcast_to(x, shape), distribution)

        return jax.lax.map(one_step, (stored.obs, stored.action_mask))

    def forward(self, policy: PolicyState, *inputs: Any, **options: Any) -> Outputs:
        outputs, critic_value = self.both_networks(policy, *inputs, **options)
        return outputs._replace(value=(outputs.value, critic_value))

    def loss(
        self, policy: PolicyState, outputs: Outputs, batch: Samples, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """In place of an action, each row has its distribution from before the phase."""
        before: Any = batch.action
        kl = before.kl_divergence(outputs.policy)
        auxiliary, critic = (self.value_loss(value, batch) for value in outputs.value)
        metrics = dict(zip(AUXILIARY_METRICS, (kl, auxiliary, critic), strict=True))
        return self.clone_coef * kl + auxiliary + critic, metrics


@functools.cache
def _auxiliary_phase_of(agent: type[PPG]) -> type[AuxiliaryPhase]:
    """It keeps what a subclass overrides, such as the optimiser and the value loss."""
    return type(f"{agent.__name__}AuxiliaryPhase", (AuxiliaryPhase, agent), {})
