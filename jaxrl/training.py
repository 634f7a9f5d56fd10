"""Starts or resumes a run: checks the request, claims the folder, and hands over to the driver."""

import contextlib
import dataclasses
import errno
import time
from typing import Any

import jax

from jaxrl.cache import enable_compilation_cache
from jaxrl.checks import check_declarations
from jaxrl.config import Config
from jaxrl.environment import Environment
from jaxrl.errors import RunFailed, UserError
from jaxrl.estimators import Estimator, find_estimator, reference_to
from jaxrl.kernels.paths import choose
from jaxrl.rollout.factory import seed_groups
from jaxrl.run.driver import Driver
from jaxrl.run.folder import PathLike, RunFolder, write_text
from jaxrl.run.journal import Clock, Journal
from jaxrl.run.machine import select_device
from jaxrl.run.memory import check_memory
from jaxrl.run.progress import say
from jaxrl.run.resume import Saved, check_unchanged, find_checkpoints, rewind
from jaxrl.run.tracking import Tracker
from jaxrl.settings import refuse_unknown, values_of
from jaxrl.yaml_file import format_settings, read_settings

STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)


@dataclasses.dataclass(frozen=True)
class Request:
    config: Config
    env: Environment
    run_dir: PathLike | None = None
    resume: PathLike | None = None
    fresh_episodes: bool = False
    estimator: str | None = None
    """Where an estimator that is not built in comes from, as `module:Class`."""

    def values(self) -> dict[str, Any]:
        """What `config.yaml` holds."""
        names = {"env": self.env.name, **({"estimator": self.estimator} if self.estimator else {})}
        return {**names, **values_of(self.env.options), **self.config.values()}


def train(
    env: Environment,
    algo: str | type[Estimator] = "ppo",
    *,
    run_dir: PathLike | None = None,
    resume: PathLike | None = None,
    fresh_episodes: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Trains as the commands do, and returns the summary. `settings` are named like the flags."""
    check_declarations(env)
    config = Config(estimator=find_estimator(algo)())
    refuse_unknown(settings, *config.groups.values())
    base = env.preset if resume is None else read_settings(RunFolder.existing(resume).config)
    config = config.override({**base, **settings})
    return run_training(Request(config, env, run_dir, resume, fresh_episodes, reference_to(algo)))


def run_training(request: Request) -> dict[str, Any]:
    config, env, run, clock = request.config, request.env, request.config.run, Clock()
    config.check()
    select_device(run.device)
    folder, before = _check_folder(request)
    check_memory(config, env)
    enable_compilation_cache()
    updates = f"{run.total_updates:,} updates of {run.num_envs} x {run.num_steps}"
    seeds = f", for each of {run.num_seeds} seeds" if run.num_seeds > 1 else ""
    algo = config.estimator.algo
    say(f"{algo.upper()} on {env}: {run.rounded_steps:,} steps, in {updates}{seeds}.")

    building = time.perf_counter()
    kernels, notice = choose(run.kernels, run.precision, config.network.trunk_shapes(env.spec))
    clock.compile_sec += time.perf_counter() - building
    if notice:
        say(notice)
    folder = folder or RunFolder.fresh(f"{algo}-{env.name}")
    say(f"Path: {kernels}, on {jax.devices()[0].device_kind}. Run folder: {folder.path}")

    try:
        with folder.locked():
            saved = _prepare(folder, request, before, clock)
            tracker = Tracker(
                config.tracking, folder.path, folder.identity()["id"], request.values()
            )
            with contextlib.closing(tracker):
                journal = Journal(folder, tracker, clock)
                summary = Driver(config, env, kernels, journal, saved, request.fresh_episodes).run()
    except OSError as error:
        if error.errno not in STORAGE_ERRORS:
            raise
        raise RunFailed(
            f"Cannot write in {folder.path}: {error.strerror}. Earlier checkpoints are unharmed, "
            "and --resume carries on from the last."
        ) from error
    if summary["final_eval"] is not None:
        episodes = f"{run.num_seeds * run.eval_episodes:,} {run.eval_actions} episodes"
        say(f"Final evaluation: mean return {summary['final_eval']:.4g} over {episodes}.")
    say(f"Curves: {folder.curves}")
    return {**summary, "run_dir": str(folder.path)}


def _check_folder(request: Request) -> tuple[RunFolder | None, Config | None]:
    """The folder, if one was named, and the settings that it holds, if it is to be resumed."""
    if request.resume is None:
        if request.fresh_episodes:
            raise UserError("fresh_episodes applies only to a run that is resumed.")
        if request.run_dir is None:
            return None, None
        folder = RunFolder(request.run_dir)
        folder.require_unused()
        return folder, None
    folder = RunFolder.existing(request.resume)
    if (
        request.run_dir is not None
        and RunFolder(request.run_dir).path.resolve() != folder.path.resolve()
    ):
        raise UserError("A run resumes in its own folder. To branch it, copy the folder first.")
    return folder, check_unchanged(folder, request.config, request.env)


def _prepare(folder: RunFolder, request: Request, before: Config | None, clock: Clock) -> Saved:
    groups, text = seed_groups(request.config, request.env), format_settings(request.values())
    saved: Saved = dict.fromkeys(groups)
    if before is None:
        folder.initialise(request.config.estimator.algo, text)
    else:
        saved = find_checkpoints(folder, groups, request.config, before)
        rewind(folder, saved, request.config, before)
        write_text(folder.config, text)
        if clocks := [checkpoint.note["clock"] for checkpoint in saved.values() if checkpoint]:
            clock.carry_on(max(clocks, key=lambda totals: totals["elapsed_sec"]))
    folder.videos.mkdir(exist_ok=True)
    return saved
