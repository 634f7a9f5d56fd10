"""Turns metrics into the rows of `train.csv` and `evals.csv`, and passes them on to the tracker."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.curriculum import Curriculum
from jaxrl.core.episode_log import EpisodeLog
from jaxrl.run.logging.tables import append_columns, append_row
from jaxrl.run.logging.tracking import Tracker
from jaxrl.run.storage.folder import RunFolder
from jaxrl.runners.play.evaluation import Episodes

type Row = dict[str, Any]
type Callback = Callable[[str, Row], object]
"""Takes the name of a log, and a row that has just been written to it."""


@dataclasses.dataclass
class Tally:
    """One seed's episodes since its last row, and how many came before."""

    episodes: int = 0
    return_sum: float = 0.0
    length_sum: float = 0.0
    earlier_episodes: int = 0
    stats: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """The sum and the count of each of the environment's own statistics."""
    log_memory: Any = None
    """What the environment's episode log carries from one rollout to the next."""

    def take(self, metrics: dict[str, Any]) -> None:
        """Moves the episode totals out of an update's metrics."""
        self.episodes += int(metrics.pop("episodes"))
        self.return_sum += metrics.pop("return_sum")
        self.length_sum += metrics.pop("length_sum")
        for name, (total, count) in metrics.pop("stat_totals").items():
            before = self.stats.get(name, [0.0, 0])
            self.stats[name] = [before[0] + total, before[1] + count]

    def flush(self) -> Row:
        count = self.episodes
        columns = {
            "episode_return": self.return_sum / count if count else None,
            "episode_length": self.length_sum / count if count else None,
            "episodes": count,
            **{
                f"episode_{name}": total / n if n else None
                for name, (total, n) in self.stats.items()
            },
        }
        self.earlier_episodes += count
        self.episodes, self.return_sum, self.length_sum, self.stats = 0, 0.0, 0.0, {}
        return columns


@dataclasses.dataclass
class Clock:
    """Seconds that the whole run has taken, over all the times it was started."""

    earlier_sec: float = 0.0
    compile_sec: float = 0.0
    bookkeeping_sec: float = 0.0
    """Training waited this long for logging and saving."""
    started: float = dataclasses.field(default_factory=time.perf_counter)

    def totals(self) -> dict[str, float]:
        return {
            "elapsed_sec": self.earlier_sec + time.perf_counter() - self.started,
            "compile_sec": self.compile_sec,
            "bookkeeping_sec": self.bookkeeping_sec,
        }

    def carry_on(self, totals: Mapping[str, float]) -> None:
        self.earlier_sec, self.bookkeeping_sec = totals["elapsed_sec"], totals["bookkeeping_sec"]
        self.compile_sec += totals["compile_sec"]


@dataclasses.dataclass
class Logger:
    folder: RunFolder
    tracker: Tracker
    clock: Clock
    writes: bool
    """Of a run's processes, only the first does."""
    callback: Callback | None = None

    def log_training(
        self, position: Row, tally: Tally, metrics: Mapping[str, float], sps: float
    ) -> Row:
        timings = {name: value for name, value in metrics.items() if name.endswith("_sec")}
        learning = {name: value for name, value in metrics.items() if name not in timings}
        row = {**position, **tally.flush(), **learning, "sps": sps, **timings}
        if not self.writes:
            return row
        self._append(self.folder.train_log, row)
        hours = self.clock.totals()["elapsed_sec"] / 3600
        self.tracker.log({**row, "episode_number": tally.earlier_episodes, "elapsed_hours": hours})
        return row

    def log_episodes(
        self, seed: int, steps: int, tally: Tally, table: Mapping[str, Any], log: EpisodeLog
    ) -> None:
        """Comes before the tally takes them, so that it still numbers them."""
        ended, first = table["ended"], tally.earlier_episodes + tally.episodes + 1
        if not self.writes or not (count := int(ended.sum())):
            return
        episodes = {name: values[ended] for name, values in table.items()}
        columns, tally.log_memory = log.columns(episodes, tally.log_memory)
        position = {"seed": [seed] * count, "timesteps": [steps] * count}
        numbered = {"episode": range(first, first + count), **columns, **position}
        append_columns(self.folder.episode_log, numbered)

    def log_evaluation(
        self, seed: int, steps: int, episodes: Episodes, on_train_levels: Episodes | None = None
    ) -> None:
        returns = np.asarray(episodes.returns, float)
        row = {
            "seed": seed,
            "timesteps": steps,
            "eval_mean": float(returns.mean()),
            "eval_std": float(returns.std()),
            "eval_length": float(np.mean(episodes.lengths)),
            **{f"eval_{name}": mean for name, mean in episodes.mean_stats().items()},
        }
        if on_train_levels:
            row["eval_train_mean"] = float(np.mean(on_train_levels.returns, dtype=float))
            row |= {f"eval_train_{k}": x for k, x in on_train_levels.mean_stats().items()}
        self._append(self.folder.eval_log, row)
        self.tracker.log(row)

    def log_trial(self, seed: int, steps: int, metrics: Row, curriculum: Curriculum) -> None:
        if not self.writes:
            return
        position, numbers = (
            {"seed": seed, "timesteps": steps},
            {k: v + 0 for k, v in metrics.items()},
        )
        self._append(self.folder.curriculum_log, position | numbers)
        self.tracker.log(
            position | {f"curriculum/{k}": v for k, v in curriculum.tracked(numbers).items()}
        )

    def log_video(self, seed: int, steps: int, path: Path) -> None:
        self.tracker.log({"seed": seed, "timesteps": steps, "video/greedy": path})

    def _append(self, log: Path, row: Row) -> None:
        append_row(log, row)
        if self.callback:
            self.callback(log.stem, dict(row))
