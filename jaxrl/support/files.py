"""Paths that users give, and the JSON that we write."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxrl.support.errors import UserError

type PathLike = str | os.PathLike[str]

# `Path` turns a URL's two slashes into one.
URL = re.compile(r"[a-z][a-z0-9+.-]*://|(gs|gcs|s3a?|az|abfss?|hdfs|https?|file):/", re.IGNORECASE)


def local_path(path: PathLike) -> Path:
    """A URL would otherwise become a local folder with a name like `gs:`."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"A file or a folder must be a path, and not a {type(path).__name__}.")
    if URL.match(text := os.fspath(path)) and not os.path.exists(text):
        raise UserError(
            f"{text} is a URL, and jaxrl needs a path. Mount the bucket and name a folder in it. "
            "A checkpoint is finished by renaming its folder, which gcsfuse must be allowed to do: "
            "`gcsfuse --rename-dir-limit 100000 BUCKET FOLDER`."
        )
    return Path(text).expanduser()


def as_json(data: Any, **options: Any) -> str:
    """JSON has no NaN or infinity, so those become null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {name: finite(value) for name, value in item.items()}
        if isinstance(item, list | tuple):
            return [finite(value) for value in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(data), allow_nan=False, **options)


def task_path(name: PathLike) -> Path:
    return Path(str(name).strip()).expanduser()


def checksums(names: Iterable[PathLike]) -> dict[str, str]:
    """Of a task's files, by the names that the user gave. A folder stands for the files in it."""
    found = {}
    for name in names:
        inside = sorted(str(path) for path in task_path(name).rglob("*") if path.is_file())
        for file in inside or [str(name)]:
            if not (checksum := checksum_of(file)):
                raise UserError(f"{file} is among the task's files, and cannot be read.")
            found[file] = checksum
    return found


def checksum_of(name: PathLike) -> str:
    """Empty if there is no such file."""
    try:
        with task_path(name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
