"""The reference's table of episodes, and its graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from envs.pyre.options import DIFFICULTIES
from jaxrl.core.episode_log import EpisodeLog

WINDOW, MOST_POINTS = 20, 1000
BANDS = {"easy": "#e3f2df", "medium": "#fdf1d3", "hard": "#f9dcd9"}


class Evacuations(EpisodeLog):
    def columns(
        self, episodes: Mapping[str, np.ndarray], memory: Any
    ) -> tuple[dict[str, Sequence[Any]], Any]:
        new = np.array([episodes["return"], episodes["evacuated"]], float).round(4)
        recent = np.concatenate([memory or np.empty((2, 0)), new], axis=1)
        means = [_trailing_mean(row, WINDOW)[-new.shape[1] :].round(4).tolist() for row in recent]
        columns = {
            "difficulty": [DIFFICULTIES[int(number)] for number in episodes["difficulty"]],
            "reward": new[0].tolist(),
            "evacuated": new[1].astype(int).tolist(),
            "steps": episodes["length"].tolist(),
            "final_health": episodes["final_health"].tolist(),
            "reward_mean_20": means[0],
            "success_rate_20": means[1],
        }
        return columns, recent[:, 1 - WINDOW :].tolist()

    def draw(self, table: Mapping[str, Sequence[str]], evals: list[dict[str, float]]) -> Any:
        """Of the first seed. A long run's points are thinned, and its means taken over more."""
        from matplotlib.figure import Figure

        seeds = np.array(table["seed"], int)
        own = seeds == (seed := seeds.min())
        reward, success, steps = (
            np.array(table[name], float)[own] for name in ("reward", "evacuated", "timesteps")
        )
        stride = -(-len(reward) // MOST_POINTS)
        number, window = np.arange(1, len(reward) + 1)[::stride], WINDOW * -(-stride // 4)

        figure = Figure(figsize=(10, 5.5), layout="constrained")
        upper, lower = figure.subplots(2, sharex=True)
        mean = f"mean of {window:,}"
        upper.plot(number, reward[::stride], ".", markersize=3, color="0.55", label="episode")
        upper.plot(number, _trailing_mean(reward, window)[::stride], label=mean)
        lower.plot(number, _trailing_mean(success, window)[::stride], label=f"training, {mean}")
        if evals := [row for row in evals if row["seed"] == seed]:
            played = np.searchsorted(steps, [row["timesteps"] for row in evals], side="right")
            lower.plot(
                played, [row["eval_evacuated"] for row in evals], "o", label="evaluation, any stage"
            )
        for name, first, last in _bands(np.array(table["difficulty"])[own]):
            band = {"color": BANDS[name], "linewidth": 0, "zorder": 0}
            upper.axvspan(first + 0.5, last + 0.5, label=f"{name} stage", **band)
            lower.axvspan(first + 0.5, last + 0.5, **band)
        upper.set(ylabel="reward")
        lower.set(xlabel=f"episode of seed {seed}", ylabel="success rate", ylim=(-0.03, 1.03))
        lower.set_xlim(0.5, 1.01 * len(reward) + 0.5)
        for axes in (upper, lower):
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return figure


def _trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    sums, ends = np.concatenate([[0], values.cumsum()]), np.arange(1, len(values) + 1)
    starts = np.maximum(ends - window, 0)
    return (sums[ends] - sums[starts]) / (ends - starts)


def _bands(difficulties: np.ndarray) -> list[tuple[str, int, int]]:
    """From each difficulty's first episode to the next one's: later stages mix in earlier ones."""
    starts = sorted(np.unique(difficulties, return_index=True)[1].tolist())
    ends = [*starts[1:], len(difficulties)]
    return [(difficulties[first], first, last) for first, last in zip(starts, ends, strict=True)]
