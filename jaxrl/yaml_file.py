"""Reads and writes flat YAML files of settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxrl.errors import UserError


def read_settings(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise UserError(f"{path} must hold lines of the form `setting: value`.")
    return {str(name).replace("-", "_"): value for name, value in (values or {}).items()}


def format_settings(values: Mapping[str, Any]) -> str:
    plain = {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True)
