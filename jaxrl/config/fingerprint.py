"""Notices when a user's own code has changed."""

import ast
import contextlib
import hashlib
import inspect
import sys
from pathlib import Path
from typing import Any

from jaxrl.config.groups import Config
from jaxrl.config.named_code import INSTALLED
from jaxrl.core.environment import Environment
from jaxrl.support.errors import UserError
from jaxrl.support.references import is_reference, resolve


def fingerprints(config: Config, env: Environment) -> dict[str, str]:
    """A checksum for each of the user's agent, estimator, network and environment.

    It covers the class's file, and the user's files that this imports from, without comments.
    """
    classes = {
        "agent": config.agent,
        "estimator": type(config.estimator),
        "network": config.torso and config.torso.owner,
    }
    sources = {kind: _sources_of(classes[kind]) for kind in config.sources}
    sources["environment"] = _environment_sources(env)
    return {
        kind: hashlib.sha256("\0".join(sorted(set(files.values()))).encode()).hexdigest()[:16]
        for kind, files in sources.items()
        if files
    }


def source_files(env: Environment) -> list[str]:
    return list(_environment_sources(env))


def _environment_sources(env: Environment) -> dict[str, str]:
    sources: dict[str, str] = {}
    for name in filter(is_reference, (env.name, getattr(env.options, "wrapper", None) or "")):
        with contextlib.suppress(UserError):  # Its name may be no way to find it.
            sources |= _sources_of(resolve(name))
    return sources


def _sources_of(thing: Any) -> dict[str, str]:
    _gather(inspect.getmodule(thing), sources := dict[str, str]())
    return sources


def _gather(module: Any, sources: dict[str, str]) -> None:
    if (file := getattr(module, "__file__", None)) in sources or not str(file).endswith(".py"):
        return
    package = module.__name__.partition(".")[0]
    is_library = package in sys.stdlib_module_names or (
        sources and INSTALLED & set(Path(str(file)).parts)
    )
    if is_library or Path(str(file)).is_relative_to(Path(__file__).parents[1]):
        return
    try:
        sources[str(file)] = ast.dump(ast.parse(Path(str(file)).read_bytes()))
    except (OSError, SyntaxError):
        return
    for value in list(vars(module).values()):
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value):
            _gather(inspect.getmodule(value), sources)
