"""Behavioural cloning and the Decision Transformer: both predict the actions of a data set."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.agent import Agent
from jaxrl.agents.demonstrations.examples import Examples
from jaxrl.agents.minibatches import flatten_batch, piece_rows, sum_in_pieces
from jaxrl.agents.optimisers import clipped_adamw, descend
from jaxrl.core.distributions import Categorical
from jaxrl.core.errors import UserError
from jaxrl.core.experience import Metrics
from jaxrl.core.normalisers import normalise_observation
from jaxrl.core.settings import Count, NonNegative, Positive, Range
from jaxrl.networks.policy import PolicyState, apply_method
from jaxrl.networks.transformer import DecisionTransformer, Design, Window


class ImitationState(NamedTuple):
    policy: PolicyState
    optimiser: optax.OptState
    batches: jax.Array


class BC(Agent):
    """Cloning's update. An example is one step."""

    experience = "demonstrations"
    preset_section = "bc"
    defaults: ClassVar[Mapping[str, Any]] = {"activation": "relu", "log_interval": 0}
    needs_discrete_actions = True
    free_on_resume: ClassVar[tuple[str, ...]] = ("data", "epochs")
    # The network keeps its value head, untrained, so that PPO can start from all of its tensors.

    data: str | None = None
    """A file from `python -m train.record`. Without one, the environment's oracle is recorded."""
    record_episodes: Count = 1000
    """How many episodes the oracle then plays. Only its successes are kept."""
    data_checksum: str | None = None
    """Filled in by the run, so that it cannot resume on other data."""
    epochs: Count = 10
    """The budget, in passes over the data. Logs count each example as a step."""
    batch_size: Count = 256
    """Examples in each gradient step."""
    learning_rate: NonNegative = 1e-3
    """AdamW's step size."""
    anneal_lr: bool = True
    """Lower the rate along a cosine toward 0 over the budget."""
    anneal_by_epoch: bool = False
    """Lower it only between epochs."""
    weight_decay: NonNegative = 0.0
    """AdamW's decay, of every parameter."""
    adam_eps: Positive = 1e-8
    """AdamW's ε."""
    max_grad_norm: Positive = 1.0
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
        return ImitationState(policy, clipped_adamw(self).init(policy.params), jnp.int32(0))

    def logits(self, policy: PolicyState, batch: Examples, key: Any) -> tuple[jax.Array, Any]:
        """[example, step, action], and the network's collections. A key turns training on."""
        outputs = self.forward(policy, flatten_batch(batch.obs), key=key)
        return outputs.policy.logits[:, None], outputs.collections

    def update(
        self, state: ImitationState, batch: Examples, key: jax.Array
    ) -> tuple[ImitationState, Metrics]:
        """One gradient step."""
        policy = state.policy

        def loss(params: Any, rows: Examples, indices: jax.Array) -> tuple[jax.Array, Any]:
            own_key = jax.random.fold_in(key, indices[0])
            logits, collections = self.logits(policy._replace(params=params), rows, own_key)
            # Padding has no legal action, and an environment may have overruled its own mask.
            taken = jax.nn.one_hot(rows.action, logits.shape[-1], dtype=bool)
            predicted = Categorical(logits, None if rows.mask is None else rows.mask | taken)
            terms = {
                "cross_entropy": -predicted.log_prob(rows.action),
                "accuracy": predicted.mode() == rows.action,
            }
            means = {name: (x * rows.real).sum() / batch.real.sum() for name, x in terms.items()}
            return means["cross_entropy"], (means, collections)

        gradient, (metrics, collections) = sum_in_pieces(
            lambda piece: jax.grad(loss, has_aux=True)(policy.params, *piece),
            (batch, jnp.arange(len(batch.real))),
            piece_rows(self.network, policy, self.window),
        )
        rate = self._rate(state.batches / (self.total_updates * self.num_steps))
        direction, optimiser = clipped_adamw(self).update(gradient, state.optimiser, policy.params)
        params = descend(policy.params, direction, rate)
        policy = policy._replace(params=params, collections=collections)
        metrics |= {"grad_norm": optax.tree.norm(gradient), "learning_rate": rate}
        return ImitationState(policy, optimiser, state.batches + 1), metrics

    def unused_settings(self) -> dict[str, str]:
        unused = {"record_episodes": "the data are given"} if self.data else {}
        return unused if self.anneal_lr else unused | {"anneal_by_epoch": "anneal_lr is off"}

    def _rate(self, progress: jax.Array) -> jax.Array:
        if self.anneal_by_epoch:
            progress = jnp.floor(progress * self.epochs) / self.epochs
        share = (1 + jnp.cos(jnp.pi * progress)) / 2 if self.anneal_lr else jnp.ones(())
        return self.learning_rate * share


class DT(BC):
    """The transformer and its update. An example is the window that starts at one step."""

    preset_section = "dt"
    defaults: ClassVar[Mapping[str, Any]] = {"activation": "tanh"}

    batch_size = 64
    epochs = 2
    context: Count = 8
    """Steps in a window."""
    token_size: Count = 64
    """The transformer's width."""
    transformer_layers: Count = 2
    """Its depth."""
    attention_heads: Count = 2
    """In each layer."""
    timestep_embeddings: Count = 200
    """Steps of an episode that are told apart; later ones share the last."""
    dropout: Annotated[float, Range(0, 0.99)] = 0.0
    """Of tokens, attention weights, hidden units and residual branches."""
    target_return: float | None = None
    """The return to ask for when playing; by default the best in the data."""
    return_scale: Positive | None = None
    """Returns are divided by this; by default the largest in the data."""

    @property
    def window(self) -> int:
        return self.context

    def build_network(self, torso: nn.Module) -> nn.Module:
        design = Design(
            width=self.token_size,
            layers=self.transformer_layers,
            heads=self.attention_heads,
            context=self.context,
            timesteps=self.timestep_embeddings,
            dropout=self.dropout,
            return_scale=self.return_scale or 1.0,
            target_return=self.target_return or 0.0,
            counts_rewards=not self.setup.has_goal,
        )
        plain = self.network
        return DecisionTransformer(self.spec, plain.options, design, plain.kernels, plain.torso)

    def logits(self, policy: PolicyState, batch: Examples, key: Any) -> tuple[jax.Array, Any]:
        obs = normalise_observation(flatten_batch(batch.obs), policy.observation_moments)

        def predict(network: DecisionTransformer, training: bool) -> jax.Array:
            states = network.state_tokens(obs, training).reshape(*batch.real.shape, -1)
            window = Window(batch.return_to_go, states, batch.action, batch.timestep, batch.real)
            return network.predict(window, training)

        return apply_method(self.network, policy, key, method=predict)

    def check(self) -> None:
        if self.token_size % self.attention_heads:
            raise UserError(
                f"{self.attention_heads} attention_heads cannot share a token_size of "
                f"{self.token_size} equally."
            )
