"""Finds the entry for a name."""

import dataclasses
import functools
import re
from typing import Any

from envs import procgen
from envs.adapters import own
from envs.adapters.atari_options import refuse_familiar_id
from envs.adapters.library_options import LibraryOptions
from envs.registry.built_in import ENTRIES
from envs.registry.entry import Entry, attach, member_names, outside_entry
from envs.registry.libraries import (
    LIBRARIES,
    is_atari,
    library_entry,
    names_a_suite,
    spelt_as,
    suite_entry,
)
from jaxrl.core.environment import Environment
from jaxrl.runners.host.mixed_pool import mixed
from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.references import is_reference
from jaxrl.support.settings import (
    override,
)


def find(name: str, env_options: Any = ()) -> Entry:
    """Our own names come first, then EnvPool's, then Gymnasium's. Case does not matter.

    Presets follow from the spaces, which a library's or a factory's `env_options` may change.
    """
    name, passed = name.strip(), override(LibraryOptions(), {"env_options": env_options or ()})
    if len(member_names(name)) > 1:
        return _mix_entry(name, env_options)
    if re.search(r":\w+ *,", name) and is_reference(name):
        raise UserError("Mix your own environments with envs.mix, in a function that --env names.")
    if is_reference(name):
        build = functools.cache(functools.partial(own.from_factory, name))
        return outside_entry(name, build, build(passed))
    if original := re.fullmatch(r"(?:procgen:)?procgen-(\w+)-v0", name):
        raise UserError(
            f"Procgen's games go by their names.{suggestion(original[1], procgen.GAMES)}"
        )
    if name.endswith(".py"):
        raise UserError(f"Name the class or function in that file too, as in {name}:make_env.")
    known = {entry.name.lower(): entry for entry in ENTRIES}
    if name.lower() in known:
        return known[name.lower()]
    library, _, rest = name.partition("/")
    if names_a_suite(name):
        return suite_entry(library.lower(), rest, passed)
    libraries, wanted = (
        ([library.lower()], rest) if library.lower() in LIBRARIES else (list(LIBRARIES), name)
    )
    seen = []
    for library in libraries:
        ids = LIBRARIES[library][0](wanted)
        if found := spelt_as(wanted, ids):
            return _procgen_entry(found) or library_entry(library, found, passed)
        seen += ids
    atari = [task.lower() for task in seen if is_atari(task)]
    refuse_familiar_id(wanted, atari)
    hint = suggestion(name, [entry.name for entry in ENTRIES]) or suggestion(wanted, seen)
    hint += f" Atari's game is {wanted}-v5." * (f"{wanted}-v5".lower() in atari)
    for start, suite in (("navix-", "navix"), ("xland-", "xminigrid"), ("minatar-", "pgx")):
        hint = f" Did you mean {suite}/{name}?" if name.lower().startswith(start) else hint
    games = f" Procgen's games are {', '.join(procgen.GAMES)}; other ids look like CartPole-v1."
    raise UserError(f"Unknown environment {name!r}.{hint or games}")


def _mix_entry(name: str, env_options: Any) -> Entry:
    first, *_ = entries = [find(each, env_options) for each in member_names(name)]
    for entry in entries:
        if (type(entry.options), entry.fixed) != (type(first.options), first.fixed):
            raise UserError(
                f"{first.name} and {entry.name} take other options, so mix them in Python with "
                "envs.mix, and name the function that does so with --env."
            )

    def build(_: str, options: Any) -> Environment:
        members = [entry.build(entry.name, options) for entry in entries]
        for member, entry in zip(members, entries, strict=True):
            attach(member, options, name=entry.name)
        return mixed(members)

    names = [entry.name for entry in entries]
    title = "procgen" if names == list(procgen.GAMES) else ",".join(names)
    return dataclasses.replace(first, name=title, build=build)


def _procgen_entry(task: str) -> Entry | None:
    """EnvPool's `BigfishEasy-v0` is our bigfish, with its levels and presets, in easy mode."""
    for game, modes in procgen.GAMES.items():
        for mode in modes:
            if task == procgen.task_id(game, mode):
                return dataclasses.replace(find(game), fixed={"distribution_mode": mode})
    return None
