"""Finds a user's own code from a name like `module:thing` or `path/to/file.py:thing`."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl.errors import UserError, suggestion


def is_reference(name: str) -> bool:
    """Gymnasium's `module:Name-v0` is not one."""
    return ":" in name and name.rpartition(":")[2].isidentifier()


def resolve(reference: str) -> Any:
    """Errors inside the user's module keep their traceback."""
    if not is_reference(reference):
        raise UserError(f"{reference!r} should look like module:name or file.py:name.")
    source, _, name = reference.rpartition(":")
    module = (
        _from_file(Path(source).expanduser().absolute())
        if source.endswith(".py")
        else _from_path(source)
    )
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


@functools.cache
def _from_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_jaxrl_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UserError(f"There is no file {path}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
