"""The files that define a run's task: a checksum of each, and a copy if it is small."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.config.fingerprint import source_files
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.environment import Environment
from jaxrl.run.storage.folder import RunFolder
from jaxrl.support.errors import UserError, listed
from jaxrl.support.files import checksum_of, checksums, task_path

LARGEST_COPY_BYTES = 2**24


def keep_copies(folder: RunFolder, env: Environment) -> None:
    """Of a user's environment, the source files too."""
    for name in [*checksums(env.task_files), *source_files(env)]:
        if (path := task_path(name)).stat().st_size <= LARGEST_COPY_BYTES:
            (copy := _copy_of(folder, name, checksum_of(name))).parent.mkdir(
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
        if checksum_of(name) != checksum == checksum_of(copy := _copy_of(folder, name, checksum))
    }
    return _renamed(values, copies)


def with_given_names(folder: RunFolder, values: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `with_copies`."""
    names = {str(_copy_of(folder, *file)): file[0] for file in _recorded(folder).items()}
    return _renamed(values, names)


def require_unchanged(folder: RunFolder, env: Environment) -> None:
    """For the files that no option names, and those that were too large to copy."""
    then = _recorded(folder)
    for name, checksum in checksums(env.task_files).items():
        if then.get(name, checksum) != checksum:
            copy = _copy_of(folder, name, then[name])
            source = f", from {copy}" if checksum_of(copy) == then[name] else ""
            raise UserError(
                f"{name} has changed since {folder.path} began, so the task is another. "
                f"Restore it{source}."
            )


def require_remakable(folder: RunFolder) -> None:
    """For a command that is about to make the run's environment from its name."""
    if names := folder.identity().get("set_afterwards"):
        raise UserError(
            f"{folder.path} was trained on an object whose {listed(names)} had been set after it "
            "was made. Give that object as env= in Python, or name what makes it with --env."
        )


def _recorded(folder: RunFolder) -> dict[str, str]:
    return folder.identity().get("files", {})


def _renamed(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {k: names.get(str(x), x) if isinstance(x, str | Path) else x for k, x in values.items()}


def _copy_of(folder: RunFolder, name: str, checksum: str) -> Path:
    return folder.task.absolute() / checksum[:8] / task_path(name).name
