"""Other libraries of JAX environments. Each is an extra, and is imported only when it is named.

A suite's module has `ids()`, `make(id, options)` and `adapt(env, params)`.
"""

import importlib.util
import sys
from types import ModuleType
from typing import Any, NamedTuple

from envs.adapters.library_options import LibraryOptions
from jaxrl.core.environment import Environment
from jaxrl.support.errors import UserError, listed


class Suite(NamedTuple):
    title: str
    package: str


# By the prefix of their ids, which is also the name of their extra and of their adapter's module.
SUITES = {
    "brax": Suite("Brax", "brax"),
    "craftax": Suite("Craftax", "craftax"),
    "jumanji": Suite("Jumanji", "jumanji"),
    "navix": Suite("Navix", "navix"),
    "pgx": Suite("pgx", "pgx"),
    "playground": Suite("MuJoCo Playground", "mujoco_playground"),
    "xminigrid": Suite("XLand-MiniGrid", "xminigrid"),
}
TITLES = listed(suite.title for suite in SUITES.values()).replace(" and ", " or ")


def ids(suite: str) -> list[str]:
    return list(_adapter(suite).ids())


def make(suite: str, env_id: str, options: LibraryOptions) -> Environment:
    return _adapter(suite).make(env_id, options)


def adapt(env: Any, params: Any) -> Environment | None:
    """None unless its class is, or derives from, one of a suite's."""
    packages = {cls.__module__.partition(".")[0] for cls in type(env).__mro__}
    found = (name for name, suite in SUITES.items() if suite.package in packages)
    return next((_adapter(name).adapt(env, params) for name in found), None)


def _adapter(suite: str) -> ModuleType:
    title, package = SUITES[suite]
    if package not in sys.modules and not importlib.util.find_spec(package):
        raise UserError(f"{title} needs jaxrl's `{suite}` extra: `pip install '.[{suite}]'`.")
    return importlib.import_module(f".{suite}", __package__)
