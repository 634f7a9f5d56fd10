"""What an advantage estimator takes and gives."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import jax

from jaxrl.support.settings import settings


class Transitions(NamedTuple):
    """A rollout as [time, environment] arrays; values have a last axis of heads."""

    reward: jax.Array
    discount: jax.Array
    """γ, or 0 where nothing is to be bootstrapped."""
    ended: jax.Array
    """The step was its episode's last, so no trace runs past it."""
    value: jax.Array
    next_value: jax.Array
    """The value of what the step led to: at a time limit, the episode's final observation."""
    valid: jax.Array
    """1 for a real step and 0 for padding."""


class Estimate(NamedTuple):
    """What an `Estimator` makes of a rollout."""

    advantage: jax.Array
    """[time, environment], not yet standardised."""
    target: jax.Array
    """[time, environment, head]: what each value head is trained toward."""
    metrics: Mapping[str, jax.Array] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Estimator(abc.ABC):
    """A subclass is a frozen dataclass. Its annotated fields become settings of the run."""

    algo: ClassVar[str]
    """The method's name in summaries and reports; by default the class's, in lower case."""

    def __init_subclass__(cls) -> None:
        cls.algo = vars(cls).get("algo", cls.__name__.lower())
        settings(cls)

    @property
    def head_weights(self) -> tuple[float, ...]:
        """One entry for each value head: its share of the value loss."""
        return (1.0,)

    def init(self) -> Any:
        """State carried from one rollout to the next."""
        return None

    @abc.abstractmethod
    def __call__(self, state: Any, steps: Transitions) -> tuple[Any, Estimate]: ...

    def summary(self) -> dict[str, Any]:
        """Extra entries for `summary.json`."""
        return {}

    def remark(self, metrics: Mapping[str, float]) -> str | None:
        """Something the user should know about a logged row. Repeats are shown once."""
        return None
