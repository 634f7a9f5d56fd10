"""What a run folder lets a resumed run change, and where each seed carries on from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.config.formats import brought_up_to_date
from jaxrl.config.groups import FREE_ON_RESUME, Config
from jaxrl.config.methods import ALGORITHMS
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.environment import Environment
from jaxrl.core.spaces import Space
from jaxrl.kernels.paths import Kernels
from jaxrl.run.counters import Counters
from jaxrl.run.logging.tables import keep_rows
from jaxrl.run.storage.action_log import ActionFile, ActionLog, Position
from jaxrl.run.storage.checkpoints import Checkpoint, read_newest_first, set_aside_after
from jaxrl.run.storage.folder import RunFolder, saved_steps
from jaxrl.run.storage.named_arrays import unflatten
from jaxrl.run.storage.replay_file import ReplayFiles
from jaxrl.run.storage.task_files import stored_settings
from jaxrl.runners.host.trainer import HostedTrainer
from jaxrl.runners.state import TrainState
from jaxrl.runners.trainer import Trainer
from jaxrl.support.errors import UserError, counted
from jaxrl.support.progress import say
from jaxrl.support.references import is_same
from jaxrl.support.settings import override, values_of

type Saved = dict[range, Checkpoint | None]

OF_RUNNING_EPISODES = ("agent:reward_scale:returns", "memory")


def settings_then_and_now(
    folder: RunFolder, config: Config, env: Environment
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that the run stored and those asked for now, under the same names."""
    stored = brought_up_to_date(stored_settings(folder))
    then = values_of(override(env.options, stored)) | config.override(stored).values()
    now = values_of(env.options) | config.values()
    # A class may have moved, but must have kept its name.
    then["network"], now["network"] = (
        str(names.get("network") or "built-in").rpartition(":")[2]
        for names in (stored, config.sources)
    )
    name = env.name if is_same(str(stored.get("env")), env.name) else stored.get("env")
    return {"env": name, **then}, {"env": env.name, **now}


def check_unchanged(folder: RunFolder, config: Config, env: Environment) -> Config:
    """The settings that the run had, once it is clear that `config` only changes what it may."""
    algo = folder.identity()["algo"]
    if algo.removesuffix("-rnn") != config.algo.removesuffix("-rnn"):
        trainer = algo.removesuffix("-rnn")
        command = f"`python -m train.{trainer.replace('-', '_')}`"
        command = command if trainer in ALGORITHMS else "its own estimator"
        if "agent" in read_settings(folder.config):
            command = "`python -m train.agent --resume`"
        raise UserError(f"{folder.path} is a run of {algo}. Resume it with {command}.")
    old, new = settings_then_and_now(folder, config, env)
    groups = env.options, config.agent
    free = FREE_ON_RESUME.union(*(getattr(g, "free_on_resume", ()) for g in groups))
    for name, value in {"network": new["network"], **new}.items():
        if value != old[name] and name not in free:
            raise UserError(
                f"{folder.path} was trained with {name} {old[name]}, so it cannot resume with "
                f"{value}. Only the budget, the devices and what is reported can change."
            )
    return config.override(brought_up_to_date(read_settings(folder.config)))


def find_checkpoints(
    folder: RunFolder, groups: list[range], config: Config, before: Config, actions: Space | None
) -> Saved:
    """`actions` is their space, unless they will not be replayed."""
    saved = {g: _latest_with_its_parts(folder.checkpoints_of(g), config, actions) for g in groups}
    if None in saved.values() and folder.summary.exists():
        raise UserError(
            f"{folder.path} finished, but its checkpoints are gone, so it cannot resume."
        )
    if not any(saved.values()):
        say("There is no checkpoint yet, so the run starts from its beginning.")
    run = config.run
    done = max(checkpoint.step if checkpoint else 0 for checkpoint in saved.values())
    if done > run.rounded_steps:
        raise UserError(f"{folder.path} has already taken {done:,} steps, more than total_steps.")
    values = config.values()
    linear = values.get("anneal_lr") and "learning_rate" in values and not config.offline
    if done and run.total_updates != before.run.total_updates and linear:
        old, new = (
            config.update.learning_rate * max(0, 1 - done / c.run.rounded_steps)
            for c in (before, config)
        )
        say(
            f"The learning rate's schedule follows the new budget: from {old:.3g} to {new:.3g} now."
        )
    return saved


