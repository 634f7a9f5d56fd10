"""The names that need no search, and the options of each family."""

from typing import Any

from envs import procgen
from envs.adapters import gymnax_ids
from envs.adapters.atari_options import AtariOptions
from envs.adapters.library_options import LibraryOptions
from envs.adapters.wrapped import as_wrapper, wrapped
from envs.minihack.options import MiniHackOptions
from envs.pyre.options import PyreOptions
from envs.racer.options import RacerOptions
from envs.registry.entry import Entry, imported, member_names
from envs.registry.libraries import envpool_task
from envs.slither.options import SlitherOptions
from jaxrl.core.environment import Environment
from jaxrl.support.settings import (
    option_types,
)


def _gymnax(name: str, options: Any) -> Environment:
    imported("adapters.gymnax_stand_ins").import_gymnax()
    env = imported("adapters.gymnax_env").from_id(name, options)
    if name in gymnax_ids.GYMNASIUM_HAS:
        env.remarks = (f"This is gymnax's {name}, not gymnasium/{name} or envpool/{name}.",)
    return env


def _procgen(name: str, options: procgen.ProcgenOptions) -> Environment:
    engine = imported("procgen.jax_env").JaxProcgen if options.engine == "jax" else procgen.Procgen
    return wrapped(engine(name, options), as_wrapper(options.wrapper), options.frame_stack)


def _racer(name: str, options: RacerOptions) -> Environment:
    return imported("racer.env").Racer(name, options)


def _pyre(name: str, options: PyreOptions) -> Environment:
    return imported("pyre.env").Pyre(name, options)


def _slither(name: str, options: SlitherOptions) -> Environment:
    return imported("slither.env").Slither(name, options)


def _minihack(name: str, options: MiniHackOptions) -> Environment:
    return imported("minihack.env").MiniHack(name, options)


def _carracing(name: str, options: LibraryOptions) -> Environment:
    return envpool_task(name, "CarRacing-v3", options)


FAMILIES = {
    "Procgen": procgen.ProcgenOptions,
    "the racer": RacerOptions,
    "Pyre": PyreOptions,
    "Slither": SlitherOptions,
    "MiniHack": MiniHackOptions,
    "MinAtar": gymnax_ids.MinAtarOptions,
    "Atari": AtariOptions,
    "other libraries' environments": LibraryOptions,
}
ENTRIES = [
    Entry("pyre", _pyre, ("pyre",), PyreOptions()),
    Entry("slither", _slither, ("slither",), SlitherOptions()),
    Entry("minihack", _minihack, ("minihack",), MiniHackOptions()),
    Entry("racer", _racer, ("racer",), RacerOptions()),
    Entry("carracing", _carracing, ("carracing",), LibraryOptions()),
    *(Entry(game, _procgen, ("procgen",), procgen.ProcgenOptions()) for game in procgen.GAMES),
    *(
        Entry(name, _gymnax, gymnax_ids.preset_folders(name), gymnax_ids.options_for(name))
        for name in gymnax_ids.IDS
    ),
]


def families_with(option: str) -> list[str]:
    return [family for family, group in FAMILIES.items() if option in option_types(group)]


def options_for(name: str) -> Any:
    """The default options of the environment that a run names, which is not imported."""
    name = member_names(name)[0]
    for entry in ENTRIES:
        if entry.name == name:
            return entry.options
    library, _, _ = name.partition("/")
    return AtariOptions() if library == "envpool" else LibraryOptions()
