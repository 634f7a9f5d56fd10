"""Resolves a run's settings, for the commands, studies, `train` and `make_train` alike."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrl.config.data_budget import refuse_derived
from jaxrl.config.groups import Config, brought_up_to_date
from jaxrl.config.methods import Algo, default_config, is_built_in, refuse_replaced
from jaxrl.config.presets import as_known_to, preset_for
from jaxrl.networks.options import CONVOLUTION_SETTINGS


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


def choose_method(algo: Algo, sources: Sources) -> Config:
    """The defaults of the agent, estimator and network that `algo` and the sources name."""
    names = {**sources.stored, **sources.file, **sources.given}
    if is_built_in(algo):
        algo = sources.stored.get("agent") or algo
    return default_config(algo, names.get("estimator"), names.get("network"))


def resolve(defaults: Config, sources: Sources) -> tuple[Config, dict[str, Any]]:
    """The settings, and all the sources as one flat dict, which has the environment's options."""
    refuse_derived(defaults, sources.given)
    refuse_replaced(defaults, sources.given)
    stored, file = (brought_up_to_date(dict(x)) for x in (sources.stored, sources.file))
    asked = {**stored, **file, **sources.given}
    # A preset may have a section for the recurrent form of an agent.
    method = defaults.override({"recurrent": asked["recurrent"]} if "recurrent" in asked else {})
    preset = {} if stored else preset_for(method, as_known_to(sources.file, sources.preset))
    if asked.keys() & CONVOLUTION_SETTINGS:  # Whoever shapes them wants the image read.
        preset.pop("unread_parts", None)
    named_preset = preset_for(method, as_known_to(sources.stored, sources.named_preset))
    values = {**preset, **sources.recorded, **stored, **named_preset, **file, **sources.given}
    return defaults.override(values), values
