"""Behavioural cloning: predicts the actions of a data set."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

import jaxrl as rl


class ImitationState(NamedTuple):
    policy: rl.PolicyState
    optimiser: optax.OptState
    batches: jax.Array
    extra: Any = None


class BC(rl.Agent):
    """Cloning's update. An example is one step."""

    experience = "demonstrations"
    preset_section = "bc"
    defaults: ClassVar[Mapping[str, Any]] = {"activation": "relu", "log_interval": 0}
    needs_discrete_actions = True
    needs_unread_parts = False
    free_on_resume: ClassVar[tuple[str, ...]] = ("data", "epochs")
    # The network keeps its value head, untrained, so that PPO can start from all of its tensors.

    data: str | None = None
    """A file from `python -m train.record`. Without one, the environment's oracle is recorded."""
    record_episodes: rl.Count = 1000
    """How many episodes the oracle then plays. Only its successes are kept."""
    data_checksum: str | None = None
    """Filled in by the run, so that it cannot resume on other data."""
    epochs: rl.Count = 10
    """The budget, in passes over the data. Logs count each example as a step."""
    batch_size: rl.Count = 256
    """Examples in each gradient step."""
    learning_rate: rl.NonNegative = 1e-3
    """AdamW's step size."""
    anneal_lr: bool = True
    """Lower the rate along a cosine toward 0 over the budget."""
    anneal_by_epoch: bool = False
    """Lower it only between epochs."""
    weight_decay: rl.NonNegative = 0.0
    """AdamW's decay, of every parameter."""
    adam_eps: rl.Positive = 1e-8
    """AdamW's ε."""
    max_grad_norm: rl.Positive = 1.0
    """Longer gradients are scaled down to this norm."""
    obs_norm: bool = True
    """Standardise observations that are not images with the data's statistics."""

    @property
    def window(self) -> int:
        """The steps in an example."""
        return 1

    @property
    def gradient_batch(self) -> int:
        return self.batch_size * self.window

    def init(self, key: jax.Array, num_envs: int) -> ImitationState:
        policy = self.init_policy(key)
        return ImitationState(policy, self.make_optimiser().init(policy.params), jnp.int32(0))

    def make_optimiser(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.max_grad_norm),
            optax.scale_by_adam(eps=self.adam_eps),
            optax.add_decayed_weights(self.weight_decay),
        )

    def loss(self, policy: Any, outputs: rl.Outputs, batch: rl.Batch, key: jax.Array) -> Any:
        logits = outputs.policy.logits
        # Padding has no legal action, and an environment may have overruled its own mask.
        taken = jax.nn.one_hot(batch.action, logits.shape[-1], dtype=bool)
        predicted = rl.Categorical(logits, None if batch.mask is None else batch.mask | taken)
        cross_entropy, right = -predicted.log_prob(batch.action), predicted.mode() == batch.action
        return cross_entropy, {"cross_entropy": cross_entropy, "accuracy": right}

    def update(
        self, state: ImitationState, batch: Any, key: jax.Array
    ) -> tuple[ImitationState, Any]:
        """One gradient step on [example, step] arrays."""
        rate = self._rate(state.batches / (self.total_updates * self.num_steps))
        rows = rl.Batch(**batch._asdict(), weight=batch.real * 1.0)
        policy, opt_state, metrics = rl.gradient_step(
            self, self.loss, state.policy, state.optimiser, rows, key,
            optimiser=self.make_optimiser(), rate=rate,
        )  # fmt: skip
        del metrics["loss"]
        state = state._replace(policy=policy, optimiser=opt_state, batches=state.batches + 1)
        return state, metrics | {"learning_rate": rate}

    def unused_settings(self) -> dict[str, str]:
        unused = {"record_episodes": "the data are given"} if self.data else {}
        return unused if self.anneal_lr else unused | {"anneal_by_epoch": "anneal_lr is off"}

    def _rate(self, progress: jax.Array) -> jax.Array:
        if self.anneal_by_epoch:
            progress = jnp.floor(progress * self.epochs) / self.epochs
        share = optax.cosine_decay_schedule(1.0, 1)(progress) if self.anneal_lr else jnp.ones(())
        return self.learning_rate * share
