"""The command line of every trainer: resolves the settings, then starts the run."""

import contextlib
import dataclasses
import math
from pathlib import Path
from typing import Any

from envs import registry
from jaxrl.algorithms import ALGORITHMS, default_config, methods_with, preset_for
from jaxrl.checks import check_declarations
from jaxrl.config import Config, RunSettings, brought_up_to_date
from jaxrl.demonstrations.budget import refuse_derived
from jaxrl.demonstrations.file import Demonstrations
from jaxrl.devices.hosts import HostSettings, join, together
from jaxrl.devices.plan import select_device
from jaxrl.errors import UserError
from jaxrl.run.folder import RunFolder
from jaxrl.run.progress import say
from jaxrl.settings import Count, option_types, override, refuse_unknown, settings, values_of
from jaxrl.training import Request, run_training
from jaxrl.yaml_file import read_settings
from train import describe, flags
from train.reference_flags import REPLACED, renamed

FLAGS_ONLY = ("config", "resume", "fresh_episodes", "describe_only")


@settings
class Selection:
    """What to run. Later sources win: the environment's defaults, --preset, --config, flags."""

    env: str
    """A Procgen game, racer, pyre, slither, minihack, another library's id, or module:name."""
    preset: str | None = None
    """Named settings: quick anywhere; reference where there is one; easy on Procgen."""
    config: str | None = None
    """A YAML file of settings, such as a run's config.yaml."""
    estimator: str | None = None
    """Another advantage estimator: gae, ugtc, or module:Class for one of your own."""
    run_dir: str | None = None
    """Where to write; by default a new folder under runs/."""
    resume: str | None = None
    """A run folder to carry on exactly. It needs no other flag; --total-steps extends it."""
    fresh_episodes: bool = False
    """Resume a host environment with new episodes, instead of replaying its actions."""
    describe_only: bool = False
    """Print what the environment's observations, actions and rewards are, and stop."""


@settings
class InEpisodes:
    """With --whole-episodes, these may stand for settings that count steps."""

    episodes: Count | None = None
    """The budget, rounded up to whole updates of --num-envs episodes."""
    eval_every: Count | None = None
    """Episodes between evaluations."""

    def apply(self, config: Config) -> Config:
        run = config.run
        budget = self.episodes and math.ceil(self.episodes / run.num_envs) * run.num_envs
        counts = {
            "total_steps": ("episodes", budget),
            "eval_interval": ("eval_every", self.eval_every),
        }
        for name, (flag, episodes) in counts.items():
            if episodes and not run.whole_episodes:
                raise UserError(
                    f"{flags.as_flag(flag)} needs --whole-episodes, as in Pyre's --preset "
                    f"reference. Otherwise use {flags.as_flag(name)}, which counts steps."
                )
            if episodes:
                config = config.override({name: episodes * run.num_steps})
        return config


def main(argv: list[str], algo: str, default_env: str, description: str) -> dict[str, Any]:
    words, prog = flags.group_words(argv), f"python -m train.{algo}"
    # First of all: merely importing an environment may make JAX look for its devices.
    given = {name: values for name, values in words.items() if name in option_types(HostSettings)}
    if given and "help" not in words:
        join(flags.parse({"": [], **given}, {"hosts": HostSettings()}, prog, description)["hosts"])
    with together() if given else contextlib.nullcontext():
        request = _resolve(words, algo, default_env, prog, description)
    return run_training(request) if request else {}


def _resolve(
    words: dict[str, list[str]], algo: str, default_env: str, prog: str, description: str
) -> Request | None:
    """None if there is nothing to train."""
    config_file, resume = flags.single(words, "config"), flags.single(words, "resume")
    from_file = renamed(read_settings(Path(config_file).expanduser())) if config_file else {}
    stored = read_settings(RunFolder.existing(resume).config) if resume else {}
    from_file, stored = brought_up_to_date(from_file), brought_up_to_date(stored)

    # These decide which other settings there are, and where to compute, so they are read first.
    named = {
        name: flags.single(words, name)
        for name in ("env", "preset", "estimator", "device")
        if name in words
    }
    recorded = _recorded_with(flags.single(words, "data") or from_file.get("data"), algo)
    selection = override(Selection(env=default_env), recorded | stored | from_file | named)
    select_device(
        override(
            RunSettings(), {"device": (stored | from_file | named).get("device", "auto")}
        ).device
    )
    entry = registry.find(selection.env)
    config = default_config(algo, selection.estimator)
    refuse_derived(config, words)
    config = config.override({"recurrent": _is_recurrent(words, stored | from_file)})
    preset = preset_for(config, entry.preset(selection.preset))
    preset |= recorded if recorded.get("env") == entry.name else {}
    _check_file(from_file, config_file, entry.options, config)

    _refuse_foreign_flags(words, entry.options, config)

    values = (stored | preset if selection.preset else preset | stored) | from_file
    defaults = {
        "selection": selection,
        "environment": override(entry.options, values),
        **config.override(values).groups,
        "in_episodes": InEpisodes(),
        "hosts": HostSettings(),
    }
    groups = flags.parse(words, defaults, prog, description)
    selection, options = groups.pop("selection"), groups.pop("environment")
    del groups["hosts"]
    config = groups.pop("in_episodes").apply(dataclasses.replace(config, **groups))
    config.check()
    env = entry.make(preset, values_of(options))
    check_declarations(env)
    if selection.describe_only:
        describe.print_contract(env)
        return None
    return Request(
        config, env, selection.run_dir, resume, selection.fresh_episodes, selection.estimator
    )


def _recorded_with(data: Any, algo: str) -> dict[str, Any]:
    """The environment and its options, for an agent that learns from a file."""
    return Demonstrations.open(str(data)).settings if data and default_config(algo).offline else {}


def _is_recurrent(words: dict[str, list[str]], values: dict[str, Any]) -> Any:
    """Needed early, since a preset may have a section for it."""
    for name in reversed(words):
        if name in ("recurrent", "no_recurrent"):
            return name == "recurrent" and (words[name] or ["true"])[0]
    return values.get("recurrent", False)


def _refuse_foreign_flags(words: dict[str, list[str]], env_options: Any, config: Config) -> None:
    """A real flag of another command or environment is no misspelling of one of ours."""
    for name in words.keys() - {*option_types(env_options), *config.values(), *REPLACED}:
        homes = [f"`python -m train.{algo}`" for algo in methods_with(name)]
        if homes := homes + registry.families_with(name):
            raise UserError(f"{flags.as_flag(name)} applies only to {' and '.join(homes)}.")


def _check_file(values: dict[str, Any], path: str | None, env_options: Any, config: Config) -> None:
    """Another method's settings pass, so that one file serves both sides of a comparison."""
    for name in values.keys() & {
        *FLAGS_ONLY,
        *option_types(HostSettings),
        *option_types(InEpisodes),
    }:
        raise UserError(f"{name} cannot be set in {path}. Give it as a flag.")
    ours = [Selection, env_options, *config.groups.values()]
    others = [group for algo in ALGORITHMS for group in default_config(algo).groups.values()]
    refuse_unknown(values, *ours, *others, where=f" in {path}")
    if unused := [name for name in values if not any(name in option_types(g) for g in ours)]:
        say(f"Not used by {config.algo}, in {path}: {', '.join(unused)}.")
