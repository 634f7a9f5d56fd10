"""Resolves a run's settings, for the commands, studies, `train` and `make_train` alike."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from jaxrl.config.data_budget import refuse_derived
from jaxrl.config.formats import as_known_to, brought_up_to_date, written_by_a_run
from jaxrl.config.groups import Config
from jaxrl.config.methods import Algo, default_config, is_built_in, memory_settings, refuse_replaced
from jaxrl.config.presets import preset_for
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.environment import Environment
from jaxrl.imports.shadowed import import_ours
from jaxrl.networks.options import CONVOLUTION_SETTINGS
from jaxrl.support.files import local_path

type Origin = Literal["preset", "parent", "data", "run", "file", "given"]
USERS_OWN = ("file", "given")
# These change what a parent's weights compute, though not their shapes.
FROM_THE_PARENT = (
    *("activation", "encoder_activation", "obs_norm", "pool_padding"),
    *("block_norm", "contrast_filters", "embedding_balance"),
)


@dataclasses.dataclass(frozen=True)
class Sources:
    """Where settings come from. Each of these wins over those before it."""

    preset: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The environment's. A run that is resumed does without, since presets change."""
    recorded: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The environment's options, as a file of demonstrations has them."""
    stored: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Those of the run that is resumed."""
    named_preset: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """One that was asked for on resuming."""
    file: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    given: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Flags, or keyword arguments."""


class Plan(NamedTuple):
    """A request, resolved. The dicts are flat, and hold the environment's options too."""

    config: Config
    values: dict[str, Any]
    """What the sources set, as they spell it."""
    origins: dict[str, Origin]
    """Which source each of those came from."""
    usual: dict[str, Any]
    """What the settings would be if the user had chosen none."""
    sources: Sources

    @property
    def chosen(self) -> list[str]:
        """The settings that the user wrote, in a file or in the request itself."""
        return [name for name, origin in self.origins.items() if origin in USERS_OWN]


def as_environment(env: Environment | type | str) -> Environment:
    """A name, a class and an object of one task all get the same defaults."""
    return import_ours("envs.registry").as_environment(env)


def choose_method(algo: Algo, sources: Sources) -> Config:
    """The defaults of the agent, estimator and network that `algo` and the sources name."""
    names = {**sources.stored, **sources.file, **sources.given}
    if is_built_in(algo):
        algo = sources.stored.get("agent") or algo
    return default_config(algo, names.get("estimator"), names.get("network"))


def resolve(defaults: Config, sources: Sources) -> Plan:
    refuse_derived(defaults, sources.given)
    refuse_replaced(defaults, sources.given)
    stored, file = (brought_up_to_date(dict(x)) for x in (sources.stored, sources.file))
    file, given = memory_settings(file), memory_settings(sources.given)
    asked = {**stored, **file, **given}
    # A preset may have a section for the recurrent form of an agent.
    method = defaults.override({"recurrent": asked["recurrent"]} if "recurrent" in asked else {})
    preset = {} if stored else preset_for(method, as_known_to(sources.file, sources.preset))
    if asked.keys() & CONVOLUTION_SETTINGS:  # Whoever shapes them wants the image read.
        preset.pop("unread_parts", None)
    layers: list[tuple[Origin, Mapping[str, Any]]] = [
        ("preset", preset),
        ("parent", {} if stored else _from_parent(asked.get("init_from"))),
        ("data", sources.recorded),
        ("run", stored),
        ("preset", preset_for(method, as_known_to(sources.stored, sources.named_preset))),
        ("run" if written_by_a_run(file) else "file", file),
        ("given", given),
    ]
    values, origins, usual = dict[str, Any](), dict[str, Origin](), defaults.values()
    for origin, layer in layers:
        values |= layer
        origins |= dict.fromkeys(layer, origin)
        usual |= {} if origin in USERS_OWN else layer
    return Plan(defaults.override(values), values, origins, usual, sources)


def _from_parent(run: Any) -> dict[str, Any]:
    """A folder that is no run is refused later, by whatever reads its weights."""
    if not (run and (config := local_path(run) / "config.yaml").is_file()):
        return {}
    return {name: x for name, x in read_settings(config).items() if name in FROM_THE_PARENT}
