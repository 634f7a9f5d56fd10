"""Imports our `envs`, `train` and `configs` where a user's project has its own of those names.

Ours are then loaded under a private package, in which their imports of each other are redirected.
The user's code, which shares the process, keeps the plain names for its own modules.
"""

import builtins
import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import runpy
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGES = ("envs", "train", "configs")
PRIVATE = "_jaxrl_packages"
ROOT = Path(__file__).resolve().parents[2]


def import_ours(name: str) -> ModuleType:
    return importlib.import_module(_prefix() + name)


def run_ours(name: str) -> None:
    """As `python -m` would. Unless it is `__main__` in `sys.modules`, --help finds no source."""
    start = {"__builtins__": _redirecting_builtins()} if _prefix() else None
    runpy.run_module(_prefix() + name, start, run_name="__main__", alter_sys=True)


@functools.cache
def _prefix() -> str:
    if all(map(_is_ours, PACKAGES)):
        return ""
    sys.modules.setdefault(PRIVATE, ModuleType(PRIVATE)).__path__ = [str(ROOT)]
    sys.meta_path.insert(0, _PrivateFinder())
    return f"{PRIVATE}."


def _is_ours(package: str) -> bool:
    spec = importlib.util.find_spec(package)
    return bool(spec and spec.origin and Path(spec.origin).resolve().parent == ROOT / package)


class _PrivateFinder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if not name.startswith(f"{PRIVATE}."):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _RedirectingLoader(name, spec.origin)
        return spec


class _RedirectingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _redirecting_builtins()
        super().exec_module(module)


@functools.cache
def _redirecting_builtins() -> dict[str, Any]:
    def redirected(
        name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        package = name.partition(".")[0]
        if level or package not in PACKAGES:
            return __import__(name, scope, local, fromlist, level)
        module = __import__(f"{PRIVATE}.{name}", scope, local, fromlist)
        return module if fromlist else sys.modules[f"{PRIVATE}.{package}"]

    return vars(builtins) | {"__import__": redirected}
