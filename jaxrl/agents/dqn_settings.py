"""DQN's settings. A tick is one step of all the environments."""

import math
from typing import Annotated, ClassVar, Literal

from jaxrl.errors import UserError
from jaxrl.settings import Count, Fraction, Index, NonNegative, Positive, Range, settings


@settings
class DQNSettings:
    """The update. A tick is one step of all the environments."""

    agent: ClassVar[str] = "dqn"

    double: bool = True
    """Choose the next action with the online network, and value it with the target."""
    dueling: bool = True
    """Q is a state's value plus each action's advantage."""
    n_step: Annotated[int, Range(1, 100)] = 3
    """Rewards in each return."""
    prioritised: bool = False
    """Draw records by their last error, instead of evenly."""
    priority_alpha: Fraction = 0.6
    """The power of the error that is a priority."""
    priority_beta: Fraction = 0.4
    """The first power of the importance weights."""
    beta_fraction: Fraction = 1.0
    """The share of the budget over which that rises to 1."""
    replay_size: Count = 100_000
    """Steps kept, over all environments."""
    save_replay: Literal["auto", "always", "exit", "never"] = "auto"
    """With each checkpoint, or only when the run ends or stops. auto: always, up to 256 MB."""
    batch_size: Count = 64
    """Records in each gradient step."""
    learning_starts: Index = 1000
    """Steps in the replay before learning begins; at least a batch."""
    train_interval: Count = 1
    """Ticks between updates."""
    gradient_steps: Count = 1
    """Gradient steps in each update."""
    target_interval: Count = 250
    """Ticks between copies to the target network."""
    learning_rate: NonNegative = 5e-4
    """AdamW's step size."""
    anneal_lr: bool = True
    """Lower the rate in a straight line toward 0 over the budget."""
    warmup_ticks: Index = 0
    """Ticks over which the rate first rises from 0."""
    weight_decay: NonNegative = 0.0
    """AdamW's decay, of every parameter."""
    adam_eps: Positive = 1e-8
    """AdamW's ε."""
    max_grad_norm: Positive = 10.0
    """Longer gradients are scaled down to this norm."""
    gamma: Fraction = 0.99
    """The discount γ, unless the environment sets its own."""
    reward_scale: Positive = 1.0
    """Returns are divided by this."""
    value_limit: Positive | None = None
    """Returns, next values and targets are clipped to within this of 0."""
    obs_norm: bool = True
    """Standardise observations that are not images with running statistics."""
    epsilon_start: Fraction = 1.0
    """The first chance of a random action."""
    epsilon_end: Fraction = 0.05
    """The last."""
    exploration_fraction: Fraction = 0.2
    """The share of the budget over which it falls, in a straight line."""
    epsilon_ticks: Positive | None = None
    """Let it fall exponentially instead, with this time constant."""
    boost_after: Count | None = None
    """Explore more once the mean return has set no record for this many episodes an environment."""

    def slots(self, num_envs: int) -> int:
        return math.ceil(self.replay_size / num_envs)

    def check(self, num_envs: int, num_steps: int) -> None:
        if num_steps % self.train_interval:
            raise UserError(
                f"train_interval is {self.train_interval}, which does not divide num_steps "
                f"{num_steps}, the ticks between looks at the run."
            )
        if self.epsilon_end > self.epsilon_start:
            raise UserError("epsilon_end is above epsilon_start, but exploration only ever falls.")
        if self.batch_size > self.replay_size:
            raise UserError(f"batch_size is above replay_size, which is {self.replay_size:,}.")