def _latest_with_its_parts(
    folder: Path, config: Config, actions: Space | None
) -> Checkpoint | None:
    """If none has a whole replay and actions, the latest: restoring it says what can be done."""
    run, checkpoints, replays = config.run, read_newest_first(folder), ReplayFiles(folder)

    def fault(checkpoint: Checkpoint) -> str | None:
        if found := replays.fault(checkpoint.step):
            return found
        if actions is None or not (position := checkpoint.note["actions"]):
            return None
        file = ActionFile(folder, Position(**position), actions, run.num_steps, run.num_envs)
        return None if file.is_whole() else f"{file.path} is damaged"

    latest = next(checkpoints, None)
    if not latest or latest.step >= run.rounded_steps or not (found := fault(latest)):
        return latest
    needs_replay = replays.has(latest.step) or replays.was_cut_short(latest.step)
    for earlier in checkpoints:
        if (replays.has(earlier.step) or not needs_replay) and not fault(earlier):
            say(f"{found}, so the run goes back to step {earlier.step:,}.")
            return earlier
    # Killed in its first save: playing that far again costs less than learning without a replay.
    is_first = saved_steps(folder) == [latest.step] and replays.was_cut_short(latest.step)
    with_each = getattr(config.update, "save_replay", "auto") in ("auto", "always")
    return None if is_first and with_each else latest


def rewind(folder: RunFolder, saved: Saved, config: Config, before: Config) -> None:
    """Removes what came after the checkpoints, since it is about to happen again."""
    steps = {group: checkpoint.step if checkpoint else 0 for group, checkpoint in saved.items()}
    old_end = before.run.rounded_steps
    had_finished = folder.summary.exists() and any(
        old_end in saved_steps(folder.checkpoints_of(group)) for group in saved
    )
    for group, step in steps.items():
        set_aside_after(folder.checkpoints_of(group), step)
    reached = {
        seed: Counters.from_note(checkpoint.note).timesteps(seed, before.run) if checkpoint else 0
        for group, checkpoint in saved.items()
        for seed in group
    }
    for log in (folder.train_log, folder.eval_log, folder.curriculum_log, folder.episode_log):
        keep_rows(log, reached)
    if had_finished and config.run.rounded_steps > old_end:
        folder.summary.replace(folder.earlier_summary(old_end))
    folder.summary.unlink(missing_ok=True)
    folder.failure.unlink(missing_ok=True)


def keep_choice_of_pools(trainer: Trainer, saved: Saved) -> None:
    """What `--split-pool auto` chose once holds for the rest of the run."""
    positions = [c.note["actions"] for c in saved.values() if c and c.note["actions"]]
    if isinstance(trainer, HostedTrainer) and positions and (pools := positions[0].get("pools")):
        trainer.use_pools(pools)


def restore(
    trainer: Trainer,
    folder: RunFolder,
    seeds: range,
    checkpoint: Checkpoint | None,
    fresh_episodes: bool,
) -> tuple[TrainState, ActionLog | None]:
    """The state to go on from, with a host environment brought to match it.

    After a checkpoint, it has no replay yet.
    """
    if checkpoint is None:
        state, note = trainer.start(seeds.start), {}
    else:
        arrays, note = checkpoint.arrays, checkpoint.note
        if fresh_episodes and isinstance(trainer, HostedTrainer):
            running = arrays.keys() & OF_RUNNING_EPISODES
            arrays = arrays | {name: np.zeros_like(arrays[name]) for name in running}
        state = unflatten(arrays, trainer.state_shapes._replace(replay=None))
        _warn_of_other_kernels(note["kernels"], trainer)
        if (before := note["env_shards"]) != trainer.layout.env_shards:
            say(
                f"The environments were on {counted(before, 'device')} and are now on "
                f"{trainer.layout.env_shards}, so minibatches are drawn differently from here on."
            )
    if not isinstance(trainer, HostedTrainer):
        return state, None
    position = Position(**note["actions"]) if note else Position(seeds.start)
    if note and fresh_episodes:
        update = note["counters"]["update"]
        position = Position(
            int(np.random.default_rng([seeds.start, update]).integers(2**31)), update
        )
    log = ActionLog(folder.checkpoints_of(seeds), trainer, position)
    if note:
        log.replay()
    return state, log


def _warn_of_other_kernels(saved: Mapping[str, Any], trainer: Trainer) -> None:
    now = trainer.agent.network.kernels
    if (then := Kernels(**saved)) != now:
        say(f"The run used another path until now ({then}), so its rounding differs from here on.")
