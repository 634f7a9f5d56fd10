"""Finds a run's demonstrations, and fills in the settings that follow from them."""

import hashlib
import math
from collections.abc import Container
from pathlib import Path

from jaxrl.backend.cache import cache_dir
from jaxrl.config.groups import Config
from jaxrl.core.environment import Environment
from jaxrl.parts.demonstrations.file import FORMAT_VERSION, Demonstrations, write
from jaxrl.runners.play.recording import oracle_of, play_episodes
from jaxrl.support.errors import UserError, counted
from jaxrl.support.files import checksums
from jaxrl.support.progress import say
from jaxrl.support.settings import values_of

# The run loop counts examples as steps, and a batch as its environments.
DERIVED = ("total_steps", "num_envs", "num_steps", "whole_episodes", "data_checksum")
BATCHES_IN_AN_UPDATE = 20


def refuse_derived(config: Config, names: Container[str]) -> None:
    for name in DERIVED if config.offline else ():
        if name in names:
            raise UserError(
                f"{name} follows from the data, epochs and batch_size in {config.algo}."
            )


def find_data(config: Config, env: Environment) -> Demonstrations:
    """The oracle's are recorded once, into the cache."""
    if config.update.data:
        return Demonstrations.open(config.update.data)
    oracle, count = oracle_of(env.with_split("train")), config.update.record_episodes
    free = getattr(env.options, "free_on_resume", ())
    options = {name: value for name, value in values_of(env.options).items() if name not in free}
    files = checksums(env.task_files).values()
    name = hashlib.sha256(
        repr((FORMAT_VERSION, env.name, options, count, *files)).encode()
    ).hexdigest()
    if not _is_whole(path := cache_dir("demonstrations") / f"{name[:16]}.zip"):
        say(f"Recording {counted(count, 'episode')} of the oracle into {path}, once.")
        write(path, env, play_episodes(oracle, count, 0, successes_only=bool(env.success_stat)))
    return Demonstrations.open(path)


def _is_whole(path: Path) -> bool:
    try:
        return all(chunk for chunk in Demonstrations.open(path).read())
    except UserError:
        return False


def fit_to_data(config: Config, env: Environment) -> Config:
    """Reads all of the data, so that damage is found before a run folder is made."""
    options = config.update
    data = find_data(config, env)
    if (data.spec.outline(), data.goal) != (env.spec.outline(), env.success_stat):
        raise UserError(
            f"{data.path} was recorded on {data.settings.get('env')}, with {data.spec.outline()}, "
            f"and {env.name} has {env.spec.outline()}."
        )
    for name, checksum in checksums(env.task_files).items():
        if data.files.get(name, checksum) != checksum:
            raise UserError(f"{name} has changed since {data.path} was recorded on it.")
    for _ in data.read():
        pass
    per_update = min(BATCHES_IN_AN_UPDATE, math.ceil(data.steps / options.batch_size))
    stride = per_update * options.batch_size
    total_steps = math.ceil(options.epochs * data.steps / stride) * stride
    values = total_steps, options.batch_size, per_update, False, data.checksum
    unset = {"target_return": data.best_return, "return_scale": data.largest_return or 1}
    unset = {name: x for name, x in unset.items() if getattr(options, name, x) is None}
    sizes = {"episode": data.episodes, "step": data.steps, "epoch": options.epochs}
    say(f"Data: {', '.join(counted(number, noun) for noun, number in sizes.items())}.")
    return config.override(dict(zip(DERIVED, values, strict=True)) | unset)
