"""Starts or resumes a run: checks the request, claims the folder, and hands over to the driver."""

import contextlib
import dataclasses
import errno
import functools
import importlib
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jaxrl.backend.cache import enable_compilation_cache
from jaxrl.backend.program import repeatable
from jaxrl.config.data_budget import fit_to_data
from jaxrl.config.effects import refuse_without_effect
from jaxrl.config.factory import (
    check_own_code,
    checked_agent,
    make_agent,
    on_fastest_path,
    reading_line,
    seed_groups,
    with_choosable_tasks,
    without_unread_parts,
)
from jaxrl.config.fingerprint import fingerprints
from jaxrl.config.groups import Config
from jaxrl.config.methods import Algo, NetworkChoice, is_built_in, refuse_foreign
from jaxrl.config.named_code import import_named
from jaxrl.config.resolve import Plan, Sources, as_environment, choose_method, resolve
from jaxrl.config.yaml_file import format_settings
from jaxrl.core.environment import Environment
from jaxrl.parts.demonstrations.file import Demonstrations
from jaxrl.parts.estimators import Estimator
from jaxrl.run.driver import Driver
from jaxrl.run.logging.logger import Callback, Clock, Logger
from jaxrl.run.logging.tensorboard import require_writer
from jaxrl.run.logging.tracking import Tracker
from jaxrl.run.memory import check_memory
from jaxrl.run.same_kernels import as_on_all_hosts, kernels_so_far
from jaxrl.run.signals import StopRequest
from jaxrl.run.storage import task_files
from jaxrl.run.storage.checkpoints import import_orbax
from jaxrl.run.storage.folder import PathLike, RunFolder, write_text
from jaxrl.run.storage.parent import Parent
from jaxrl.run.storage.resume import Saved, check_unchanged, find_checkpoints, rewind
from jaxrl.runners.checks.environment import check_declarations
from jaxrl.runners.devices import hosts
from jaxrl.runners.devices.plan import plan
from jaxrl.runners.devices.selection import explaining_full_device, select_device
from jaxrl.runners.settings import RunSettings
from jaxrl.runners.trainer import Trainer
from jaxrl.support.errors import RunFailed, UserError, counted
from jaxrl.support.files import checksums
from jaxrl.support.progress import say, silence
from jaxrl.support.settings import override, refuse_unknown, values_of

STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)


@dataclasses.dataclass(frozen=True)
class Request:
    config: Config
    env: Environment
    run_dir: PathLike | None = None
    resume: PathLike | None = None
    fresh_episodes: bool = False
    callback: Callback | None = None
    shared: tuple[Trainer, StopRequest] | None = None
    """For a run in a sweep: its part of the program, and the signals that all of them watch."""
    plan: Plan | None = None
    """What `config` came from, unless its settings have been checked already."""

    def values(self) -> dict[str, Any]:
        """What `config.yaml` holds."""
        names = {"env": self.env.name, **self.config.sources}
        return {**names, **values_of(self.env.options), **self.config.values()}


