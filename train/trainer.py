"""The command line of every trainer: resolves the settings, then starts the run."""

import contextlib
import dataclasses
import math
from collections.abc import Container
from pathlib import Path
from typing import Any

from envs import registry
from jaxrl.config.data_budget import DERIVED
from jaxrl.config.factory import options_for_choosing
from jaxrl.config.field_names import check_field_names
from jaxrl.config.formats import predates_later_settings
from jaxrl.config.groups import Config
from jaxrl.config.methods import ALGORITHMS, default_config, refuse_foreign
from jaxrl.config.named_code import import_named, without_code
from jaxrl.config.presets import preset_for
from jaxrl.config.resolve import Plan, Sources, choose_method, resolve
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.readings import READING
from jaxrl.parts.demonstrations.file import Demonstrations
from jaxrl.run.storage.folder import RunFolder
from jaxrl.run.storage.task_files import require_remakable, stored_settings, with_copies
from jaxrl.run.training import Request, device_in, run_training, stored_reading
from jaxrl.runners.checks.environment import check_declarations
from jaxrl.runners.devices.hosts import HostSettings, join, split_gpus, together
from jaxrl.runners.devices.selection import select_device, stay_on_cpu, wants_cpu
from jaxrl.support.errors import UserError
from jaxrl.support.files import local_path
from jaxrl.support.progress import say
from jaxrl.support.settings import (
    Count,
    no_effect,
    option_types,
    override,
    refuse_unknown,
    settings,
    values_of,
)
from train import describe, flags
from train.reference_flags import REPLACED, renamed

# These decide which other settings there are, and where to compute, so they are read first.
READ_FIRST = ("env", "preset", "agent", "estimator", "network", "wrapper", "device")
FLAGS_ONLY = ("config", "resume", "fresh_episodes", "describe_only")
# --help leads with these, and fills up its dozen with the first of the next that the agent has.
ALWAYS_LEADING = ("env", "preset", "total_steps", "seed")
LEADING = (
    *("data", "learning_rate", "gamma", "lambda_fast", "lambda_slow", "gate_sharpness"),
    *("score_temperature", "staleness_coef", "augmentation", "drac_coef"),
    *("phase_updates", "auxiliary_epochs", "clone_coef", "context", "target_return"),
    *("exploration_fraction", "exploration_noise", "temperature", "q_lambda"),
    *("num_envs", "batch_size", "replay_size", "learning_starts", "gradient_steps"),
    *("num_steps", "epochs", "num_minibatches", "entropy_coef", "clip", "gae_lambda"),
    *("record_episodes", "weight_decay", "num_seeds", "eval_episodes", "head_sizes"),
)
ORIGINS = {
    "parent": "the parent",
    "data": "the data",
    "run": "the run",
    "file": "the file",
    "given": "a flag",
}


@settings
class Selection:
    """What to run. Later sources win: the environment's defaults, --preset, --config, flags."""

    env: str
    """A Procgen game or several with commas, racer, pyre, another library's id, or module:name."""
    preset: str | None = None
    """Named settings: quick anywhere; by environment, reference, fast, any-track and others."""
    config: str | None = None
    """A YAML file of settings, such as a run's config.yaml."""
    estimator: str | None = None
    """Another advantage estimator: gae, ugtc, or module:Class for one of your own."""
    network: str | None = None
    """module:Class of a Flax module of your own, from observations to [batch, features]."""
    run_dir: str | None = None
    """Where to write; by default a new folder under runs/."""
    resume: str | None = None
    """A run folder to carry on exactly. It needs no other flag; --total-steps extends it."""
    fresh_episodes: bool = False
    """Resume a host environment with new episodes, instead of replaying its actions."""
    describe_only: bool = False
    """Print what the environment's observations, actions and rewards are, and stop."""


@settings
class AgentSelection(Selection):
    """What to run. Later sources win: the environment's defaults, --preset, --config, flags."""

    agent: str | None = None
    """module:Class of the agent. It may also be the command's first word."""


