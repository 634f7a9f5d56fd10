"""What a name stands for: a way to build an environment, with its options and presets."""

import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import configs
from envs import procgen
from envs.adapters.library_options import LibraryOptions
from envs.procgen.options import unused_options
from jaxrl.core.environment import Environment, NoOptions
from jaxrl.core.readings import READING
from jaxrl.core.spaces import Box, Spec
from jaxrl.support.settings import (
    no_effect,
    override,
)


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    build: Callable[[str, Any], Environment]
    """Takes the name and the options."""
    preset_folders: tuple[str, ...]
    """Folders of `configs/`, from the general to the particular."""
    options: Any = dataclasses.field(default_factory=NoOptions)
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Settings that the name itself implies, which no preset changes."""
    own: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """A user's environment's own defaults, which a named preset is laid over."""
    complete: bool = False
    """Whether those are all of its defaults, as when a factory returns one of ours."""

    def preset(self, name: str | None, reading: int = READING) -> dict[str, Any]:
        if self.complete and (name or "default").lower() == "default":
            return dict(self.own)
        return configs.load(self.preset_folders, name, self.name, reading, self.own) | {
            **self.fixed
        }

    def make(self, preset: Mapping[str, Any], options: Mapping[str, Any]) -> Environment:
        chosen = override(self.options, {**preset, **options})
        if isinstance(chosen, procgen.ProcgenOptions):
            # In a mix, one game is enough for an option.
            first, *others = (unused_options(game, chosen) for game in member_names(self.name))
            for option in set(first).intersection(*others):
                raise no_effect(option, first[option])
        env = self.build(self.name, chosen)
        attach(env, chosen, name=self.name, preset=preset, remake=lambda *_: env, set_afterwards=())
        return env


def attach(env: Environment, options: Any, **attributes: Any) -> None:
    """Through its dict, since a user's class may be frozen. One of ours keeps its own options."""
    if isinstance(options, LibraryOptions):
        inner = [x for x in vars(env).values() if isinstance(x, Environment)]
        files = [*options.files, *(name for each in (env, *inner) for name in each.task_files)]
        attributes["task_files"] = tuple(dict.fromkeys(files))
    if isinstance(env.options, NoOptions | type(options)):
        attributes["options"] = options
    vars(env).update(attributes)


def imported(module: str) -> Any:
    """A family's library is imported only when it is needed."""
    return importlib.import_module(f"..{module}", __package__)


def member_names(name: str) -> list[str]:
    """Those in a list with commas, or else the one. `procgen` is its 16 games."""
    names = [name] if ":" in name else [each.strip() for each in name.split(",")]
    return [x for each in names for x in (procgen.GAMES if each.lower() == "procgen" else [each])]


def outside_entry(name: str, build: Callable[[Any], Environment], sample: Environment) -> Entry:
    """Its presets follow from its spaces, which are known only once it is made."""
    entry = Entry(name, lambda _, chosen: build(chosen), folders_for(sample), LibraryOptions())
    return dataclasses.replace(entry, own=sample.preset, complete=bool(sample.remake))


def folders_for(env: Environment) -> tuple[str, ...]:
    spec = getattr(env, "spec", None)
    if not isinstance(spec, Spec):
        return ("general",)
    with contextlib.suppress(AttributeError):  # A faulty spec is for `check_declarations` to name.
        if spec.images:
            return ("general", "pixels")
    return ("general", *["continuous"] * isinstance(spec.action, Box), *env.preset_folders)
