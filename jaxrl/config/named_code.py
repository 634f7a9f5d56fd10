"""Code that a run folder or a file of demonstrations names, and that the user did not.

Such a file may be a stranger's. What it names is found and read before it is imported, and must
look like an environment, a network, an agent or an estimator from outside the folder itself.
"""

import ast
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from jaxrl.support.errors import UserError
from jaxrl.support.progress import say
from jaxrl.support.references import is_reference, resolve, was_handed_over

# By name, since an environment's library is imported only by those who use it.
BASES = {
    "env": {"Environment", "Env", "GymnaxWrapper"},
    "agent": {"Agent"},
    "estimator": {"Estimator"},
    "network": {"Module"},
    "memory": {"Module"},
    "wrapper": {"Wrapper"},
}
LIBRARIES = re.compile(rb"\b(import|from) +(jaxrl|gymnasium|gymnax|flax)\b")
INSTALLED = {"site-packages", "dist-packages"}
_announced: set[str] = set()


def names_code(key: str, value: Any) -> bool:
    return key in BASES and ":" in str(value)


def without_code(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not names_code(key, value)}


def import_named(values: Mapping[str, Any], source: Path, chosen: Container[str] = ()) -> None:
    """Checks and imports what `source`'s settings name, unless the user has `chosen` that too."""
    for key, value in values.items():
        if (
            not names_code(key, value)
            or key in chosen
            or was_handed_over(name := str(value).strip())
        ):
            continue
        objection = _objection_from_source(name, key, source)
        if not objection:
            if name not in _announced:
                say(f"Importing {name}, which {source} names as its {key}.")
                _announced.add(name)
            objection = _objection_once_imported(resolve(name), key) if is_reference(name) else None
        if objection:
            raise UserError(
                f"{source} names {name} as its {key}, which {objection}, so it is not run. "
                f"If you trust it, name it yourself: --{key} {name}, or {key}= in Python."
            )


def _objection_from_source(name: str, key: str, source: Path) -> str | None:
    module, _, thing = name.rpartition(":")
    if not is_reference(name):  # Gymnasium's `module:Name-v0`.
        module = re.sub(r"(?i)^gymnasium/", "", module)
    if module.endswith(".py") and is_reference(name):
        files = [Path(module).expanduser().absolute()]
    elif module.partition(".")[0] in sys.stdlib_module_names:
        return "is part of Python"
    elif module == "__main__":
        return None  # It is running already.
    else:
        files = _files_of(module)
    if any(file.resolve().is_relative_to(source.resolve()) for file in files):
        return "came inside it"
    if not files or not files[-1].is_file():
        return None  # Importing will say what is missing.
    if _is_unrelated(files[0].resolve()):
        return f"is in a package that has no {key}"
    if is_reference(name) and not _may_define(files[-1], thing, key):
        return f"is no {key}"
    return None


def _files_of(module: str) -> list[Path]:
    """All that importing it would run, the outermost first, found without running any."""
    top, *inner = module.split(".")
    if not all(part.isidentifier() for part in (top, *inner)):
        return []
    specs = [getattr(sys.modules.get(top), "__spec__", None) or importlib.util.find_spec(top)]
    for part in inner:
        folders = specs[-1] and specs[-1].submodule_search_locations
        specs.append(importlib.machinery.PathFinder.find_spec(part, list(folders or ())))
    return [Path(spec.origin) for spec in specs if spec and spec.origin]


def _is_unrelated(file: Path) -> bool:
    """Whether it is Python's own, or in an installed package that never uses our libraries."""
    root = next((folder for folder in file.parents if folder.name in INSTALLED), None)
    if root is None:
        return file.is_relative_to(Path(ast.__file__).resolve().parent)
    package = root / file.relative_to(root).parts[0]
    sources = package.rglob("*.py") if package.is_dir() else [package]
    return not any(LIBRARIES.search(path.read_bytes()) for path in sources)


def _may_define(file: Path, name: str, key: str) -> bool:
    """A class with a base, an environment's factory that returns something, or another's name."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return True  # Compiled, or faulty: importing it will tell.
    for node in nodes:
        match node:
            case ast.ClassDef() if node.name == name and node.bases:
                return True
            case ast.FunctionDef() if node.name == name and key == "env":
                if any(isinstance(inner, ast.Return) and inner.value for inner in ast.walk(node)):
                    return True
            case ast.Name(ctx=ast.Store()) if node.id == name:
                return True
            case ast.alias() if (node.asname or node.name) in (name, "*"):
                return True
    return False


def _objection_once_imported(thing: Any, key: str) -> str | None:
    """A factory is judged by what it returns, later. One of Python's own is never called."""
    if isinstance(thing, type):
        fits = bool(BASES[key] & {base.__name__ for base in thing.__mro__})
    else:
        while hasattr(thing, "func"):  # A `functools.partial`.
            thing = thing.func
        package = str(getattr(thing, "__module__", "builtins")).partition(".")[0]
        fits = key == "env" and callable(thing) and package not in sys.stdlib_module_names
    return None if fits else f"is no {key}"
