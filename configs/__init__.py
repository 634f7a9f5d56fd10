"""Presets: one folder for each family of environments, one YAML file for each preset.

A preset is laid over its folder's `default.yaml`. It may hold the settings of several estimators;
a run takes those of its own. Its top level is tuned for PPO, and other agents have sections.
"""

from pathlib import Path
from typing import Any

import yaml

from jaxrl.algorithms import lay_over
from jaxrl.errors import UserError, suggestion

ROOT = Path(__file__).parent


def names(folders: tuple[str, ...]) -> list[str]:
    return sorted({path.stem for folder in folders for path in (ROOT / folder).glob("*.yaml")})


def load(folders: tuple[str, ...], preset: str | None, env_name: str) -> dict[str, Any]:
    known, chosen = names(folders), (preset or "default").lower()
    if chosen not in known:
        hint = suggestion(chosen, known)
        raise UserError(f"{env_name} has no preset {preset!r}. It has {', '.join(known)}.{hint}")
    values: dict[str, Any] = {}
    for name in dict.fromkeys(["default", chosen]):
        for folder in folders:
            if (path := ROOT / folder / f"{name}.yaml").exists():
                values = lay_over(values, yaml.safe_load(path.read_bytes()) or {})
    return values
