"""The training runs behind the learning benchmarks."""

import contextlib
import fnmatch
import io
import json
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import jaxrl
from jaxrl.core.environment import Environment
from jaxrl.run.signals import resumed_by_the_same_command
from jaxrl.run.storage.folder import RunFolder
from jaxrl.support.errors import UserError
from jaxrl.support.statistics import mean_interval
from train import evaluate

MACHINE = ("commit", "processor", "devices", "versions")
KEPT = (*MACHINE, "kernels", "precision", "steps_per_sec", "final_eval")


def named_like(pattern: str, known: Collection[str]) -> list[str]:
    """The runs that `--only` picks, of which there must be one."""
    if not (names := fnmatch.filter(known, pattern)):
        raise UserError(f"No run is named like {pattern!r}. They are {', '.join(known)}.")
    return names


def finished_run(path: Path, env: Environment, algo: str, **options: Any) -> dict[str, Any]:
    """Its summary. A run that is already there is used, and carried on if it must be."""
    folder = RunFolder(path)
    if folder.summary.exists():
        return json.loads(folder.summary.read_text())
    resume = path if folder.identity_file.exists() else None
    with resumed_by_the_same_command(path):
        return jaxrl.train(env, algo, run_dir=path, resume=resume, **options)


def over_seeds(values: Iterable[float]) -> dict[str, Any]:
    """Each seed's value, and their mean, which for several has a 95% interval."""
    seeds = [round(float(value), 4) for value in values]
    interval = mean_interval(seeds)._asdict()
    return {"seeds": seeds, **{k: round(x, 4) for k, x in interval.items() if x is not None}}


def evaluated(path: Path, words: str) -> dict[str, Any]:
    """What `train.evaluate` finds with these flags."""
    with contextlib.redirect_stdout(io.StringIO()):
        return evaluate.main([str(path), *shlex.split(words)])
