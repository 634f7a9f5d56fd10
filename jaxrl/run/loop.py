"""The one run loop. Between calls to `advance` it logs, evaluates and saves."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl.config import Config
from jaxrl.devices import hosts
from jaxrl.errors import RunFailed
from jaxrl.rollout.evaluation import Evaluator
from jaxrl.rollout.trainer import Trainer, TrainState
from jaxrl.run.action_log import ActionLog
from jaxrl.run.checkpoints import CheckpointWriter
from jaxrl.run.journal import Journal, Tally
from jaxrl.run.named_arrays import flatten
from jaxrl.run.progress import Progress
from jaxrl.trained import describe_policy


@dataclasses.dataclass
class Standing:
    """How far a group of seeds has come. A checkpoint's note holds it."""

    tallies: list[Tally]
    update: int = 0
    train_sec: float = 0.0

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> "Standing":
        saved = note["standing"]
        return cls(**saved | {"tallies": [Tally(**tally) for tally in saved["tallies"]]})


@dataclasses.dataclass
class Loop:
    """Trains `seeds`, which share one state. Only the first host evaluates and writes."""

    config: Config
    seeds: range
    standing: Standing
    trainer: Trainer
    evaluator: Evaluator | None
    journal: Journal
    checkpoints: CheckpointWriter | None
    action_log: ActionLog | None
    progress: Progress

    def __post_init__(self) -> None:
        self._saved_update = self.standing.update

    @property
    def steps(self) -> int:
        return self.standing.update * self.config.run.steps_per_update

    def run(self, state: TrainState, signal_number: Callable[[], int]) -> None:
        """Returns with a checkpoint under way: at the end, or once any host has had a signal."""
        run, standing, saved_at = self.config.run, self.standing, time.monotonic()
        stop = max(hosts.exchange(signal_number()))
        while standing.update < run.total_updates and not stop:
            started = time.perf_counter()
            state, arrays = self.trainer.advance(state)
            metrics = self._by_seed(arrays)
            trained = time.perf_counter()
            self._require_finite(state, metrics)
            standing.update += 1
            standing.train_sec += trained - started
            self._record(metrics)
            recorded = time.perf_counter()
            if self._due(run.eval_interval):
                self._evaluate(state)
            evaluated = time.perf_counter()
            overdue = 0 < run.checkpoint_minutes * 60 <= time.monotonic() - saved_at
            stop, overdue = map(max, zip(*hosts.exchange([signal_number(), overdue]), strict=True))
            if overdue or self._due(run.checkpoint_interval):
                self._save(state)
                saved_at = time.monotonic()
            if self.checkpoints:
                self.checkpoints.check()
            self.journal.clock.bookkeeping_sec += (
                recorded - trained + time.perf_counter() - evaluated
            )
        self._save(state)

    def _by_seed(self, arrays: dict[str, Any]) -> list[dict[str, float]]:
        columns = {name: np.ravel(x).tolist() for name, x in jax.device_get(arrays).items()}
        return [{name: x[i] for name, x in columns.items()} for i in range(len(self.seeds))]

    def _require_finite(self, state: TrainState, metrics: list[dict[str, float]]) -> None:
        failed = [
            seed for seed, row in zip(self.seeds, metrics, strict=True) if not row.pop("finite")
        ]
        if failed:
            self._save(state)
            kept = f"The state after update {self.standing.update} is saved."
            raise RunFailed(
                f"Update {self.standing.update + 1} of seed {failed[0]} gave a loss or weights "
                f"that are not finite. {kept if self.standing.update else 'Nothing was saved.'} "
                "Check the environment's rewards and observations, and the learning rate."
            )

    def _due(self, interval: int) -> bool:
        """Whether the last update passed a multiple of `interval` steps, or ended the run."""
        run = self.config.run
        passed = interval > 0 and self.steps % interval < run.steps_per_update
        return passed or self.standing.update == run.total_updates

    def _record(self, metrics: list[dict[str, float]]) -> None:
        standing, run = self.standing, self.config.run
        rate = len(self.seeds) * self.steps / standing.train_sec
        self.progress.update(len(self.seeds) * self.steps, rate)
        if self.action_log:
            self.action_log.append(metrics[0]["env_sec"])
        returns = []
        for seed, tally, values in zip(self.seeds, standing.tallies, metrics, strict=True):
            tally.take(values)
            if self._due(run.log_interval or 1):
                position = {"seed": seed, "update": standing.update, "timesteps": self.steps}
                row = self.journal.log_training(position, tally, values, rate)
                returns += [row["episode_return"]] if row["episodes"] else []
                if remark := self.config.estimator.remark(values):
                    self.progress.say_once(remark)
        if returns:
            self.progress.note(f"return {np.mean(returns):.4g}")

    def _evaluate(self, state: TrainState) -> None:
        policies = self.trainer.policies(state) if self.config.run.eval_episodes else []
        if self.evaluator is None:
            return
        with self.progress.phase("evaluating"):
            for seed, policy in zip(self.seeds, policies, strict=True):
                self.journal.log_evaluation(seed, self.steps, self.evaluator(policy, seed))

    def _save(self, state: TrainState) -> None:
        """Comes after an update's rows, so a checkpoint never stands ahead of the logs."""
        if self.standing.update == self._saved_update:
            return
        network = self.trainer.agent.network
        note = {
            "standing": dataclasses.asdict(self.standing),
            "clock": self.journal.clock.totals(),
            "policy": describe_policy(network, self.config.ppo.obs_norm),
            "kernels": dataclasses.asdict(network.kernels),
            "env_shards": self.trainer.layout.env_shards,
            "actions": self.action_log and self.action_log.note(),
        }
        arrays, self._saved_update = flatten(state), self.standing.update
        if self.checkpoints:
            self.checkpoints.save(self.steps, arrays, note)
