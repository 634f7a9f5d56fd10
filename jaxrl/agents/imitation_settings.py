"""The settings of the agents that learn from demonstrations."""

from typing import Annotated, ClassVar

from jaxrl.errors import UserError
from jaxrl.settings import Count, NonNegative, Positive, Range, settings


@settings
class ImitationSettings:
    agent: ClassVar[str]
    free_on_resume: ClassVar[tuple[str, ...]] = ("data", "epochs")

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

    def check(self, num_envs: int, num_steps: int) -> None:
        """Nothing here depends on a rollout."""


@settings
class BCSettings(ImitationSettings):
    """The update. An example is one step."""

    agent: ClassVar[str] = "bc"


@settings
class DTSettings(ImitationSettings):
    """The transformer and its update. An example is the window that starts at one step."""

    agent: ClassVar[str] = "dt"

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

    def check(self, num_envs: int, num_steps: int) -> None:
        if self.token_size % self.attention_heads:
            raise UserError(
                f"{self.attention_heads} attention_heads cannot share a token_size of "
                f"{self.token_size} equally."
            )
