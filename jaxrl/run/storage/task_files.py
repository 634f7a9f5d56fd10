"""The files that define a run's task: a checksum of each, and a copy if it is small."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.config.fingerprint import source_files
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.environment import Environment
from jaxrl.core.errors import UserError
from jaxrl.run.storage.folder import RunFolder

LARGEST_COPY_BYTES = 2**24


def checksums(env: Environment) -> dict[str, str]:
    """By the names that the user gave."""
    found = {name: _checksum(name) for name in map(str, env.task_files)}
    for name in [name for name, checksum in found.items() if not checksum]:
        raise UserError(f"{env.name} names {name} among its task_files, which cannot be read.")
    return found


def keep_copies(folder: RunFolder, env: Environment) -> None:
    """Of a user's environment, the source files too."""
    for name in [*map(str, env.task_files), *source_files(env)]:
        if (path := _path(name)).stat().st_size <= LARGEST_COPY_BYTES:
            (copy := _copy_of(folder, name, _checksum(name))).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(path, copy)


def stored_settings(folder: RunFolder) -> dict[str, Any]:
    return with_copies(folder, read_settings(folder.config))


def with_copies(folder: RunFolder, values: Mapping[str, Any]) -> dict[str, Any]:
    """An option that names a file which has changed or gone names the run's copy instead."""
    copies = {
        name: str(copy)
        for name, checksum in _recorded(folder).items()
        if _checksum(name) != checksum == _checksum(copy := _copy_of(folder, name, checksum))
    }
    return _renamed(values, copies)


def with_given_names(folder: RunFolder, values: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `with_copies`."""
    names = {str(_copy_of(folder, *file)): file[0] for file in _recorded(folder).items()}
    return _renamed(values, names)


def require_unchanged(folder: RunFolder, env: Environment) -> None:
    """For the files that no option names, and those that were too large to copy."""
    then = _recorded(folder)
    for name, checksum in checksums(env).items():
        if then.get(name, checksum) != checksum:
            copy = _copy_of(folder, name, then[name])
            source = f", from {copy}" if _checksum(copy) == then[name] else ""
            raise UserError(
                f"{name} has changed since {folder.path} began, so the task is another. "
                f"Restore it{source}."
            )


def _recorded(folder: RunFolder) -> dict[str, str]:
    return folder.identity().get("files", {})


def _renamed(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {k: names.get(str(x), x) if isinstance(x, str | Path) else x for k, x in values.items()}


def _copy_of(folder: RunFolder, name: str, checksum: str) -> Path:
    return folder.task.absolute() / checksum[:8] / _path(name).name


def _path(name: str | Path) -> Path:
    return Path(str(name).strip()).expanduser()


def _checksum(name: str | Path) -> str:
    """Empty if there is no such file."""
    try:
        with _path(name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
