"""The one run loop. Between calls to `advance` it logs, evaluates and saves."""

import dataclasses
import time

import jax

from jaxrl.config import Config
from jaxrl.errors import RunFailed
from jaxrl.rollout.evaluation import Evaluator
from jaxrl.rollout.trainer import Trainer, TrainState
from jaxrl.run.checkpoints import CheckpointWriter
from jaxrl.run.folder import RunFolder
from jaxrl.run.journal import Tally, eval_row, train_row
from jaxrl.run.named_arrays import flatten
from jaxrl.run.progress import Progress
from jaxrl.run.tables import append_row
from jaxrl.trained import describe_policy


@dataclasses.dataclass
class Loop:
    config: Config
    trainer: Trainer
    evaluator: Evaluator | None
    folder: RunFolder
    checkpoints: CheckpointWriter
    progress: Progress
    update: int = 0
    train_sec: float = 0.0
    tally: Tally = dataclasses.field(default_factory=Tally)

    @property
    def steps(self) -> int:
        return self.update * self.config.run.steps_per_update

    def run(self, state: TrainState) -> None:
        run = self.config.run
        while self.update < run.total_updates:
            started = time.perf_counter()
            state, arrays = self.trainer.advance(state)
            metrics = {name: float(value) for name, value in jax.device_get(arrays).items()}
            if not metrics.pop("finite"):
                raise RunFailed(
                    f"Update {self.update + 1} gave a loss or weights that are not finite."
                )
            self.update += 1
            self.train_sec += time.perf_counter() - started
            self.progress.update(self.steps, self.steps / self.train_sec)
            self.tally.take(metrics)
            if self._due(run.log_interval or 1):
                self._log(metrics)
            if self.evaluator and self._due(run.eval_interval):
                with self.progress.phase("evaluating"):
                    episodes = self.evaluator(state.agent.policy, run.seed)
                append_row(self.folder.eval_log, eval_row(run.seed, self.steps, episodes))
            if self._due(run.checkpoint_interval):
                policy = describe_policy(self.trainer.agent.network, self.config.ppo.obs_norm)
                self.checkpoints.save(self.steps, flatten(state), {"policy": policy})

    def _due(self, interval: int) -> bool:
        """Whether the last update passed a multiple of `interval` steps, or ended the run."""
        run = self.config.run
        passed = interval > 0 and self.steps % interval < run.steps_per_update
        return passed or self.update == run.total_updates

    def _log(self, metrics: dict[str, float]) -> None:
        rate = self.steps / self.train_sec
        row = train_row(self.config.run.seed, self.update, self.steps, self.tally, metrics, rate)
        append_row(self.folder.train_log, row)
        self.tally = Tally()
        if row["episodes"]:
            self.progress.note(f"return {row['episode_return']:.4g}")
        if remark := self.config.estimator.remark(metrics):
            self.progress.say_once(remark)
