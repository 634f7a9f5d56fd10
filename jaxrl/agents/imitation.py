"""Behavioural cloning and the Decision Transformer: both predict the actions of a data set."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.agents.imitation_settings import ImitationSettings
from jaxrl.agents.losses import Metrics
from jaxrl.agents.minibatches import sum_in_pieces
from jaxrl.agents.optimisers import clipped_adamw
from jaxrl.agents.policy import Network, PolicyState, forward, init_policy
from jaxrl.demonstrations.examples import Examples
from jaxrl.devices.layout import Layout
from jaxrl.distributions import Categorical
from jaxrl.networks.transformer import DecisionTransformer, Window
from jaxrl.normalisers import add_observations, normalise_observation


class ImitationState(NamedTuple):
    policy: PolicyState
    optimiser: optax.OptState
    batches: jax.Array


@struct.dataclass
class Imitation:
    """A pytree of the traced settings, with pure methods."""

    network: Network = struct.field(pytree_node=False)
    options: ImitationSettings
    layout: Layout = struct.field(pytree_node=False, default_factory=Layout)

    @property
    def context(self) -> int:
        return self.network.design.context if isinstance(self.network, DecisionTransformer) else 1

    def init(self, key: jax.Array, sample: Examples) -> ImitationState:
        """`sample` gives the observations' statistics."""
        policy = init_policy(self.network, key, self.options.obs_norm)
        moments = add_observations(sample.obs, sample.real * 1.0, policy.observation_moments)
        optimiser = clipped_adamw(self.options).init(policy.params)
        return ImitationState(policy._replace(observation_moments=moments), optimiser, jnp.int32(0))

    def logits(self, policy: PolicyState, batch: Examples, key: Any = None) -> jax.Array:
        """[example, step, action]. A key turns dropout on."""
        network, flat = self.network, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), batch.obs)
        if not isinstance(network, DecisionTransformer):
            return forward(network, policy, flat)[0][0][:, None]

        def predict(network: DecisionTransformer) -> jax.Array:
            states = network.state_tokens(normalise_observation(flat, policy.observation_moments))
            states = states.reshape(*batch.real.shape, -1)
            window = Window(batch.return_to_go, states, batch.action, batch.timestep, batch.real)
            return network.predict(window, training=key is not None)

        logits: Any = network.apply({"params": policy.params}, method=predict, rngs=key)
        return logits

    def learn(
        self, state: ImitationState, batch: Examples, progress: jax.Array, key: jax.Array
    ) -> tuple[ImitationState, Metrics]:
        """One gradient step, `progress` of the way through the budget."""
        options, params, kernels = self.options, state.policy.params, self.network.kernels

        def loss(params: Any, piece: tuple[Examples, jax.Array]) -> tuple[jax.Array, Metrics]:
            rows, own_key = piece[0], jax.random.fold_in(key, piece[1][0])
            logits = self.logits(state.policy._replace(params=params), rows, own_key)
            # Padding has no legal action, and an environment may have overruled its own mask.
            taken = jax.nn.one_hot(rows.action, logits.shape[-1], dtype=bool)
            policy = Categorical(logits, None if rows.mask is None else rows.mask | taken)
            terms = {
                "loss": -policy.log_prob(rows.action),
                "accuracy": policy.mode() == rows.action,
            }
            means = {name: (x * rows.real).sum() / batch.real.sum() for name, x in terms.items()}
            return means["loss"], means

        steps = kernels.micro_batch if self.network.spec.images else kernels.vector_batch
        gradient, metrics = sum_in_pieces(
            lambda piece: jax.grad(loss, has_aux=True)(params, piece),
            (batch, jnp.arange(len(batch.real))),
            steps and max(1, steps // self.context),
        )
        if options.anneal_by_epoch:
            progress = jnp.floor(progress * options.epochs) / options.epochs
        share = (1 + jnp.cos(jnp.pi * progress)) / 2 if options.anneal_lr else jnp.ones(())
        rate = options.learning_rate * share
        direction, optimiser = clipped_adamw(self.options).update(gradient, state.optimiser, params)
        params = jax.tree.map(lambda p, d: p - rate * d, params, direction)
        after = ImitationState(state.policy._replace(params=params), optimiser, state.batches + 1)
        return after, metrics | {"grad_norm": optax.tree.norm(gradient), "learning_rate": rate}
