"""The Decision Transformer (Chen et al., 2021): cloning, given the past and a return to aim at."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import flax.linen as nn
import jax

import jaxrl as rl


class DT(rl.BC):
    """The transformer and its update. An example is the window that starts at one step."""

    preset_section = "dt"
    needs_unread_parts = False
    defaults: ClassVar[Mapping[str, Any]] = {"activation": "tanh"}

    batch_size = 64
    epochs = 2
    context: rl.Count = 8
    """Steps in a window."""
    token_size: rl.Count = 64
    """The transformer's width."""
    transformer_layers: rl.Count = 2
    """Its depth."""
    attention_heads: rl.Count = 2
    """In each layer."""
    timestep_embeddings: rl.Count = 200
    """Steps of an episode that are told apart; later ones share the last."""
    dropout: Annotated[float, rl.Range(0, 0.99)] = 0.0
    """Of tokens, attention weights, hidden units and residual branches."""
    target_return: float | None = None
    """The return to ask for when playing; by default the best in the data."""
    return_scale: rl.Positive | None = None
    """Returns are divided by this; by default the largest in the data."""

    @property
    def window(self) -> int:
        return self.context

    def build_network(self, torso: nn.Module) -> nn.Module:
        return rl.DecisionTransformer.in_place_of(
            self.network,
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

    def outputs_for(self, policy: rl.PolicyState, batch: rl.Batch, key: jax.Array) -> rl.Outputs:
        return self.network.on_windows(policy, batch, key)

    def check(self) -> None:
        if self.token_size % self.attention_heads:
            raise rl.UserError(
                f"{self.attention_heads} attention_heads cannot share a token_size of "
                f"{self.token_size} equally."
            )