@settings
class InEpisodes:
    """With --whole-episodes, these may stand for settings that count steps."""

    episodes: Count | None = None
    """The budget, rounded up to whole updates of --num-envs episodes."""
    eval_every: Count | None = None
    """Episodes between evaluations."""

    def apply(self, config: Config, given: Container[str]) -> Config:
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
            if episodes and name in given:
                raise no_effect(name, f"{flags.as_flag(flag)} takes its place")
            if episodes:
                config = config.override({name: episodes * run.num_steps})
        return config


def main(argv: list[str], algo: str | None, default_env: str, description: str) -> dict[str, Any]:
    """Without an `algo`, the flags or files name a user's agent."""
    words = flags.group_words(argv)
    # First of all: merely importing an environment may make JAX look for its devices.
    given = {name: values for name, values in words.items() if name in option_types(HostSettings)}
    if given and "help" not in words:
        join(override(HostSettings(), flags.read({"": [], **given}, [HostSettings()])))
    with together() if given else contextlib.nullcontext():
        request = _resolve(argv, algo, default_env, description)
    return run_training(request) if request else {}


def _resolve(
    argv: list[str], algo: str | None, default_env: str, description: str
) -> Request | None:
    """None if there is nothing to train."""
    words = flags.group_words(argv)
    config_file, resume = flags.single(words, "config"), flags.single(words, "resume")
    from_file = read_settings(local_path(config_file)) if config_file else {}
    stored = stored_settings(RunFolder.existing(resume)) if resume else {}
    first = {name: flags.single(words, name) for name in READ_FIRST if name in words}
    _open_device(device_in(stored | from_file | first), words)
    if "help" in words:
        stored, from_file = without_code(stored), without_code(from_file)
    if resume:
        import_named(stored, local_path(resume), chosen=from_file | first)
    if config_file and (beside := RunFolder(local_path(config_file).parent)).identity_file.exists():
        import_named(from_file, beside.path, chosen=first)
        from_file = with_copies(beside, from_file)
    if resume and not {"env", "help"} & words.keys():
        require_remakable(RunFolder(resume))
    named = stored | from_file | first

    selection = override((Selection if algo else AgentSelection)(env=default_env), named)
    prog = f"python -m train.{(algo or 'agent MODULE:CLASS').replace('-', '_')}"
    if (method := algo or getattr(selection, "agent", None)) is None:
        if "help" in words:
            flags.show_help({"selection": selection}, prog, description)
        raise UserError("Name the agent's class first, as in my_agent.py:MyAgent.")
    classes = {"estimator": selection.estimator, "network": selection.network}
    defaults = choose_method(method, Sources(stored=stored, given=classes))
    # Only now is it known which names are the user's own fields.
    words, from_file = (
        flags.group_words(argv, defaults.values()),
        renamed(from_file, defaults.values()),
    )

    data = flags.single(words, "data") or from_file.get("data")
    recorded = Demonstrations.open(str(data)).settings if data and defaults.offline else {}
    # Only the environment and its options are a recording's to give.
    recorded = {
        name: x
        for name, x in recorded.items()
        if name == "wrapper" or name not in (*READ_FIRST[1:], *FLAGS_ONLY, "run_dir")
    }
    if "help" in words:
        recorded = without_code(recorded)
    import_named(recorded, Path(str(data)), chosen=named)
    selection = override(
        dataclasses.replace(selection, env=default_env), recorded | stored | from_file | first
    )
    entry = registry.find(selection.env, (recorded | stored | from_file | words).get("env_options"))
    check_field_names(defaults, entry.options)
    _check_file(from_file, config_file, selection, entry.options, defaults)
    known = {*option_types(entry.options), *defaults.values(), *REPLACED}
    refuse_foreign(words, known, registry.families_with, flags.as_flag)

    own_groups = {"in_episodes": InEpisodes(), "hosts": HostSettings()}
    groups = [selection, entry.options, *defaults.groups.values(), *own_groups.values()]
    given = flags.read({name: x for name, x in words.items() if name != "help"}, groups)
    given = with_copies(RunFolder(resume), given) if resume else given
    reading = stored_reading(resume, recorded and data)
    if predates_later_settings(from_file):
        reading = 1
    elif reading is None or (reading > 1 and not resume):
        reading = READING
    preset = entry.preset(selection.preset, reading) | options_for_choosing(defaults, entry.options)
    but_engine = {name: x for name, x in preset.items() if name != "engine"}  # A run keeps its own.
    sources = Sources(
        preset=preset,
        recorded=values_of(entry.options) | recorded if recorded.get("env") == entry.name else {},
        stored=stored,
        named_preset=but_engine if stored and selection.preset else {},
        file=from_file,
        given=given,
    )
    config = (plan := resolve(defaults, sources)).config
    selection, options = override(selection, given), override(entry.options, plan.values)
    if "help" in words:
        shown = {"selection": selection, "environment": options, **config.groups}
        shown |= {title: override(group, given) for title, group in own_groups.items()}
        origins = _origins(shown, plan, entry.preset(None, reading))
        flags.show_help(shown, prog, description, _leading(config), origins)

    config = override(InEpisodes(), given).apply(config, given)
    config.check()
    env = entry.make(preset, values_of(options))
    check_declarations(env)
    if selection.describe_only:
        describe.print_contract(env)
        return None
    return Request(config, env, selection.run_dir, resume, selection.fresh_episodes, plan=plan)


