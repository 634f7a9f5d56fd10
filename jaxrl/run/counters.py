"""The loop's own counters."""

import dataclasses
from typing import Any

from jaxrl.run.logging.logger import Tally
from jaxrl.runners.settings import RunSettings


@dataclasses.dataclass
class Counters:
    """How far a group of seeds has come. A checkpoint's note holds it."""

    tallies: list[Tally]
    update: int = 0
    train_sec: float = 0.0
    shared_sec: float = 0.0
    """The part of `train_sec` that counts as the time of other seeds, which trained meanwhile."""
    milestones: list[int] = dataclasses.field(default_factory=list)
    """The steps whose checkpoints are never pruned."""
    completed_at: dict[str, int] = dataclasses.field(default_factory=dict)
    """For each seed that has completed its curriculum, the step. JSON's keys are text."""
    padding: dict[str, int] = dataclasses.field(default_factory=dict)
    """For each seed, the steps of the budget that only filled out whole episodes."""
    best: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    """With keep_best, each seed's best score, and the step that it came at."""
    failed_at: dict[str, int] = dataclasses.field(default_factory=dict)
    """For each seed that diverged while others went on, the last step that it learnt from."""
    unevaluated: list[int] = dataclasses.field(default_factory=list)
    """The seeds whose evaluation at this step has yet to succeed."""
    replay_lost_at: list[int] = dataclasses.field(default_factory=list)
    """The steps from which it resumed with an empty replay, since none was saved there."""

    @property
    def ended_at(self) -> dict[str, int]:
        return self.completed_at | self.failed_at

    @property
    def best_steps(self) -> list[int]:
        return [step for _, step in self.best.values()]

    def timesteps(self, seed: int, run: RunSettings) -> int:
        """The real steps that a seed has learnt from."""
        used = self.ended_at.get(str(seed), self.update * run.steps_per_update)
        return used - self.padding.get(str(seed), 0)

    @property
    def complete(self) -> bool:
        return len(self.ended_at) == len(self.tallies)

    def has_more(self, run: RunSettings) -> bool:
        return self.update < run.total_updates and not self.complete

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> "Counters":
        saved = note["counters"]
        return cls(**saved | {"tallies": [Tally(**tally) for tally in saved["tallies"]]})
