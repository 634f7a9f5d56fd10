"""A curriculum: which task each episode plays, decided by greedy trials or by how training goes."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax


class Review(NamedTuple):
    state: Any
    frontier: jax.Array
    """The task being learnt, which videos show."""
    milestone: jax.Array
    """Whether to save a checkpoint that is never pruned."""
    finished: jax.Array
    """Whether training is complete. The seed is then frozen."""
    metrics: Mapping[str, jax.Array]
    """Scalars, which become a row of `curriculum.csv`."""


class Curriculum(abc.ABC):
    """Pure functions over a `state` that a seed's environments share, and one `per_env`."""

    interval: int | None = None
    """Steps between trials, each of which plays one greedy episode of every task for `review`.

    Without one there are no trials, and `follow` comes after every update.
    """

    @abc.abstractmethod
    def init(self) -> tuple[Any, Any]:
        """The first shared state, and one environment's own."""

    @abc.abstractmethod
    def choose(self, key: jax.Array, state: Any, per_env: Any) -> tuple[jax.Array, Any]:
        """The task of an environment's next episode, and its own state from then on."""

    def review(self, state: Any, stats: Mapping[str, jax.Array]) -> Review:
        """Takes in a trial: each of the environment's episode statistics, task by task."""
        raise NotImplementedError

    def follow(self, state: Any, episodes: Mapping[str, Any], progress: jax.Array) -> Review:
        """Takes in a rollout, and the share of the budget that is used.

        `episodes` has [time, environment] arrays: `ended`, `return`, `length` and each statistic.
        """
        raise NotImplementedError

    def episode_stats(self, per_env: Any, episode_return: jax.Array) -> dict[str, jax.Array]:
        """More statistics of a training episode."""
        return {}

    def remark(self, row: Mapping[str, float]) -> str | None:
        """What to tell the user of a review's metrics."""
        return None

    def tracked(self, row: Mapping[str, float]) -> dict[str, Any]:
        """A review's metrics as W&B gets them, which may include text."""
        return dict(row)