def _open_device(device: str, words: dict[str, list[str]]) -> None:
    describes = {name: x for name, x in words.items() if name == "describe_only"}
    if "help" in words or flags.read({"": [], **describes}, [Selection(env="")]).get(
        "describe_only"
    ):
        return stay_on_cpu()
    if words.keys() & option_types(HostSettings) and not wants_cpu(device):
        split_gpus()
    select_device(device)


def _leading(config: Config) -> list[str]:
    """The dozen settings that matter most, among them those that a user's classes add."""
    values = config.values()
    built_in = {name for algo in ALGORITHMS for name in default_config(algo).values()}
    names = [*ALWAYS_LEADING, *(name for name in values if name not in built_in)]
    names += [name for name in LEADING if name in values]
    return [name for name in names if not (config.offline and name in DERIVED)][:12]


def _origins(groups: dict[str, Any], plan: Plan, env_defaults: dict[str, Any]) -> dict[str, str]:
    """Where each setting's value came from, in words."""
    env_defaults = preset_for(plan.config, env_defaults)
    agents = {name for cls in plan.config.agent.__mro__ for name in vars(cls).get("defaults", {})}
    agents |= option_types(plan.config.update).keys()
    origins = {name: "built in" for group in groups.values() for name in option_types(group)}
    origins |= dict.fromkeys(agents, "from the agent")
    for name, origin in plan.origins.items():
        if origin != "preset":
            origins[name] = f"from {ORIGINS[origin]}"
        elif name in env_defaults and env_defaults[name] == plan.values[name]:
            origins[name] = "from the environment's defaults"
        else:
            origins[name] = "from the preset"
    return origins


def _check_file(
    values: dict[str, Any], path: str | None, selection: Selection, env_options: Any, config: Config
) -> None:
    """Another method's settings pass, so that one file serves both sides of a comparison."""
    flags_only = {*FLAGS_ONLY, *option_types(HostSettings), *option_types(InEpisodes)}
    for name in values.keys() & flags_only:
        raise UserError(f"{name} cannot be set in {path}. Give it as a flag.")
    ours = [selection, env_options, *config.groups.values()]
    others = [group for algo in ALGORITHMS for group in default_config(algo).groups.values()]
    refuse_unknown(values, *ours, *others, AgentSelection, where=f" in {path}")
    if unused := [name for name in values if not any(name in option_types(g) for g in ours)]:
        say(f"Not used by {config.algo}, in {path}: {', '.join(unused)}.")
