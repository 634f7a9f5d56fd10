"""Presets: one folder for each family of environments, one YAML file for each preset.

A preset is laid over its folder's `default.yaml`, or over the preset that it is `based_on`. It may
hold the settings of several estimators, and a run takes those of its own. Its top level is tuned
for PPO, and other agents have sections. Where the default has changed since the first release,
`v1.yaml` holds the earlier one.
"""

import functools
import pkgutil
from pathlib import Path
from typing import Any

import yaml

from jaxrl.config.presets import lay_over
from jaxrl.core.errors import UserError, suggestion

# A user's own `configs` folder without an __init__.py would otherwise be hidden by this package.
__path__ = pkgutil.extend_path(__path__, __name__)

ROOT = Path(__file__).parent
FIRST_DEFAULT = "v1"


def names(folders: tuple[str, ...]) -> list[str]:
    return sorted({path.stem for folder in folders for path in (ROOT / folder).glob("*.yaml")})


def load(
    folders: tuple[str, ...], preset: str | None, env_name: str, first_release: bool = False
) -> dict[str, Any]:
    known, chosen = names(folders), (preset or "default").lower()
    if first_release and chosen == "default" and FIRST_DEFAULT in known:
        chosen = FIRST_DEFAULT
    if chosen not in known:
        hint = suggestion(chosen, known)
        raise UserError(f"{env_name} has no preset {preset!r}. It has {', '.join(known)}.{hint}")
    paths = [path for folder in folders if (path := ROOT / folder / f"{chosen}.yaml").exists()]
    own: dict[str, Any] = functools.reduce(
        lay_over, (yaml.safe_load(p.read_bytes()) or {} for p in paths), {}
    )
    if chosen in ("default", FIRST_DEFAULT):
        return own
    return lay_over(load(folders, own.pop("based_on", None), env_name, first_release), own)
