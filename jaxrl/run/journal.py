"""Turns the metrics of each update into the rows of `train.csv` and `evals.csv`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.rollout.evaluation import Episodes

type Row = dict[str, Any]


@dataclasses.dataclass
class Tally:
    """One seed's episodes since its last row."""

    episodes: int = 0
    return_sum: float = 0.0
    length_sum: float = 0.0

    def take(self, metrics: dict[str, float]) -> None:
        """Moves the episode totals out of an update's metrics."""
        self.episodes += int(metrics.pop("episodes"))
        self.return_sum += metrics.pop("return_sum")
        self.length_sum += metrics.pop("length_sum")

    def columns(self) -> Row:
        return {
            "episode_return": self.return_sum / self.episodes if self.episodes else None,
            "episode_length": self.length_sum / self.episodes if self.episodes else None,
            "episodes": self.episodes,
        }


def train_row(
    seed: int, update: int, steps: int, tally: Tally, metrics: Mapping[str, float], sps: float
) -> Row:
    timings = {name: value for name, value in metrics.items() if name.endswith("_sec")}
    learning = {name: value for name, value in metrics.items() if name not in timings}
    position = {"seed": seed, "update": update, "timesteps": steps}
    return {**position, **tally.columns(), **learning, "sps": sps, **timings}


def eval_row(seed: int, steps: int, episodes: Episodes) -> Row:
    returns = np.asarray(episodes.returns, float)
    return {
        "seed": seed,
        "timesteps": steps,
        "eval_mean": float(returns.mean()),
        "eval_std": float(returns.std()),
        "eval_length": float(np.mean(episodes.lengths)),
    }
