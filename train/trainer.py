"""The command line of every trainer: resolves the settings, then starts the run."""

import contextlib
from pathlib import Path
from typing import Any

from envs import registry
from envs.procgen import ProcgenOptions
from envs.racer.options import RacerOptions
from jaxrl.checks import check_declarations
from jaxrl.config import Config, RunSettings
from jaxrl.devices.hosts import HostSettings, join, together
from jaxrl.devices.plan import select_device
from jaxrl.errors import UserError
from jaxrl.estimators import ESTIMATORS, find_estimator, reference_to
from jaxrl.run.folder import RunFolder
from jaxrl.run.progress import say
from jaxrl.settings import option_types, override, refuse_unknown, settings, values_of
from jaxrl.training import Request, run_training
from jaxrl.yaml_file import read_settings
from train import flags
from train.reference_flags import renamed


@settings
class Selection:
    """What to run. Later sources win: the environment's defaults, --preset, --config, flags."""

    env: str
    """A Procgen game, racer, carracing, a gymnax, EnvPool or Gymnasium id, or module:factory."""
    preset: str | None = None
    """Named settings: quick anywhere; reference on Procgen and the racer; easy on Procgen."""
    config: str | None = None
    """A YAML file of settings, such as a run's config.yaml."""
    estimator: str | None = None
    """module:Class, for an advantage estimator of your own."""
    run_dir: str | None = None
    """Where to write; by default a new folder under runs/."""
    resume: str | None = None
    """A run folder to carry on exactly. It needs no other flag; --total-steps extends it."""
    fresh_episodes: bool = False
    """Resume a host environment with new episodes, instead of replaying its actions."""


def main(argv: list[str], algo: str, default_env: str, description: str) -> dict[str, Any]:
    words, prog = flags.group_words(argv), f"python -m train.{algo}"
    # First of all: merely importing an environment may make JAX look for its devices.
    given = {name: values for name, values in words.items() if name in option_types(HostSettings)}
    if given and "help" not in words:
        join(flags.parse({"": [], **given}, {"hosts": HostSettings()}, prog, description)["hosts"])
    with together() if given else contextlib.nullcontext():
        request = _resolve(words, algo, default_env, prog, description)
    return run_training(request)


def _resolve(
    words: dict[str, list[str]], algo: str, default_env: str, prog: str, description: str
) -> Request:
    config_file, resume = flags.single(words, "config"), flags.single(words, "resume")
    from_file = renamed(read_settings(Path(config_file).expanduser())) if config_file else {}
    stored = read_settings(RunFolder.existing(resume).config) if resume else {}

    # These decide which other settings there are, and where to compute, so they are read first.
    named = {
        name: flags.single(words, name)
        for name in ("env", "preset", "estimator", "device")
        if name in words
    }
    selection = override(Selection(env=default_env), stored | from_file | named)
    select_device(
        override(
            RunSettings(), {"device": (stored | from_file | named).get("device", "auto")}
        ).device
    )
    entry = registry.find(selection.env)
    preset = entry.preset(selection.preset)
    config = Config(estimator=find_estimator(selection.estimator or algo)())
    _check_file(from_file, config_file, entry.options, config)

    _refuse_foreign_flags(words, entry.options, config)

    values = (stored | preset if selection.preset else preset | stored) | from_file
    defaults = {
        "selection": selection,
        "environment": override(entry.options, values),
        **config.override(values).groups,
        "hosts": HostSettings(),
    }
    groups = flags.parse(words, defaults, prog, description)
    selection, options = groups.pop("selection"), groups.pop("environment")
    del groups["hosts"]
    config = Config(**groups)
    config.check()
    env = entry.make(preset, values_of(options))
    check_declarations(env)
    estimator = reference_to(selection.estimator or algo)
    return Request(config, env, selection.run_dir, resume, selection.fresh_episodes, estimator)


def _refuse_foreign_flags(words: dict[str, list[str]], env_options: Any, config: Config) -> None:
    """A real flag of another command or environment is no misspelling of one of ours."""
    homes = {f"`python -m train.{algo}`": estimator for algo, estimator in ESTIMATORS.items()}
    ours = {*option_types(env_options), *config.values()}
    for home, group in {**homes, "Procgen": ProcgenOptions, "the racer": RacerOptions}.items():
        for name in words.keys() & option_types(group).keys() - ours:
            raise UserError(f"{flags.as_flag(name)} applies only to {home}.")


def _check_file(values: dict[str, Any], path: str | None, env_options: Any, config: Config) -> None:
    """Another estimator's settings pass, so that one file serves both sides of a comparison."""
    for name in values.keys() & {"config", "resume", "fresh_episodes", *option_types(HostSettings)}:
        raise UserError(f"{name} cannot be set in {path}. Give it as a flag.")
    ours = [Selection, env_options, *config.groups.values()]
    refuse_unknown(values, *ours, *ESTIMATORS.values(), where=f" in {path}")
    if unused := [name for name in values if not any(name in option_types(g) for g in ours)]:
        say(f"Not used by {config.estimator.algo}, in {path}: {', '.join(unused)}.")
