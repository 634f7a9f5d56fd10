"""The command line of every trainer: resolves the settings, then starts the run."""

from pathlib import Path
from typing import Any

from envs import registry
from jaxrl.config import Config
from jaxrl.estimators import ESTIMATORS
from jaxrl.run.machine import select_device
from jaxrl.settings import override, refuse_unknown, settings, values_of
from jaxrl.training import run_training
from jaxrl.yaml_file import read_settings
from train import flags


@settings
class Selection:
    """What to run. Later sources win: the environment's defaults, --preset, --config, flags."""

    env: str
    """A Procgen game, such as bigfish, or a gymnax id, such as CartPole-v1."""
    preset: str | None = None
    """Named settings: quick anywhere; reference and easy on Procgen."""
    config: str | None = None
    """A YAML file of settings, such as a run's config.yaml."""
    run_dir: str | None = None
    """Where to write; by default a new folder under runs/."""


def main(argv: list[str], algo: str, default_env: str, description: str) -> dict[str, Any]:
    words = flags.group_words(argv)
    config_file = flags.single(words, "config")
    from_file = read_settings(Path(config_file).expanduser()) if config_file else {}
    name, preset_name = from_file.pop("env", default_env), from_file.pop("preset", None)
    entry = registry.find(flags.single(words, "env") or str(name))
    preset = entry.preset(flags.single(words, "preset") or preset_name)

    config = Config(estimator=ESTIMATORS[algo]())
    refuse_unknown(
        from_file,
        entry.options,
        *config.groups.values(),
        *ESTIMATORS.values(),
        where=f" in {config_file}",
    )
    defaults = {
        "selection": Selection(env=entry.name),
        "environment": override(entry.options, preset | from_file),
        **config.override(preset | from_file).groups,
    }
    groups = flags.parse(words, defaults, f"python -m train.{algo}", description)
    selection, options = groups.pop("selection"), groups.pop("environment")
    config = Config(**groups)
    config.check()
    select_device(config.run.device)  # Making an environment may already compute.
    return run_training(config, entry.make(preset, values_of(options)), selection.run_dir)
