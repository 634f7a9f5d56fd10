"""The one run loop. Between chunks of updates it logs, evaluates and saves."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.profiler import TraceAnnotation

from jaxrl.config.groups import Config
from jaxrl.core.curriculum import Curriculum
from jaxrl.core.episode_log import EpisodeLog
from jaxrl.core.experience import Metrics
from jaxrl.run.counters import Counters
from jaxrl.run.logging.filming import Filmer
from jaxrl.run.logging.logger import Logger
from jaxrl.run.profiling import Profiler
from jaxrl.run.schedule import Schedule
from jaxrl.run.storage.action_log import ActionLog
from jaxrl.run.storage.checkpoints import CheckpointWriter
from jaxrl.run.storage.loading import describe_policy
from jaxrl.run.storage.named_arrays import flatten
from jaxrl.run.storage.replay_file import ReplayFiles
from jaxrl.runners.compiled.chunks import Chunk
from jaxrl.runners.compiled.time_limits import EARLY_TIME_LIMIT
from jaxrl.runners.devices import hosts
from jaxrl.runners.play.evaluation import Episodes, Evaluator
from jaxrl.runners.play.playing import has_own_play
from jaxrl.runners.pools import EMPTY_MASK
from jaxrl.runners.state import TrainState
from jaxrl.runners.trainer import Trainer
from jaxrl.support.errors import Diverged, UserError
from jaxrl.support.progress import Progress, say


@dataclasses.dataclass
class Loop:
    """Trains `seeds`, which share one state. Only the first host evaluates and writes."""

    config: Config
    seeds: range
    counters: Counters
    trainer: Trainer
    curriculum: Curriculum | None
    episode_log: EpisodeLog | None
    evaluators: list[Evaluator]
    """One for each of the run's `eval_splits`."""
    filmer: Filmer | None
    logger: Logger
    checkpoints: CheckpointWriter | None
    action_log: ActionLog | None
    replay_files: ReplayFiles | None
    progress: Progress
    profiler: Profiler
    success_stat: str | None = None
    loops_running: Callable[[], int] = lambda: 1

    def __post_init__(self) -> None:
        self._saved_update, self._saved_at = self.counters.update, time.monotonic()
        self._schedule = Schedule(self.config.run, self.trainer.longest_chunk)
        self._stop = self._overdue = False

    @property
    def steps(self) -> int:
        """Of the budget. Intervals and checkpoints go by these, and logs by `_timesteps`."""
        return self.counters.update * self.config.run.steps_per_update

    def _timesteps(self, seed: int) -> int:
        return self.counters.timesteps(seed, self.config.run)

    def run(self, state: TrainState, signal_number: Callable[[], int]) -> None:
        """Ends with a checkpoint under way: at the budget, after a signal, or with an error."""
        run, counters = self.config.run, self.counters
        self._stop, self._signal_number = bool(max(hosts.exchange(signal_number()))), signal_number
        if counters.unevaluated:
            self._evaluate(state)
        while counters.has_more(run) and not self._stop:
            state, frontiers = self._train_to_a_pause(state)
            with self._saving_on_error(state):
                self._play(state, frontiers)
            with self._bookkeeping():
                self._agree()
                kept = self.steps in counters.milestones
                if self._overdue or kept or self._due(run.checkpoint_interval):
                    self._save(state, exiting=False)
                    self._saved_at, self._overdue = time.monotonic(), False
            self.profiler.after_update(counters.has_more(run))
        self._save(state, exiting=True)

    def _train_to_a_pause(self, state: TrainState) -> tuple[TrainState, dict[int, int | None]]:
        """Chunk after chunk, with the next running while the last is logged."""
        schedule, counters, started = self._schedule, self.counters, time.perf_counter()
        with self._saving_on_error(state, self.trainer.before_advance):
            state, chunk, end = self._launch(state, counters.update)
        while True:
            queued = None
            waits = self._stop or self._overdue or self.profiler.pending
            if (
                self.trainer.queues
                and schedule.may_queue_behind(counters.update, end)
                and not waits
            ):
                state, queued, end = self._launch(state, end, chunk)
            with TraceAnnotation("wait for the device"):
                updates, halted = chunk.read()
            seconds, started = time.perf_counter() - started, time.perf_counter()
            schedule.seconds_per_update = seconds / len(updates)
            if halted or not queued:  # What was queued behind a halt leaves the state as it is.
                with self._bookkeeping():
                    return state, self._take(state, updates, seconds)
            self._take(state, updates, seconds)
            self._agree()
            chunk = queued

    def _launch(
        self, state: TrainState, update: int, after: Chunk | None = None
    ) -> tuple[TrainState, Chunk, int]:
        """Also returns the update that the chunk should end with."""
        count = 1 if self.profiler.pending else self._schedule.length_after(update)
        learning = [str(seed) not in self.counters.ended_at for seed in self.seeds]
        with TraceAnnotation("train"):
            return *self.trainer.launch(state, count, learning, after), update + count

    def _take(
        self, state: TrainState, updates: list[Metrics], seconds: float
    ) -> dict[int, int | None]:
        """Logs a chunk. An update that failed halted it, so `state` is then the one to save."""
        with TraceAnnotation("log"):
            for metrics in map(self._by_seed, updates):
                with self._saving_on_error(state, self.trainer.before_advance, on_every_host=True):
                    self._drop_failed(metrics)
                self.counters.update += 1
                self.counters.train_sec += (own := seconds / len(updates))
                self.counters.shared_sec += own * (1 - 1 / self.loops_running())
                frontiers = self._record(metrics)
        return frontiers

    def _agree(self) -> None:
        """Every host must stop, save and cut its chunks at the same updates."""
        minutes = self.config.run.checkpoint_minutes
        overdue = 0 < minutes * 60 <= time.monotonic() - self._saved_at
        overdue |= self.steps in self.counters.best_steps
        own = [bool(self._signal_number()), overdue, self._schedule.seconds_per_update]
        agreed = map(max, zip(*hosts.exchange(own), strict=True))
        self._stop, self._overdue, self._schedule.seconds_per_update = agreed
        if self.checkpoints:
            self.checkpoints.check()

    @contextlib.contextmanager
    def _bookkeeping(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.logger.clock.bookkeeping_sec += time.perf_counter() - started

    @contextlib.contextmanager
    def _saving_on_error(
        self,
        state: TrainState,
        recover: Callable[[TrainState], TrainState | None] = lambda state: state,
        on_every_host: bool = False,
    ) -> Iterator[None]:
        """Hosts save together, so an error on only one of several cannot be followed by a save."""
        try:
            yield
        except (Exception, SystemExit):
            if (on_every_host or jax.process_count() == 1) and (whole := recover(state)):
                self._save(whole, exiting=True)
            raise

    def _by_seed(self, arrays: dict[str, Any]) -> dict[int, dict[str, Any]]:
        """The metrics of each seed that is still learning."""

        def own(x: Any, index: int) -> Any:
            x = np.asarray(x)[index if len(self.seeds) > 1 else ...]
            return x if x.ndim else x.item()

        return {
            seed: jax.tree.map(functools.partial(own, index=index), arrays)
            for index, seed in enumerate(self.seeds)
            if str(seed) not in self.counters.ended_at
        }

    def _drop_failed(self, metrics: dict[int, dict[str, Any]]) -> None:
        """A seed that diverges keeps its last finite state, and the others go on."""
        if sum(row.pop("empty_mask", False) for row in metrics.values()):
            raise UserError(EMPTY_MASK)
        if sum(row.pop("foreign_task", False) for row in metrics.values()):
            agent = self.trainer.agent
            raise UserError(
                f"{type(agent).__name__}.choose_tasks gave a task outside self.tasks, which is "
                f"{agent.tasks}."
            )
        failed = [seed for seed, row in metrics.items() if not row.pop("finite")]
        early = [seed for seed, row in metrics.items() if row.pop("early_time_limit", False)]
        if set(failed) & set(early):
            raise UserError(EARLY_TIME_LIMIT)
        if failed:
            which = f"seed{'s' * (len(failed) > 1)} {', '.join(map(str, failed))}"
            what = (
                f"Update {self.counters.update + 1} of {which} gave a loss or weights that "
                "are not finite."
            )
            if len(failed) == len(metrics) and not self.counters.completed_at:
                kept = f"The state after update {self.counters.update} is saved."
                raise Diverged(
                    f"{what} {kept if self.counters.update else 'Nothing was saved.'} "
                    "Check the environment's rewards and observations, and the learning rate."
                )
            say(f"{what} That is recorded as a failure, and the others go on.")
        for seed in failed:
            self.counters.failed_at[str(seed)] = self.steps
            del metrics[seed]

    def _due(self, interval: int, seed: int | None = None) -> bool:
        """Whether the last update passed a multiple of `interval` steps, or was the last."""
        run = self.config.run
        passed = interval > 0 and self.steps % interval < run.steps_per_update
        return passed or not self.counters.has_more(run) or str(seed) in self.counters.completed_at

    def _record(self, metrics: dict[int, dict[str, Any]]) -> dict[int, int | None]:
        """Returns each seed's frontier, if there is a curriculum."""
        counters, run = self.counters, self.config.run
        for seed, values in metrics.items():
            if padding := values.pop("padding", 0):
                counters.padding[str(seed)] = counters.padding.get(str(seed), 0) + padding
        used = len(self.seeds) * self.steps
        rate = (used - sum(counters.padding.values())) / counters.train_sec
        self.progress.update(used, used / counters.train_sec)
        if self.action_log:
            self.action_log.append(metrics[self.seeds.start]["env_sec"])
        frontiers = {seed: self._take_review(seed, values) for seed, values in metrics.items()}
        returns = []
        for seed, values in metrics.items():
            tally, timesteps = counters.tallies[self.seeds.index(seed)], self._timesteps(seed)
            if self.episode_log and (table := values.pop("episode_table", None)):
                self.logger.log_episodes(seed, timesteps, tally, table, self.episode_log)
            tally.take(values)
            if self._due(run.log_interval or 1, seed):
                position = {"seed": seed, "update": counters.update, "timesteps": timesteps}
                row = self.logger.log_training(position, tally, values, rate)
                returns += [row["episode_return"]] if row["episodes"] else []
                if self.config.estimator and (remark := self.config.estimator.remark(values)):
                    self.progress.say_once(remark)
        if returns:
            self.progress.note(f"return {np.mean(returns):.4g}")
        return frontiers

    def _take_review(self, seed: int, values: dict[str, Any]) -> int | None:
        """Moves the curriculum's part out of an update's metrics."""
        if self.curriculum is None:
            return None
        trial = values.pop("trial")
        if values.pop("reviewed"):
            self.logger.log_trial(seed, self._timesteps(seed), trial, self.curriculum)
            if remark := self.curriculum.remark(trial):
                who = f"Seed {seed}, step" if len(self.seeds) > 1 else "Step"
                say(f"{who} {self._timesteps(seed):,}: {remark}")
        if values.pop("finished"):
            self.counters.completed_at[str(seed)] = self.steps
        if values.pop("milestone") and self.steps not in self.counters.milestones:
            self.counters.milestones.append(self.steps)
            if self.checkpoints:
                self.checkpoints.keep_for_good(self.steps)
        return values.pop("frontier")

    def _play(self, state: TrainState, frontiers: dict[int, int | None]) -> None:
        """Evaluates and films the seeds for which that is due."""
        run = self.config.run
        scored = [s for s in frontiers if run.eval_episodes and self._due(run.eval_interval, s)]
        filmed = [s for s in frontiers if run.video_interval and self._due(run.video_interval, s)]
        if scored:
            self.counters.unevaluated = scored
            self._evaluate(state)
        if not filmed:
            return
        policies = dict(zip(self.seeds, self.trainer.policies(state), strict=True))
        with self.progress.phase("filming"):
            for seed in filmed:
                shot = policies[seed], seed, self._timesteps(seed), frontiers[seed]
                if self.filmer and (path := self.filmer.film(*shot)):
                    self.logger.log_video(seed, self._timesteps(seed), path)

    def _evaluate(self, state: TrainState) -> None:
        policies = dict(zip(self.seeds, self.trainer.policies(state), strict=True))
        wanted = self.counters.unevaluated
        with self.progress.phase("evaluating"), TraceAnnotation("evaluate"):
            by_split = [evaluator.play_each(policies, wanted) for evaluator in self.evaluators]
        for seed in wanted if by_split else ():
            episodes, *others = (played[seed] for played in by_split)
            self.logger.log_evaluation(seed, self._timesteps(seed), episodes, *others)
            if np.isfinite(episodes.returns).all():
                self._note_if_best(seed, episodes)
            else:
                say(f"Seed {seed}'s evaluation had a reward that is not finite.")
        self.counters.unevaluated = []

    def _note_if_best(self, seed: int, episodes: Episodes) -> None:
        """By the environment's goal if it has one, and then by the return."""
        if not self.config.run.keep_best or not self.checkpoints:
            return
        success = episodes.mean_stats().get(self.success_stat or "") or 0.0
        score, before = [success, float(np.mean(episodes.returns))], self.counters.best
        if str(seed) not in before or score >= before[str(seed)][0]:
            before[str(seed)] = [score, self.steps]
            self.checkpoints.keep_for_now(self.counters.best_steps)

    def _save(self, state: TrainState, exiting: bool) -> None:
        """Comes after an update's rows, so a checkpoint never stands ahead of the logs."""
        replays = self.replay_files if self.steps and state.replay is not None else None
        if not (replays and replays.is_due(self.steps, exiting)):
            self._save_checkpoint(state)
            return
        replays.announce(self.steps)
        if self.checkpoints:  # Until this replay is whole, only the last one can resume exactly.
            last = self._saved_update * self.config.run.steps_per_update
            self.checkpoints.keep_for_now([*self.counters.best_steps, last])
        self._save_checkpoint(state)
        if self.checkpoints:
            self.checkpoints.wait()
        with self.progress.phase("saving the replay"):
            replays.save(self.steps, state.replay, exiting)

    def _save_checkpoint(self, state: TrainState) -> None:
        if self.counters.update == self._saved_update:
            return
        network = (agent := self.trainer.agent).network
        note = {
            "counters": dataclasses.asdict(self.counters),
            "clock": self.logger.clock.totals(),
            "policy": describe_policy(network, state.agent.policy),
            "own_play": has_own_play(agent) and agent.setup.of_the_task(),
            "kernels": dataclasses.asdict(network.kernels),
            "env_shards": self.trainer.layout.env_shards,
            "actions": self.action_log and self.action_log.note(),
        }
        with TraceAnnotation("save"):
            arrays, self._saved_update = flatten(state._replace(replay=None)), self.counters.update
            if "policy" not in state.agent._fields:  # A property, and `load` looks for it here.
                arrays |= flatten({"agent": {"policy": state.agent.policy}})
            if self.checkpoints:
                self.checkpoints.save(self.steps, arrays, note)
