"""The one run loop. Between calls to `advance` it logs, evaluates and saves."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np

from jaxrl.config import Config
from jaxrl.rollout.evaluation import Evaluator
from jaxrl.rollout.trainer import Trainer, TrainState
from jaxrl.run.checkpoints import Checkpoints
from jaxrl.run.folder import RunFolder
from jaxrl.run.progress import Progress
from jaxrl.run.tables import append_row

SUMMED = ("episodes", "return_sum", "length_sum")


@dataclasses.dataclass
class Loop:
    config: Config
    trainer: Trainer
    evaluator: Evaluator | None
    folder: RunFolder
    checkpoints: Checkpoints
    progress: Progress
    train_sec: float = 0.0

    def run(self, state: TrainState) -> None:
        run, said = self.config.run, set()
        sums = dict.fromkeys(SUMMED, 0.0)
        for update in range(1, run.total_updates + 1):
            started = time.perf_counter()
            state, metrics = self.trainer.advance(state)
            metrics = {k: float(v) for k, v in jax.device_get(metrics).items()}
            self.train_sec += time.perf_counter() - started
            steps = update * run.steps_per_update
            self.progress.update(steps, steps / self.train_sec)
            for name in SUMMED:
                sums[name] += metrics.pop(name)

            def due(interval: int) -> bool:
                crossed = (
                    interval and steps // interval > (steps - run.steps_per_update) // interval
                )
                return bool(crossed) or update == run.total_updates

            if due(run.log_interval or 1):
                n = sums["episodes"]
                row: dict[str, Any] = {
                    "seed": run.seed,
                    "update": update,
                    "timesteps": steps,
                    "episode_return": sums["return_sum"] / n if n else None,
                    "episode_length": sums["length_sum"] / n if n else None,
                    "episodes": int(n),
                    **metrics,
                    "sps": steps / self.train_sec,
                }
                append_row(self.folder.train_log, row)
                sums = dict.fromkeys(SUMMED, 0.0)
                if n:
                    self.progress.note(f"return {row['episode_return']:.4g}")
                remark = self.config.estimator.remark(metrics)
                if remark and remark not in said:
                    said.add(remark)
                    self.progress.say(remark)
            if self.evaluator and due(run.eval_interval):
                with self.progress.phase("evaluating"):
                    returns = self.evaluator(state.agent.policy, run.seed).returns
                append_row(
                    self.folder.eval_log,
                    {
                        "seed": run.seed,
                        "timesteps": steps,
                        "eval_mean": float(np.mean(returns)),
                        "eval_std": float(np.std(returns)),
                    },
                )
            if due(run.checkpoint_interval):
                self.checkpoints.save(steps, state, {})
