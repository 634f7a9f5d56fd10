"""PPO with auxiliary phases, in which it learns again from all the rollouts since the last."""

from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp

import jaxrl as rl


class Stored(NamedTuple):
    """A policy phase's rollouts, end to end in time. Images stay uint8."""

    obs: Any
    action_mask: Any
    target: jax.Array
    valid: jax.Array


class PhasicState(NamedTuple):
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


class Phasic(rl.PPO):
    """The base of PPG and DCPG. A subclass writes `auxiliary_loss`, and names its metrics."""

    without_settings: ClassVar[tuple[str, ...]] = ("sequence_length",)
    needs_next_obs = needs_unread_parts = False
    auxiliary_metrics: ClassVar[tuple[str, ...]] = ()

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

    def init(self, key: jax.Array, num_envs: int) -> Any:
        state = super().init(key, num_envs)
        rows = self.phase_updates * self.num_steps, num_envs
        inputs = self.spec.observation_shapes(*rows), self.spec.mask_shape(*rows)
        obs, mask = jax.tree.map(jnp.zeros_like, inputs)
        stored = Stored(obs, mask, jnp.zeros((*rows, self.value_heads)), jnp.zeros(rows))
        return PhasicState(
            *state._replace(replay=stored),
            auxiliary_optimiser=self.make_optimiser().init(state.policy.params),
            auxiliary_metrics={name: jnp.float32(jnp.nan) for name in self.auxiliary_metrics},
        )

    def auxiliary_loss(self, policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: Any) -> Any:
        """The batch has the value `target` as first computed, and the policy `before` the phase."""
        raise NotImplementedError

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

        def auxiliary_phase(_: jax.Array, state: PhasicState) -> PhasicState:
            return self._auxiliary_phase(state, stored, auxiliary_key, metrics["learning_rate"])

        phase_ends = place == self.phase_updates - 1
        state = rl.repeat_if(phase_ends, 1, auxiliary_phase, state, cheap_to_waste=False)
        return state._replace(replay=stored), metrics | state.auxiliary_metrics

    def _auxiliary_phase(
        self, state: PhasicState, stored: Stored, key: Any, rate: Any
    ) -> PhasicState:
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
            auxiliary_metrics={name: metrics[name] for name in self.auxiliary_metrics},
        )

    def check(self) -> None:
        if self.recurrent:
            raise rl.UserError(f"{self.algo.upper()} has no recurrent form.")
        super().check()
        if self.auxiliary_minibatches > (size := self.num_envs * self.num_steps):
            raise rl.UserError(f"auxiliary_minibatches is more than a rollout's {size:,} steps.")
