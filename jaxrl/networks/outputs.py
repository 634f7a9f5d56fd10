"""What every network gives."""

from typing import Any, NamedTuple


class Outputs(NamedTuple):
    """A network's outputs for a batch of observations."""

    policy: Any
    """A distribution over actions. In a Q network its logits are the Q values."""
    value: Any = None
    """[batch, head]"""
    features: Any = None
    """[batch, features]: what the torso gave to the heads."""
    memory: Any = None
    """A recurrent network's, afterwards."""
    collections: Any = None
    """Flax's variables other than `params`, such as BatchNorm's statistics, afterwards."""
    extra: Any = None
    """Anything else that a loss needs."""
