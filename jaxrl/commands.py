"""The commands that follow training, as functions. Their keywords are named like the flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from jaxrl.imports.shadowed import import_ours
from jaxrl.support.files import PathLike, local_path
from jaxrl.support.references import reference_to


def evaluate(run: PathLike, env: Any = None, **settings: Any) -> dict[str, Any]:
    """Plays each seed of a run, as `jaxrl evaluate` does, and returns what its `--json` prints.

    That has the `mean` return, its 95% interval from `low` to `high`, and under `policies` each
    seed's `returns`. With `levels="both"` it also has `train` and `gap`. To play another
    environment, or one that the run could not store, give `env` as `train` takes it.
    """
    name, given = (env, None) if isinstance(env, str | type) else (None, env)
    words = _as_words({"env": name, **settings})
    return import_ours("train.evaluate").evaluate(local_path(run), words, given)


def report(
    *runs: PathLike,
    out: PathLike = "report",
    metric: Literal["eval", "train"] = "eval",
    style: PathLike | None = None,
) -> Path:
    """Compares runs, or folders of them, as `jaxrl report` does. Returns the report's folder.

    `style` is a YAML file with any of order, names, colours and smoothing.
    """
    words = _as_words({"out": out, "metric": metric, "style": style and local_path(style)})
    return import_ours("train.report").report([local_path(run) for run in runs], words)


def study(file: PathLike, out: PathLike | None = None) -> Path:
    """Trains what a study still lacks, as `jaxrl study` does, and returns its report's folder."""
    words = _as_words({"out": out})
    return import_ours("train.study").run_study([local_path(file)], words) / "report"


def _as_words(settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """What would follow each flag, so that a keyword is read and refused just as its flag is."""
    words: dict[str, list[str]] = {"": []}
    for name, value in settings.items():
        if isinstance(value, bool):
            words[name if value else f"no_{name}"] = []
        elif isinstance(value, Mapping):
            words[name] = import_ours("envs.adapters.library_options").as_entries(value)
        elif isinstance(value, list | tuple):
            words[name] = [str(x) for x in value]
        elif value is not None:
            words[name] = [reference_to(value) if isinstance(value, type) else str(value)]
    return words
