"""Takes a run from its folder's present state to its end, one group of seeds after another."""

import contextlib
import dataclasses
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxrl.config.factory import make_trainer
from jaxrl.config.groups import Config
from jaxrl.core.environment import Environment
from jaxrl.parts.agent import Agent
from jaxrl.run.counters import Counters
from jaxrl.run.logging.filming import Filmer
from jaxrl.run.logging.logger import Logger, Tally
from jaxrl.run.logging.summary import plot, summarise
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.loop import Loop
from jaxrl.run.profiling import Profiler
from jaxrl.run.side_by_side import train_side_by_side
from jaxrl.run.signals import Stopped, StopRequest
from jaxrl.run.storage.checkpoints import CheckpointWriter, prove_usable
from jaxrl.run.storage.folder import saved_steps, write_json
from jaxrl.run.storage.parent import Parent
from jaxrl.run.storage.replay_file import ReplayFiles
from jaxrl.run.storage.resume import Saved, keep_choice_of_pools, restore
from jaxrl.runners.devices import hosts
from jaxrl.runners.play.evaluation import Evaluator
from jaxrl.runners.play.mixed_evaluation import make_evaluator
from jaxrl.runners.play.playing import player_of
from jaxrl.runners.trainer import Trainer
from jaxrl.support.errors import Diverged
from jaxrl.support.progress import Progress, say


