"""An environment's own table of every training episode, and its graph."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


class EpisodeLog(abc.ABC):
    @abc.abstractmethod
    def columns(
        self, episodes: Mapping[str, np.ndarray], memory: Any
    ) -> tuple[dict[str, Sequence[Any]], Any]:
        """The rows of episodes that have just ended, given their `return`, `length` and statistics.

        `memory` is None at first, and then what the last call returned. It is saved as JSON.
        """

    @abc.abstractmethod
    def draw(self, table: Mapping[str, Sequence[str]], evals: list[dict[str, float]]) -> Any:
        """A Matplotlib figure of the whole table, as read back, and of the run's evaluations."""
