"""Finds a user's own code from a name like `module:thing` or `path/to/file.py:thing`, and back."""

import importlib
import importlib.util
import os
import re
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl.support.errors import UserError, suggestion

# A file's folder becomes a package with a name like this, so that relative imports work in it.
FOLDER_PACKAGE = "_jaxrl_user_"

# Classes that were handed over in this process, such as a notebook's, which no import would find.
_handed_over: dict[str, type] = {}


def is_reference(name: str) -> bool:
    """Gymnasium's `module:Name-v0` is not one."""
    return ":" in name and name.rpartition(":")[2].isidentifier()


def reference_to(cls: type) -> str:
    """A name under which `resolve` finds the class again, in another process too if it can."""
    source, file = cls.__module__, getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file and file.endswith(".py") and source.startswith(("__main__", FOLDER_PACKAGE)):
        path = Path(file).absolute()
        source = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    reference = f"{source}:{cls.__name__}"
    _handed_over[reference] = cls
    return reference


def was_handed_over(reference: str) -> bool:
    return reference in _handed_over


def resolve(reference: str) -> Any:
    """Errors inside the user's module keep their traceback."""
    if not is_reference(reference):
        raise UserError(f"{reference!r} should look like module:name or file.py:name.")
    if reference in _handed_over:
        return _handed_over[reference]
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        module = _from_file(Path(source).expanduser().absolute())
    else:
        module = _from_path(source)
    if not hasattr(module, name):
        raise UserError(f"{source} has no {name}.{suggestion(name, dir(module))}")
    return getattr(module, name)


def _from_path(source: str) -> ModuleType:
    if not all(part.isidentifier() for part in source.split(".")):
        raise UserError(f"{source!r} is neither a module's name nor a file that ends in .py.")
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise UserError(
            f"There is no module {source} in this folder or on Python's path."
        ) from None


def _from_file(path: Path) -> ModuleType:
    """The file can import its neighbours, by name or relatively."""
    if not path.is_file():
        raise UserError(
            f"There is no file {path}. Start from the folder that its name is relative to, or "
            "say where it is now with --env, --agent, --network or --estimator."
        )
    script = sys.modules["__main__"]
    if Path(getattr(script, "__file__", None) or "").absolute() == path:
        return script
    folder = str(path.parent)
    package = f"{FOLDER_PACKAGE}{zlib.crc32(os.fsencode(folder)):08x}"
    name = f"{package}.{re.sub(r'\W', '_', path.stem)}"
    if name in sys.modules:
        return sys.modules[name]
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [folder]
    if folder not in sys.path:
        sys.path.append(folder)  # Last, so that a neighbour cannot hide a library of ours.
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def is_same(stored: str, now: str) -> bool:
    """A class that was stored under its script's `__main__` is known only by its own name."""
    module, _, name = stored.rpartition(":")
    in_script = module.startswith(("__main__", FOLDER_PACKAGE))
    return stored == now or (in_script and name == now.rpartition(":")[2])
