"""Searches the ids of EnvPool, Gymnasium and the JAX suites."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable

from envs.adapters import suites
from envs.adapters.atari_options import AtariOptions
from envs.adapters.envpool_batch import import_envpool
from envs.adapters.library_options import LibraryOptions
from envs.registry.entry import Entry, folders_for, imported, outside_entry
from jaxrl.core.environment import Environment
from jaxrl.support.errors import UserError, suggestion


def envpool_task(name: str, task: str, options: LibraryOptions) -> Environment:
    if isinstance(options, AtariOptions):
        return imported("adapters.atari").Atari(name, task, options)
    env = imported("adapters.envpool_tasks").EnvPoolTask(name, task, options)
    if (suite := _envpool_module(task).rpartition(".")[2]) in suites.SUITES:
        title = suites.SUITES[suite].title
        env.remarks += (f"This is EnvPool's port. {title}'s own ids start with {suite}/.",)
    return env


def _gymnasium(name: str, env_id: str, options: LibraryOptions) -> Environment:
    return imported("adapters.gymnasium_env").from_id(name, env_id, options)


def _envpool_ids(_: str) -> list[str]:
    with contextlib.suppress(UserError):
        return import_envpool().list_all_envs()
    return []


def _gymnasium_ids(wanted: str) -> list[str]:
    """`module:Name-v0` is registered only once Gymnasium imports its module."""
    return [wanted] if ":" in wanted else list(importlib.import_module("gymnasium").registry)


LIBRARIES: dict[str, tuple[Callable[[str], list[str]], Callable[..., Environment]]] = {
    "envpool": (_envpool_ids, envpool_task),
    "gymnasium": (_gymnasium_ids, _gymnasium),
}


def _envpool_module(task: str) -> str:
    registration = sys.modules.get("envpool.registration")
    return registration.registry.specs.get(task, [""])[0] if registration else ""


def is_atari(task: str) -> bool:
    return _envpool_module(task) == "envpool.atari"


def names_a_suite(name: str) -> bool:
    """EnvPool has ids like Jumanji/Snake-v1 and Craftax/Symbolic-v1, so here the capital counts."""
    if name.startswith(("Jumanji/", "Craftax/")) and name in _envpool_ids(name):
        return False
    return name.partition("/")[0].lower() in suites.SUITES


def spelt_as(wanted: str, ids: list[str]) -> str | None:
    return next((each for each in ids if each.lower() == wanted.lower()), None)


def suite_entry(suite: str, wanted: str, passed: LibraryOptions) -> Entry:
    ids = suites.ids(suite)
    if not (found := spelt_as(wanted, ids)):
        hint = suggestion(wanted, ids) or f" Its ids look like {suite}/{ids[0]}."
        raise UserError(f"{suites.SUITES[suite].title} has no environment {wanted!r}.{hint}")
    build = functools.cache(functools.partial(suites.make, suite, found))
    return outside_entry(f"{suite}/{found}", build, build(passed))


def library_entry(library: str, env_id: str, passed: LibraryOptions) -> Entry:
    options: LibraryOptions
    folders: tuple[str, ...]
    name = f"{library}/{env_id}"
    build = functools.cache(functools.partial(LIBRARIES[library][1], name, env_id))
    if library == "envpool" and is_atari(env_id):
        options, folders = AtariOptions(), ("general", "pixels", "atari")
    else:
        options, folders = LibraryOptions(), folders_for(build(passed))
    return Entry(name, lambda _, chosen: build(chosen), folders, options)