@dataclasses.dataclass
class Driver:
    config: Config
    env: Environment
    agent: Agent
    logger: Logger
    saved: Saved
    fresh_episodes: bool
    parent: Parent | None = None
    begin: Callable[[], None] = lambda: None
    """Changes the folder of a run that is resumed, once nothing is left that could refuse it."""
    shared: tuple[Trainer, StopRequest] | None = None
    _beginning: threading.Lock = dataclasses.field(default_factory=threading.Lock, init=False)
    _training: set[range] = dataclasses.field(default_factory=set, init=False)

    def run(self) -> dict[str, Any]:
        run = self.config.run
        all_counters = {seeds: self._counters(seeds) for seeds in self.saved}
        if unfinished := [s for s, c in all_counters.items() if c.has_more(run) or c.unevaluated]:
            try:
                self._train_all(unfinished, all_counters)
            except Stopped:
                if self.logger.writes:
                    plot(self.logger.folder, self.config, self.env)
                raise
        else:
            self.begin()
            if all(counters.complete for counters in all_counters.values()):
                say("The run has completed its curriculum.")
            else:
                say("The run has used its budget. A larger --total-steps extends it.")
        return hosts.exchange(self._summarise(all_counters) if self.logger.writes else None)[0]

    def _train_all(self, groups: list[range], all_counters: dict[range, Counters]) -> None:
        trainers, evaluators = self._compile(min(self.config.run.seeds_at_once, len(groups)))

        def train(seeds: range, trainer: Trainer, stop: StopRequest | None = None) -> None:
            traced = self.config.run.profile and seeds == groups[0]
            self._training.add(seeds)
            try:
                self._train(seeds, all_counters[seeds], trainer, evaluators, traced, stop)
            except Diverged as error:
                self._record_failure(error, seeds, all_counters)
            finally:
                self._training.remove(seeds)

        with contextlib.ExitStack() as stack:
            for trainer in trainers:
                stack.callback(trainer.close)
            if len(trainers) > 1:
                return train_side_by_side(train, groups, trainers)
            for seeds in groups:
                train(seeds, trainers[0], self.shared[1] if self.shared else None)

    def _counters(self, seeds: range) -> Counters:
        if not (checkpoint := self.saved[seeds]):
            return Counters([Tally() for _ in seeds])
        counters, run = Counters.from_note(checkpoint.note), self.config.run
        if counters.unevaluated:  # An earlier resume may have made up for them.
            done = {(r["seed"], r["timesteps"]) for r in read_rows(self.logger.folder.eval_log)}
            owed = counters.unevaluated if run.eval_episodes else []
            counters.unevaluated = [s for s in owed if (s, counters.timesteps(s, run)) not in done]
        return counters

    def _record_failure(
        self, error: Diverged, seeds: range, all_counters: dict[range, Counters]
    ) -> None:
        """The run fails only with its last seed."""
        counters = all_counters[seeds]
        for seed in seeds:
            counters.failed_at.setdefault(
                str(seed), counters.update * self.config.run.steps_per_update
            )
        if all(len(c.failed_at) == len(group) for group, c in all_counters.items()):
            if self.logger.writes:
                write_json(self.logger.folder.failure, {"reason": str(error)})
            raise error
        say(f"{error} The seed is recorded as failed, and the others go on.")

    def _summarise(self, all_counters: dict[range, Counters]) -> dict[str, Any]:
        run, folder = self.config.run, self.logger.folder
        plot(folder, self.config, self.env)
        train_sec = sum(each.train_sec - each.shared_sec for each in all_counters.values())
        steps = (
            sum(len(seeds) * s.update for seeds, s in all_counters.items()) * run.steps_per_update
        )
        steps -= sum(sum(s.padding.values()) for s in all_counters.values())
        ends = {seed: s.timesteps(seed, run) for seeds, s in all_counters.items() for seed in seeds}
        completed = {int(seed) for s in all_counters.values() for seed in s.completed_at}
        failed = {int(seed) for s in all_counters.values() for seed in s.failed_at}
        seconds = self.logger.clock.totals()
        weights = jax.eval_shape(self.agent.init_policy, jax.random.key(0)).params
        facts = {
            **seconds,
            "steps_per_sec": steps / train_sec,
            "overall_steps_per_sec": steps / seconds["elapsed_sec"],
            "kernels": self.agent.network.kernels.name,
            "precision": self.agent.network.kernels.precision,
            "layout": str(self.agent.layout),
            "weights": sum(x.size for x in jax.tree.leaves(weights)),
        }
        if lost := sorted({step for c in all_counters.values() for step in c.replay_lost_at}):
            facts["replay_lost_at"] = lost
        return summarise(folder, self.config, self.env, facts, ends, completed, failed)

    def _compile(self, count: int) -> tuple[list[Trainer], list[Evaluator]]:
        run, started, evaluators = self.config.run, time.perf_counter(), []
        with Progress.waiting("compiling"):
            parts = self.config, self.env, self.agent
            trainer = self.shared[0] if self.shared else make_trainer(*parts)
            if run.eval_episodes and self.logger.writes:
                player = player_of(trainer.agent), trainer.policy_shapes
                games = run.eval_episodes, run.eval_actions == "greedy"
                envs = map(self.env.with_split, run.eval_splits[: 1 + self.env.has_test_levels])
                together = len(next(iter(self.saved)))
                evaluators = [make_evaluator(*player, env, *games, together) for env in envs]
                trainer.programs += [program for each in evaluators for program in each.programs]
            with hosts.together():  # While the compiler has the other cores.
                if self.logger.writes:
                    prove_usable(self.logger.folder.path)
            trainer.wait()
            # These find their programs in the cache.
            more = [make_trainer(*parts) for _ in range(1, count)]
        for each in (trainer, *more):
            each.wait()
            keep_choice_of_pools(each, self.saved)
        self.logger.clock.compile_sec += time.perf_counter() - started
        return [trainer, *more], evaluators

    def _train(
        self,
        seeds: range,
        counters: Counters,
        trainer: Trainer,
        evaluators: list[Evaluator],
        traced: bool,
        shared_stop: StopRequest | None,
    ) -> None:
        run, folder, checkpoint = self.config.run, self.logger.folder, self.saved[seeds]
        if len(self.saved) > 1:
            say(f"Seed {seeds.start} ({seeds.start - run.seed + 1} of {run.num_seeds})")
        if checkpoint:
            say(f"Resuming from step {checkpoint.step:,}.")
        state, actions = restore(trainer, folder, seeds, checkpoint, self.fresh_episodes)
        if self.parent and not checkpoint:
            counted = trainer.agent.inherited_counters
            state = self.parent.seed_state(state, trainer.state_shapes, seeds, counted)
        replays = None
        if (shapes := trainer.state_shapes.replay) is not None:
            when = getattr(self.config.update, "save_replay", "auto")
            replays = ReplayFiles(folder.checkpoints_of(seeds), when)
            if checkpoint:
                state = state._replace(replay=replays.load(checkpoint.step, shapes))
            if checkpoint and not replays.has(checkpoint.step):
                counters.replay_lost_at.append(checkpoint.step)
                say(
                    "No replay was saved with this checkpoint, so learning waits for it to fill "
                    "again, and the run is not the same as an unbroken one."
                )
        with self._beginning:
            self.begin()
        if replays and checkpoint:
            replays.remove_after(checkpoint.step)
        stride = len(seeds) * run.steps_per_update
        unit = f"steps over {len(seeds)} seeds" if len(seeds) > 1 else "steps"
        unit += f" of seed {seeds.start}" if shared_stop and len(self.saved) > 1 else ""
        with self._hinting(seeds), contextlib.ExitStack() as stack:
            stop, writer, filmer = shared_stop or stack.enter_context(StopRequest()), None, None
            if self.logger.writes:
                kept = run.keep_checkpoints, [*folder.earlier_ends(), *counters.milestones]
                writer = CheckpointWriter(folder.checkpoints_of(seeds), *kept)
                writer.keep_for_now(counters.best_steps)
                stack.callback(writer.close)
                filmer = Filmer(player_of(trainer.agent), self.env, folder.videos)
            profiler = Profiler(folder.path / "profile" if traced else None, self.logger.writes)
            stack.callback(profiler.close)
            progress = Progress(stride * run.total_updates, stride, stride * counters.update, unit)
            env: Any = self.env if self.config.compiles(self.env) else None
            loop = Loop(
                config=self.config,
                seeds=seeds,
                counters=counters,
                trainer=trainer,
                curriculum=env.curriculum if env else None,
                episode_log=env.episode_log if env else None,
                evaluators=evaluators,
                success_stat=self.env.success_stat,
                filmer=filmer,
                logger=self.logger,
                checkpoints=writer,
                action_log=actions,
                replay_files=replays,
                progress=stack.enter_context(progress),
                profiler=profiler,
                loops_running=lambda: len(self._training),
            )
            loop.run(state, lambda: stop.signal_number)
        self.logger.tracker.close(seeds)
        if signal_number := max(hosts.exchange(stop.signal_number)):
            where = f"step {loop.steps:,}" + f" of seed {seeds.start}" * (len(self.saved) > 1)
            message = f"Saved and stopped at {where}. {self._how_to_resume()}"
            raise Stopped(message, signal_number)

    @contextlib.contextmanager
    def _hinting(self, seeds: range) -> Iterator[None]:
        """Adds to an error what is on disk, unless it says that itself."""
        try:
            yield
        except (Exception, SystemExit) as error:
            steps = saved_steps(self.logger.folder.checkpoints_of(seeds))
            if steps and not isinstance(error, Diverged) and "--resume" not in str(error):
                error.add_note(f"The run is saved at step {steps[-1]:,}. {self._how_to_resume()}")
            raise

    def _how_to_resume(self) -> str:
        how = f"Carry on with --resume {shlex.quote(str(self.logger.folder.path))}"
        if jax.process_count() > 1:
            how += ", on every host, with the same flags for hosts"
        return how
