"""Takes a run from its folder's present state to its end, one group of seeds after another."""

import contextlib
import dataclasses
import shlex
import time
from typing import Any

import jax

from jaxrl.config.factory import make_trainer
from jaxrl.config.groups import Config
from jaxrl.core.environment import Environment
from jaxrl.core.layout import Layout
from jaxrl.core.progress import Progress, say
from jaxrl.kernels.paths import Kernels
from jaxrl.run.counters import Counters
from jaxrl.run.logging.filming import Filmer
from jaxrl.run.logging.journal import Journal, Tally
from jaxrl.run.logging.summary import plot, summarise
from jaxrl.run.loop import Loop
from jaxrl.run.signals import Stopped, StopRequest
from jaxrl.run.storage.checkpoints import CheckpointWriter, import_orbax
from jaxrl.run.storage.parent import Parent
from jaxrl.run.storage.replay_file import ReplayFiles
from jaxrl.run.storage.resume import Saved, restore
from jaxrl.runners.devices import hosts
from jaxrl.runners.evaluation import Evaluator
from jaxrl.runners.trainer import Trainer


@dataclasses.dataclass
class Driver:
    config: Config
    env: Environment
    kernels: Kernels
    layout: Layout
    journal: Journal
    saved: Saved
    fresh_episodes: bool
    parent: Parent | None = None

    def run(self) -> dict[str, Any]:
        run = self.config.run
        all_counters = {
            seeds: Counters.from_note(checkpoint.note)
            if checkpoint
            else Counters([Tally() for _ in seeds])
            for seeds, checkpoint in self.saved.items()
        }
        if unfinished := [
            seeds for seeds, counters in all_counters.items() if counters.has_more(run)
        ]:
            trainer, evaluator = self._compile()
            with contextlib.closing(trainer):
                for seeds in unfinished:
                    self._train(seeds, all_counters[seeds], trainer, evaluator)
        elif all(counters.complete for counters in all_counters.values()):
            say("The run has completed its curriculum.")
        else:
            say("The run has used its budget. A larger --total-steps extends it.")
        return hosts.exchange(self._summarise(all_counters) if self.journal.writes else None)[0]

    def _summarise(self, all_counters: dict[range, Counters]) -> dict[str, Any]:
        run, folder = self.config.run, self.journal.folder
        plot(folder, self.config, self.env)
        train_sec = sum(counters.train_sec for counters in all_counters.values())
        steps = (
            sum(len(seeds) * s.update for seeds, s in all_counters.items()) * run.steps_per_update
        )
        steps -= sum(sum(s.padding.values()) for s in all_counters.values())
        ends = {seed: s.timesteps(seed, run) for seeds, s in all_counters.items() for seed in seeds}
        completed = {int(seed) for s in all_counters.values() for seed in s.completed_at}
        facts = {
            **self.journal.clock.totals(),
            "steps_per_sec": steps / train_sec,
            "kernels": self.kernels.path,
            "precision": self.kernels.precision,
            "layout": str(self.layout),
        }
        return summarise(folder, self.config, self.env.name, facts, ends, completed)

    def _compile(self) -> tuple[Trainer, Evaluator | None]:
        run, started, evaluator = self.config.run, time.perf_counter(), None
        with Progress.waiting("compiling"):
            trainer = make_trainer(self.config, self.env, self.kernels, self.layout)
            if run.eval_episodes and self.journal.writes:
                policy = trainer.policy_shapes
                env, greedy = self.env.with_split(run.eval_levels), run.eval_actions == "greedy"
                evaluator = Evaluator(trainer.agent.network, policy, env, run.eval_episodes, greedy)
                trainer.programs.append(evaluator.program)
            import_orbax()  # While the compiler has the other cores.
            trainer.wait()
        self.journal.clock.compile_sec += time.perf_counter() - started
        return trainer, evaluator

    def _train(
        self, seeds: range, counters: Counters, trainer: Trainer, evaluator: Evaluator | None
    ) -> None:
        run, folder, checkpoint = self.config.run, self.journal.folder, self.saved[seeds]
        if len(self.saved) > 1:
            say(f"Seed {seeds.start} ({seeds.start - run.seed + 1} of {run.num_seeds})")
        if checkpoint:
            say(f"Resuming from step {checkpoint.step:,}.")
        state, actions = restore(trainer, folder, seeds, checkpoint, self.fresh_episodes)
        if self.parent and not checkpoint:
            state = self.parent.seed_state(state, trainer.state_shapes, seeds)
        replays = None
        if (shapes := trainer.state_shapes.replay) is not None:
            when = getattr(self.config.update, "save_replay", "auto")
            replays = ReplayFiles(folder.checkpoints_of(seeds), when)
            if checkpoint:
                state = state._replace(replay=replays.load(checkpoint.step, shapes))
        stride = len(seeds) * run.steps_per_update
        unit = f"steps over {len(seeds)} seeds" if len(seeds) > 1 else "steps"
        with contextlib.ExitStack() as stack:
            stop, writer, filmer = stack.enter_context(StopRequest()), None, None
            if self.journal.writes:
                kept = run.keep_checkpoints, [*folder.earlier_ends(), *counters.milestones]
                writer = CheckpointWriter(folder.checkpoints_of(seeds), *kept)
                writer.keep_for_now(counters.best_steps)
                stack.callback(writer.close)
                filmer = Filmer(trainer.agent.network, self.env, folder.videos)
            progress = Progress(stride * run.total_updates, stride, stride * counters.update, unit)
            env: Any = self.env if self.config.compiles(self.env) else None
            loop = Loop(
                config=self.config,
                seeds=seeds,
                counters=counters,
                trainer=trainer,
                curriculum=env.curriculum if env else None,
                episode_log=env.episode_log if env else None,
                evaluator=evaluator,
                success_stat=self.env.success_stat,
                filmer=filmer,
                journal=self.journal,
                checkpoints=writer,
                action_log=actions,
                replay_files=replays,
                progress=stack.enter_context(progress),
            )
            loop.run(state, lambda: stop.signal_number)
        self.journal.tracker.close()
        if signal_number := max(hosts.exchange(stop.signal_number)):
            if self.journal.writes:
                plot(folder, self.config, self.env)
            how = f"Carry on with --resume {shlex.quote(str(folder.path))}"
            if jax.process_count() > 1:
                how += ", on every host, with the same flags for hosts"
            raise Stopped(f"Saved and stopped at step {loop.steps:,}. {how}", signal_number)
