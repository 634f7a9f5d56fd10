"""Presets: one folder for each family of environments, one YAML file for each preset.

A preset is laid over its folder's `default.yaml`, or over the preset that it is `based_on`. It may
hold the settings of several estimators, and a run takes those of its own. Its top level is tuned
for PPO, and other agents have sections. `v1.yaml` and `reading-2.yaml` hold what earlier releases
had instead.
"""

import functools
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxrl.config.formats import FIRST_SAC
from jaxrl.config.presets import lay_over
from jaxrl.core.readings import READING
from jaxrl.support.errors import UserError, suggestion

# A user's own `configs` folder without an __init__.py would otherwise be hidden by this package.
__path__ = pkgutil.extend_path(__path__, __name__)

ROOT = Path(__file__).parent
FIRST_DEFAULT = "v1"


def names(folders: tuple[str, ...]) -> list[str]:
    return sorted({path.stem for folder in folders for path in (ROOT / folder).glob("*.yaml")})


def load(
    folders: tuple[str, ...],
    preset: str | None,
    env_name: str,
    reading: int = READING,
    own_defaults: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """As the release with that `reading` had it, with an environment's `own_defaults`."""
    known, chosen = names(folders), (preset or "default").lower()
    if reading == 1 and chosen == "default" and FIRST_DEFAULT in known:
        chosen = FIRST_DEFAULT
    if chosen not in known:
        hint = suggestion(chosen, known)
        raise UserError(f"{env_name} has no preset {preset!r}. It has {', '.join(known)}.{hint}")
    earlier = _read("reading-2") if reading <= 2 else {}
    files = [f"{folder}/{chosen}" for folder in folders if chosen in names((folder,))]
    own: dict[str, Any] = functools.reduce(
        lay_over, (_changed(_read(file), earlier.get(file, {})) for file in files), {}
    )
    if base := own.pop("based_on", None if chosen == "default" else "default"):
        return lay_over(load(folders, base, env_name, reading, own_defaults), own)
    own = lay_over(own, own_defaults)
    return lay_over(own, {"sac": FIRST_SAC}) if earlier else own


def _read(file: str) -> dict[str, Any]:
    return yaml.safe_load((ROOT / f"{file}.yaml").read_bytes()) or {}


def _changed(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    for name, change in changes.items():
        if change is None:
            del values[name]
        else:
            values[name] = _changed(values[name], change) if isinstance(change, dict) else change
    return values
