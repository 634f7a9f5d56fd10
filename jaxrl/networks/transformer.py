"""The Decision Transformer (Chen et al., 2021)."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.backend.platforms import in_32_bits
from jaxrl.core.distributions import Categorical
from jaxrl.core.environment import Observation
from jaxrl.core.normalisers import normalise_observation
from jaxrl.core.spaces import Discrete
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.base import Network
from jaxrl.networks.encoder import encode
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.policy import PolicyState, apply_method

small_normal = nn.initializers.normal(0.02)


class Design(NamedTuple):
    width: int
    layers: int
    heads: int
    context: int
    timesteps: int
    dropout: float
    return_scale: float
    target_return: float
    """What it is asked for when it plays."""
    counts_rewards: bool
    """Off, the return is success, which is only known at the end, so the request never changes."""


class Window(NamedTuple):
    """[batch, step] arrays. Tokens carry their own timestep, so padding may be on either side."""

    return_to_go: jax.Array
    state: jax.Array
    action: jax.Array
    timestep: jax.Array
    real: jax.Array


class History(NamedTuple):
    """The memory of running episodes, with the latest step last."""

    window: Window
    steps: jax.Array
    gathered: jax.Array


class Linear(nn.Module):
    size: int
    kernels: Kernels
    kernel_init: Any = small_normal

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.size))
        y = self.kernels.matmul(x.reshape(-1, x.shape[-1]), kernel)
        return (y + self.param("bias", nn.initializers.zeros, self.size)).reshape(*x.shape[:-1], -1)


class Block(nn.Module):
    """Attention and a feed-forward layer, each normalised after its residual."""

    design: Design
    kernels: Kernels

    @nn.compact
    def __call__(self, x: jax.Array, visible: jax.Array, training: bool) -> jax.Array:
        design, kernels = self.design, self.kernels
        drop, width = nn.Dropout(design.dropout, deterministic=not training), design.width
        mixed = Linear(3 * width, kernels, nn.initializers.glorot_uniform(), name="attend")(x)
        query, key, value = mixed.reshape(*x.shape[:2], 3, design.heads, -1).transpose(
            2, 0, 3, 1, 4
        )
        scores = query @ key.swapaxes(2, 3) * query.shape[-1] ** -0.5
        weights = drop(nn.softmax(jnp.where(visible[:, None], scores, -1e30)))
        heard = (weights @ value).swapaxes(1, 2).reshape(x.shape)
        x = nn.LayerNorm(1e-5)(x + drop(Linear(width, kernels, name="join")(heard)))
        hidden = nn.gelu(Linear(4 * width, kernels, name="widen")(x), approximate=False)
        return nn.LayerNorm(1e-5)(x + drop(Linear(width, kernels, name="narrow")(drop(hidden))))


class DecisionTransformer(Network):
    """Its memory is the window of its last steps."""

    design: Design
    kernels: Kernels
    torso: nn.Module | None = None

    __hash__ = Network.__hash__

    @nn.compact
    def state_tokens(self, obs: Observation, training: bool = False) -> jax.Array:
        return Linear(self.design.width, self.kernels, name="state")(encode(self, obs, training))

    @nn.compact
    def predict(self, window: Window, training: bool = False) -> jax.Array:
        """Each step's logits, read from its state token, which comes before its action."""
        design, space = self.design, self.spec.action
        assert isinstance(space, Discrete)

        def table(name: str, rows: int) -> jax.Array:
            return self.param(name, small_normal, (rows, design.width))

        wanted = window.return_to_go[..., None] / design.return_scale
        kinds = [
            Linear(design.width, self.kernels, name="return")(wanted),
            window.state,
            table("actions", space.n + 1)[window.action],  # The reference has this spare row.
        ]
        time = table("timesteps", design.timesteps).at[window.timestep].get(mode="clip")
        tokens = jnp.stack(kinds, axis=2) + time[:, :, None] + table("kinds", len(kinds))
        x = nn.LayerNorm(1e-5, name="norm")(jax.lax.collapse(tokens, 1, 3))
        x = nn.Dropout(design.dropout, deterministic=not training, name="dropout")(x)
        visible = jnp.tri(x.shape[1], dtype=bool) & window.real.repeat(len(kinds), axis=1)[:, None]
        for index in range(design.layers):
            x = Block(design, self.kernels, name=f"block_{index}")(x, visible, training)
        return Linear(space.n, self.kernels, name="policy")(x[:, 1 :: len(kinds)])

    @classmethod
    def in_place_of(cls, network: Network, **design: Any) -> "DecisionTransformer":
        """On the torso and the compute path of an agent's default network."""
        return cls(network.spec, network.options, Design(**design), network.kernels, network.torso)

    @nn.nowrap
    def on_windows(self, policy: PolicyState, batch: Any, key: jax.Array) -> Outputs:
        """In training mode, on windows whose steps lie one after another."""
        obs = normalise_observation(batch.obs, policy.observation_moments)

        def predict(network: DecisionTransformer, training: bool) -> jax.Array:
            states = network.state_tokens(obs, training)
            steps = Window(batch.return_to_go, states, batch.action, batch.timestep, batch.real)
            window = jax.tree.map(lambda x: x.reshape(-1, self.design.context, *x.shape[1:]), steps)
            return jax.lax.collapse(network.predict(window, training), 0, 2)

        logits, collections = apply_method(self, policy, key, method=predict)
        return Outputs(Categorical(logits), collections=collections)

    @nn.nowrap
    @in_32_bits
    def initial_memory(self, count: int) -> History:
        shape = count, self.design.context
        whole, state = jnp.zeros(shape, jnp.int32), jnp.zeros((*shape, self.design.width))
        window = Window(jnp.zeros(shape), state, whole, whole, jnp.zeros(shape, bool))
        return History(window, whole[:, 0], jnp.zeros(count))

    @nn.nowrap
    def remember_result(self, memory: History, action: Any, reward: Any) -> History:
        """The action joins the state that it answered."""
        window = memory.window._replace(action=memory.window.action.at[:, -1].set(action))
        return History(window, memory.steps, memory.gathered + reward * self.design.counts_rewards)

    def __call__(
        self,
        obs: Observation,
        mask: Any,
        memory: History,
        ended: None = None,
        training: bool = False,
    ) -> Outputs:
        steps, wanted = memory.steps, self.design.target_return - memory.gathered
        now = Window(wanted, self.state_tokens(obs), 0 * steps, steps, steps >= 0)
        window = jax.tree.map(
            lambda old, new: jnp.concatenate([old[:, 1:], new[:, None]], axis=1), memory.window, now
        )
        policy = Categorical(self.predict(window)[:, -1], mask)
        return Outputs(policy, memory=History(window, steps + 1, memory.gathered))