def train(
    env: Environment | type | str,
    algo: Algo = "ppo",
    *,
    estimator: str | type[Estimator] | None = None,
    network: NetworkChoice = None,
    run_dir: PathLike | None = None,
    resume: PathLike | None = None,
    fresh_episodes: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains as the commands do, and returns the summary. `settings` are named like the flags.

    `callback(log, row)` follows each row of the logs, which are "train", "evals" and "curriculum".
    """
    # First of all, since checking an environment starts JAX.
    stored = {} if resume is None else task_files.stored_settings(RunFolder.existing(resume))
    select_device(device_in(stored | settings))
    check_declarations(env := as_environment(env))
    _check_callback(callback)
    if env.held_out:
        raise UserError(
            f"{env.name} was made with split='test', and a run evaluates on those levels. "
            "Train on split='train'."
        )
    env = _with_stored_options(env, resume, settings.get("data"))
    request = make_request(env, algo, settings, estimator, resume, network)
    return run_training(
        dataclasses.replace(
            request, run_dir=run_dir, fresh_episodes=fresh_episodes, callback=callback
        )
    )


def device_in(settings: dict[str, Any]) -> str:
    """Among settings that have not been checked yet."""
    return override(RunSettings(), {"device": settings.get("device", "auto")}).device


def _with_stored_options(env: Environment, resume: PathLike | None, data: Any) -> Environment:
    """Those of the run or the demonstrations stand in for its defaults, which may have changed."""
    if env.remake is None or not (resume is not None or data):
        return env
    if resume is None:
        recorded = Demonstrations.open(str(data)).settings
        _import_wrapper(recorded, Path(str(data)), env)
        return env.remake(recorded, {}) if recorded.get("env") == env.name else env
    folder = RunFolder.existing(resume)
    stored, now = task_files.stored_settings(folder), values_of(env.options)
    copies = {k: x for k, x in task_files.with_copies(folder, now).items() if x != now[k]}
    _import_wrapper(stored, folder.path, env)
    return env.remake(stored, copies) if stored.get("env") == env.name else env


def _import_wrapper(stored: dict[str, Any], source: Path, env: Environment) -> None:
    if not getattr(env.options, "wrapper", None):
        import_named({"wrapper": stored.get("wrapper")}, source)


def _check_callback(callback: Callback | None) -> None:
    try:
        if callback is not None:
            with contextlib.suppress(ValueError):  # Some built-ins have no signature.
                inspect.signature(callback).bind("train", {})
    except TypeError:
        raise UserError("callback must be a function of a log's name and a row.") from None


def make_request(
    env: Environment,
    algo: Algo,
    settings: dict[str, Any],
    estimator: str | type[Estimator] | None = None,
    resume: PathLike | None = None,
    network: NetworkChoice = None,
) -> Request:
    env = as_environment(env)
    stored = {} if resume is None else task_files.stored_settings(RunFolder.existing(resume))
    named = {name: x for name, x in {"estimator": estimator, "network": network}.items() if x}
    if resume is not None:
        chosen = {
            *("env", "wrapper"),
            *named,
            *settings.keys() & {"memory"},
            *(() if is_built_in(algo) else ("agent", "estimator")),
        }
        import_named(stored, RunFolder(resume).path, chosen)
    sources = Sources(env.preset, stored=stored, given=settings | named)
    defaults = choose_method(algo, sources)
    for name in defaults.torso_arguments:
        raise UserError(
            f"A run stores its network's class and settings, and no setting can hold the {name} "
            f"of this {defaults.torso.owner.__name__}. Make it that field's default in a class."
        )
    refuse_foreign(settings, defaults.values())
    refuse_unknown(settings, *defaults.groups.values())
    resolved = resolve(defaults, sources)
    env = with_choosable_tasks(defaults, env)
    return Request(resolved.config, env, resume=resume, plan=resolved)


@explaining_full_device()
def run_training(request: Request) -> dict[str, Any]:
    select_device(request.config.run.device)
    hosts.require_joined()
    whole_env = as_first_read(request)
    request = dataclasses.replace(request, env=without_unread_parts(request.config, whole_env))
    config, env, clock = request.config, request.env, Clock()
    agent = checked_agent(config, env)
    if config.tracking.tensorboard:
        require_writer()
    if not (writes := hosts.is_leader()):
        silence()
    if config.offline:
        request = dataclasses.replace(request, config=(config := fit_to_data(config, env)))
        agent = make_agent(config, env)  # Its budget is known only now.
    run, asked = config.run, {"algo": config.algo, "resuming": request.resume is not None}
    asked |= {"fresh_episodes": request.fresh_episodes, **request.values()}
    hosts.require_same(asked, "Start the same command on every host.")
    with hosts.together():
        folder, before = _check_folder(request)
        spreads = config.agent.experience == "rollouts" or config.compiles(env)
        layout, idle_devices = plan(run, env, spreads=spreads)
        check_own_code(config, env, agent)
        check_memory(config, env, agent, layout)
        if request.plan:
            refuse_without_effect(request.plan, whole_env)
        # A seed that has a checkpoint of its own no longer needs its parent.
        started = before and folder and set(folder.saved_seeds()) >= set(run.seeds)
        parent = Parent.open(run.init_from) if run.init_from and not started else None
    enable_compilation_cache()
    updates = f"{counted(run.total_updates, 'update')} of {run.num_envs} x {run.num_steps}"
    if config.offline:
        updates = (
            f"{counted(run.total_updates * run.num_steps, 'batch', 'batches')} of {run.num_envs}"
        )
    seeds = f", for each of {run.num_seeds} seeds" if run.num_seeds > 1 else ""
    algo = config.algo
    say(f"{algo.upper()} on {env}: {run.rounded_steps:,} steps, in {updates}{seeds}.")

    building = time.perf_counter()
    with hosts.together(), ThreadPoolExecutor(1) as builder:
        kept = kernels_so_far(request.resume)
        building_kernels = builder.submit(on_fastest_path, config, agent, layout, kept)
        _import_slow_libraries()  # A C++ compiler leaves the other cores idle.
        agent, fall_back = building_kernels.result()
        folder = folder or (RunFolder.fresh(f"{algo}-{env.name}") if writes else None)
    agent, fall_back = as_on_all_hosts(agent, fall_back)
    clock.compile_sec += time.perf_counter() - building
    chosen = hosts.exchange(folder and str(folder.path))[0]
    folder = folder or RunFolder(chosen)
    for notice in filter(None, (reading_line(config, env), fall_back, idle_devices)):
        say(notice)
    say(f"Path: {agent.network.kernels}, on {layout}. Run folder: {folder.path}")

    try:
        with contextlib.ExitStack() as stack, hosts.explaining_lost_hosts():
            with hosts.together():
                if writes:
                    stack.enter_context(folder.locked())
            saved = _prepare(folder, request, before, clock, parent)
            run_id = folder.identity()["id"] if writes else ""
            tracker = Tracker(config, folder.path, run_id, request.values())
            stack.callback(tracker.close)
            logger = Logger(folder, tracker, clock, writes, request.callback)
            begin = functools.cache(lambda: _carry_on(folder, request, saved, before))
            start = saved, request.fresh_episodes, parent, begin
            driver = Driver(config, env, agent, logger, *start, request.shared)
            stack.enter_context(repeatable(run.deterministic))
            summary = driver.run()
            if writes and run.eval_episodes:
                env.conclude(folder.path)
    except OSError as error:
        if error.errno not in STORAGE_ERRORS:
            raise
        failure = RunFailed(
            f"Cannot write in {folder.path}: {error.strerror}. Earlier checkpoints are unharmed."
        )
        failure.__notes__ = getattr(error, "__notes__", [])  # They say how to resume.
        raise failure from error
    if summary["final_eval"] is not None:
        scored = run.num_seeds - len(summary.get("failed_seeds", ()))
        episodes = counted(
            scored * run.eval_episodes * agent.num_members, f"{run.eval_actions} episode"
        )
        name = "The last evaluation on training levels" if run.keep_best else "Final evaluation"
        say(f"{name}: mean return {summary['final_eval']:.4g} over {episodes}.")
    if (on_train_levels := summary.get("final_train_eval")) is not None:
        say(f"That is on test levels. On training levels: {on_train_levels:.4g}.")
    if (score := summary.get("final_score")) is not None:
        say(f"The mean normalised score of the {agent.num_members} members: {score:.3f}.")
    if failed := summary.get("failed_seeds"):
        say(f"Failed, and left out of that: seed {', '.join(map(str, failed))}.")
    say(
        f"Speed: {summary['overall_steps_per_sec']:,.0f} steps/s from start to finish, and "
        f"{summary['steps_per_sec']:,.0f} while training."
    )
    say(f"Curves: {folder.curves}")
    return {**summary, "run_dir": str(folder.path)}


def _import_slow_libraries() -> None:
    import_orbax()
    importlib.import_module("matplotlib.figure")


def as_first_read(request: Request) -> Environment:
    """A run keeps the reading of the environment that it began with, or that its data has."""
    env, config = request.env, request.config
    reading = stored_reading(request.resume, config.offline and config.update.data)
    return env if reading is None else env.with_reading(reading)


def stored_reading(resume: PathLike | None, data: Any) -> int | None:
    """That of the run to resume, or else of the demonstrations. The first release's is 1."""
    if resume is not None:
        return RunFolder.existing(resume).identity()["reading"]
    return Demonstrations.open(str(data)).spec.reading if data else None


def _check_folder(request: Request) -> tuple[RunFolder | None, Config | None]:
    """The folder, if one was named, and the settings that it holds, if it is to be resumed."""
    if request.resume is None:
        if request.fresh_episodes:
            raise UserError("fresh_episodes applies only to a run that is resumed.")
        if request.run_dir is None:
            return None, None
        folder = RunFolder(request.run_dir)
        if hosts.is_leader():
            folder.require_unused()
        return folder, None
    folder = RunFolder.existing(request.resume)
    if (
        request.run_dir is not None
        and RunFolder(request.run_dir).path.resolve() != folder.path.resolve()
    ):
        raise UserError("A run resumes in its own folder. To branch it, copy the folder first.")
    before = check_unchanged(folder, request.config, request.env)
    task_files.require_unchanged(folder, request.env)
    now = fingerprints(request.config, request.env)
    for kind, then in folder.identity().get("code", {}).items():
        if now.get(kind, then) != then:
            say(f"The code of its {kind} has changed since {folder.path} began.")
    for copy in [
        x for x in map(Path, request.env.task_files) if folder.task.absolute() in x.parents
    ]:
        say(f"{copy.name} has changed or gone, so the run plays its own copy, {copy}.")
    return folder, before


def _prepare(
    folder: RunFolder, request: Request, before: Config | None, clock: Clock, parent: Parent | None
) -> Saved:
    groups, text = seed_groups(request.config, request.env), format_settings(request.values())
    saved: Saved = dict.fromkeys(groups)
    if before is not None:
        with hosts.together():
            replayed = None if request.fresh_episodes else request.env.spec.action
            saved = find_checkpoints(folder, groups, request.config, before, replayed)
        steps = [checkpoint and checkpoint.step for checkpoint in saved.values()]
        hosts.require_same({"The last checkpoint": steps}, "Every host must see the same folder.")
        if clocks := [checkpoint.note["clock"] for checkpoint in saved.values() if checkpoint]:
            clock.carry_on(max(clocks, key=lambda totals: totals["elapsed_sec"]))
    with hosts.together():
        if before is None and hosts.is_leader():
            facts: dict[str, Any] = {"reading": request.env.spec.reading}
            facts |= {"code": code} if (code := fingerprints(request.config, request.env)) else {}
            facts |= {"files": files} if (files := checksums(request.env.task_files)) else {}
            facts |= {"set_afterwards": x} if (x := request.env.set_afterwards) else {}
            folder.initialise(request.config.algo, text, parent and parent.record(), **facts)
            folder.videos.mkdir(exist_ok=True)
            task_files.keep_copies(folder, request.env)
    return saved


def _carry_on(folder: RunFolder, request: Request, saved: Saved, before: Config | None) -> None:
    with hosts.together():
        if before is not None and hosts.is_leader():
            rewind(folder, saved, request.config, before)
            values = task_files.with_given_names(folder, request.values())
            write_text(folder.config, format_settings(values))
            folder.videos.mkdir(exist_ok=True)
