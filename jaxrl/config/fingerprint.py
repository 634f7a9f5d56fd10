"""Notices when a user's own code has changed."""

import ast
import hashlib
import inspect
import sys
from pathlib import Path
from typing import Any

from jaxrl.config.groups import Config
from jaxrl.config.named_code import INSTALLED


def fingerprints(config: Config) -> dict[str, str]:
    """A checksum for each of the user's agent, estimator and network.

    It covers the class's file, and the user's files that this imports from, without comments.
    """
    classes = {
        "agent": config.agent,
        "estimator": type(config.estimator),
        "network": config.torso and config.torso.owner,
    }
    found = {}
    for kind in config.sources:
        sources: dict[str, str] = {}
        _gather(sys.modules.get(classes[kind].__module__), sources)
        if sources:
            text = "\0".join(sorted(set(sources.values())))
            found[kind] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return found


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
