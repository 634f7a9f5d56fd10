"""Finds an environment by name. A family's library is imported only when one is made."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import configs
from envs import gymnax_ids, procgen
from jaxrl.environment import Environment, NoOptions, Split
from jaxrl.errors import UserError, suggestion
from jaxrl.settings import override, refuse_unknown


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    build: Callable[[str, Any], Environment]
    """Takes the name and the options."""
    preset_folders: tuple[str, ...]
    """Folders of `configs/`, from the general to the particular."""
    options: Any = dataclasses.field(default_factory=NoOptions)

    def preset(self, name: str | None) -> dict[str, Any]:
        return configs.load(self.preset_folders, name, self.name)

    def make(self, preset: Mapping[str, Any], options: Mapping[str, Any]) -> Environment:
        chosen = override(self.options, {**preset, **options})
        env = self.build(self.name, chosen)
        env.name, env.options, env.preset = self.name, chosen, preset
        return env


def _gymnax(name: str, _: NoOptions) -> Environment:
    return importlib.import_module("envs.gymnax_adapter").GymnaxEnv(name)


ENTRIES = [
    *(
        Entry(game, procgen.Procgen, ("procgen",), procgen.ProcgenOptions())
        for game in procgen.GAMES
    ),
    *(Entry(name, _gymnax, gymnax_ids.preset_folders(name)) for name in gymnax_ids.IDS),
]


def find(name: str) -> Entry:
    """Case does not matter."""
    for entry in ENTRIES:
        if entry.name.lower() == name.strip().lower():
            return entry
    hint = suggestion(name, [entry.name for entry in ENTRIES])
    games = f" Procgen's games are {', '.join(procgen.GAMES)}; gymnax ids look like CartPole-v1."
    raise UserError(f"Unknown environment {name!r}.{hint or games}")


def make(
    name: str, *, preset: str | None = None, split: Split = "train", **options: Any
) -> Environment:
    """An environment for `jaxrl.train`, with its `preset` of training settings attached."""
    entry = find(name)
    refuse_unknown(options, entry.options, where=f" for {entry.name}")
    if split not in ("train", "test"):
        raise UserError(f"split is {split!r}, but must be train or test.")
    return entry.make(entry.preset(preset), options).with_split(split)


def make_gymnasium(name: str, **options: Any) -> Any:
    """One copy of `make(name, **options)` as a `gymnasium.Env`, for other libraries."""
    from envs.gymnasium_view import GymnasiumView

    return GymnasiumView(make(name, **options))
