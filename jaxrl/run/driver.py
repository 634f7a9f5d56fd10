"""Takes a run from its folder's present state to its end, one group of seeds after another."""

import contextlib
import dataclasses
import shlex
import time
from typing import Any

import jax

from jaxrl.config import Config
from jaxrl.devices import hosts
from jaxrl.devices.layout import Layout
from jaxrl.environment import Environment
from jaxrl.kernels.paths import Kernels
from jaxrl.rollout.evaluation import Evaluator
from jaxrl.rollout.factory import make_trainer
from jaxrl.rollout.trainer import Trainer
from jaxrl.run.checkpoints import CheckpointWriter, import_orbax
from jaxrl.run.filming import Filmer
from jaxrl.run.journal import Journal, Tally
from jaxrl.run.loop import Loop
from jaxrl.run.parent import Parent
from jaxrl.run.progress import Progress, say
from jaxrl.run.replay_file import ReplayFiles
from jaxrl.run.resume import Saved, restore
from jaxrl.run.signals import Stopped, StopRequest
from jaxrl.run.standing import Standing
from jaxrl.run.summary import plot, summarise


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
        standings = {
            seeds: Standing.from_note(checkpoint.note)
            if checkpoint
            else Standing([Tally() for _ in seeds])
            for seeds, checkpoint in self.saved.items()
        }
        if unfinished := [seeds for seeds, standing in standings.items() if standing.has_more(run)]:
            trainer, evaluator = self._compile()
            with contextlib.closing(trainer):
                for seeds in unfinished:
                    self._train(seeds, standings[seeds], trainer, evaluator)
        elif all(standing.complete for standing in standings.values()):
            say("The run has completed its curriculum.")
        else:
            say("The run has used its budget. A larger --total-steps extends it.")
        return hosts.exchange(self._summarise(standings) if self.journal.writes else None)[0]

    def _summarise(self, standings: dict[range, Standing]) -> dict[str, Any]:
        run, folder = self.config.run, self.journal.folder
        plot(folder, self.config, self.env)
        train_sec = sum(standing.train_sec for standing in standings.values())
        steps = sum(len(seeds) * s.update for seeds, s in standings.items()) * run.steps_per_update
        steps -= sum(sum(s.padding.values()) for s in standings.values())
        ends = {seed: s.timesteps(seed, run) for seeds, s in standings.items() for seed in seeds}
        completed = {int(seed) for s in standings.values() for seed in s.completed_at}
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
        self, seeds: range, standing: Standing, trainer: Trainer, evaluator: Evaluator | None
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
            replays = ReplayFiles(folder.checkpoints_of(seeds), self.config.update.save_replay)
            if checkpoint:
                state = state._replace(replay=replays.load(checkpoint.step, shapes))
        stride = len(seeds) * run.steps_per_update
        unit = f"steps over {len(seeds)} seeds" if len(seeds) > 1 else "steps"
        with contextlib.ExitStack() as stack:
            stop, writer, filmer = stack.enter_context(StopRequest()), None, None
            if self.journal.writes:
                kept = run.keep_checkpoints, [*folder.earlier_ends(), *standing.milestones]
                writer = CheckpointWriter(folder.checkpoints_of(seeds), *kept)
                writer.keep_for_now(standing.best_steps)
                stack.callback(writer.close)
                filmer = Filmer(trainer.agent.network, self.env, folder.videos)
            progress = Progress(stride * run.total_updates, stride, stride * standing.update, unit)
            env: Any = self.env if self.config.compiles(self.env) else None
            loop = Loop(
                config=self.config,
                seeds=seeds,
                standing=standing,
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
            how += ", on every host, with the same flags for hosts" * (jax.process_count() > 1)
            raise Stopped(f"Saved and stopped at step {loop.steps:,}. {how}", signal_number)
