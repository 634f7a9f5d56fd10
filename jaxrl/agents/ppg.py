"""Phasic policy gradient (Cobbe et al., 2021): PPO with a separate critic, and auxiliary phases.

The policy's network never fits values while it is improved. Every so often it learns them from all
the stored rollouts, and is held to its own policy meanwhile.
"""

from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

import jaxrl as rl

CRITIC = "critic"  # Where in the policy's weights the critic's are.
AUXILIARY_METRICS = ("clone_kl", "auxiliary_value_loss", "critic_value_loss")


class Stored(NamedTuple):
    """A policy phase's rollouts, end to end in time. Images stay uint8."""

    obs: Any
    action_mask: Any
    target: jax.Array
    valid: jax.Array


class PPGState(NamedTuple):
    policy: rl.PolicyState
    optimiser: Any
    estimator: Any
    reward_scale: Any
    updates: jax.Array
    extra: Any
    replay: Stored | None
    auxiliary_optimiser: Any
    auxiliary_metrics: dict[str, jax.Array]
    """The latest auxiliary phase's."""


class PPG(rl.PPO):
    """PPG's update."""

    preset_subsection = "ppg"
    without_settings = ("sequence_length",)
    needs_next_obs = needs_unread_parts = False

    critic: Literal["dual", "detached"] = "dual"
    """A second network, or a linear head that reads the first's features and cannot change them."""
    phase_updates: rl.Count = 32
    """Rollouts in a policy phase. All are kept for the auxiliary phase that follows it."""
    auxiliary_epochs: rl.Count = 6
    """That phase's passes over them."""
    auxiliary_minibatches: rl.Count = 16
    """Its gradient steps in each pass, for each rollout."""
    clone_coef: rl.NonNegative = 1.0
    """β, the weight of the KL divergence that holds the policy still in that phase."""
    save_replay: Literal["auto", "always", "exit", "never"] = "auto"
    """The kept rollouts: with each checkpoint (auto, always), only at the end, or never."""

    def init_policy(self, key: jax.Array) -> rl.PolicyState:
        """The critic has weights of its own, and the network's value heads are auxiliary."""
        policy_key, critic_key = jax.random.split(key)
        policy = super().init_policy(policy_key)
        if policy.collections:
            raise rl.UserError("PPG's networks cannot have variables such as BatchNorm's.")
        if self.critic == "dual":
            critic = super().init_policy(critic_key).params
        else:
            inputs = self.spec.observation_shapes(1), self.spec.mask_shape(1)
            features = jax.eval_shape(super().forward, policy, *inputs).features
            if features is None:
                raise rl.UserError("A detached critic needs a network whose Outputs have features.")
            critic = self._critic_head().init(critic_key, jnp.zeros_like(features))["params"]
        return policy._replace(params=policy.params | {CRITIC: critic})

    def init(self, key: jax.Array, num_envs: int) -> Any:
        state = super().init(key, num_envs)
        rows = self.phase_updates * self.num_steps, num_envs
        inputs = self.spec.observation_shapes(*rows), self.spec.mask_shape(*rows)
        obs, mask = jax.tree.map(jnp.zeros_like, inputs)
        stored = Stored(obs, mask, jnp.zeros((*rows, self.value_heads)), jnp.zeros(rows))
        return PPGState(
            *state._replace(replay=stored),
            auxiliary_optimiser=self.make_optimiser().init(state.policy.params),
            auxiliary_metrics={name: jnp.float32(jnp.nan) for name in AUXILIARY_METRICS},
        )

    def forward(self, policy: rl.PolicyState, *inputs: Any, **options: Any) -> rl.Outputs:
        """Its `value` is the critic's, and its `extra` the policy's network's auxiliary value."""
        outputs, critic = super().forward(policy, *inputs, **options), policy.params[CRITIC]
        if self.critic == "dual":
            value = super().forward(policy._replace(params=critic), *inputs, **options).value
        else:
            features = jax.lax.stop_gradient(outputs.features)
            value = self._critic_head().apply({"params": critic}, features)
        return outputs._replace(value=value, extra=outputs.value)

    def auxiliary_loss(self, policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: Any) -> Any:
        kl = batch.before.kl_divergence(outputs.policy)
        # A value that was recorded as its own target leaves `value_clip` nothing to limit.
        auxiliary, critic = (
            self.value_loss(value, batch._replace(value=batch.target))
            for value in (outputs.extra, outputs.value)
        )
        metrics = dict(zip(AUXILIARY_METRICS, (kl, auxiliary, critic), strict=True))
        return self.clone_coef * kl + auxiliary + critic, metrics

    def update(self, state: Any, rollout: rl.Rollout, key: jax.Array) -> tuple[Any, Any]:
        place = state.updates % self.phase_updates

        def write(rows: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(
                rows, new.astype(rows.dtype), place * len(new), 0
            )

        target = self.estimate(state, rollout)[1].target
        new = Stored(rollout.obs, rollout.action_mask, target, rollout.valid)
        stored = jax.tree.map(write, state.replay, new)
        policy_key, auxiliary_key = jax.random.split(key)
        state, metrics = super().update(state._replace(replay=None), rollout, policy_key)

        def auxiliary_phase(_: jax.Array, state: PPGState) -> PPGState:
            return self._auxiliary_phase(state, stored, auxiliary_key, metrics["learning_rate"])

        phase_ends = place == self.phase_updates - 1
        state = rl.repeat_if(phase_ends, 1, auxiliary_phase, state, cheap_to_waste=False)
        return state._replace(replay=stored), metrics | state.auxiliary_metrics

    def _auxiliary_phase(self, state: PPGState, stored: Stored, key: Any, rate: Any) -> PPGState:
        def distribution(obs: Any, mask: Any) -> Any:
            """With a row of its own in every parameter, even those that the rows share."""
            policy = self.forward(state.policy, obs, mask).policy
            shape = jax.tree.leaves(policy)[0].shape
            return jax.tree.map(lambda x: jnp.broadcast_to(x, shape), policy)

        before = self.map_steps(distribution, stored.obs, stored.action_mask)
        data = rl.Batch(**stored._asdict(), before=before, weight=stored.valid)
        start = state._replace(optimiser=state.auxiliary_optimiser)
        end, metrics = rl.fit(
            self, self.auxiliary_loss, start, data, key, rate=rate, epochs=self.auxiliary_epochs,
            minibatches=self.auxiliary_minibatches * self.phase_updates,
        )  # fmt: skip
        return state._replace(
            policy=end.policy,
            auxiliary_optimiser=end.optimiser,
            auxiliary_metrics={name: metrics[name] for name in AUXILIARY_METRICS},
        )

    def _critic_head(self) -> nn.Dense:
        return nn.Dense(self.value_heads, kernel_init=nn.initializers.zeros)

    def check(self) -> None:
        if self.recurrent:
            raise rl.UserError("PPG has no recurrent form.")
        super().check()
        if self.auxiliary_minibatches > (size := self.num_envs * self.num_steps):
            raise rl.UserError(f"auxiliary_minibatches is more than a rollout's {size:,} steps.")
