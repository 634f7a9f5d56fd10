"""Sorts the seeds of runs into tasks and methods, and names those."""

import collections
import json
import shlex
from pathlib import Path
from typing import Any

from envs.registry import FAMILIES
from jaxrl.config.groups import INCIDENTAL
from jaxrl.run.storage.folder import RunFolder
from jaxrl.support.errors import UserError
from train.reporting.runs import Run, read_folder

NOT_THE_METHOD = INCIDENTAL | {"env", "seed", "num_seeds", "estimator", "data"}
NOT_THE_METHOD |= {
    name for group in FAMILIES.values() for name in getattr(group, "free_on_resume", ())
}


def read_runs(folders: list[RunFolder], metric: str) -> tuple[list[Run], list[Path]]:
    """The named seeds of the finished runs, and the folders of the unfinished."""
    unfinished = [
        folder.path
        for folder in folders
        if not (folder.summary.exists() or folder.failure.exists())
    ]
    runs = [run for f in folders if f.summary.exists() for run in read_folder(f, metric)]
    if not runs and not unfinished:
        raise UserError("No run has a score: they diverged, or were only for tuning.")
    if not runs:
        names = " ".join(shlex.quote(str(path)) for path in unfinished)
        raise UserError(f"No run has finished. These can carry on with --resume: {names}")
    _name_tasks(runs)
    _name_methods(runs)
    seen: dict[tuple[str, str, int], Run] = {}
    for run in runs:
        if (twin := seen.setdefault((run.task, run.method, run.seed), run)) is not run:
            raise UserError(
                f"{twin.folder} and {run.folder} both hold seed {run.seed} of {run.method} on "
                f"{run.task}. They are not independent, so leave one out."
            )
    return [seen[key] for key in sorted(seen, key=lambda key: (key[1], key[0], key[2]))], unfinished


def uneven_options(runs: list[Run]) -> dict[str, list[str]]:
    """By task, the environment's options that its runs do not share, such as a difficulty."""
    tasks = dict.fromkeys(run.task for run in runs)
    uneven = {task: differing_options([run for run in runs if run.task == task]) for task in tasks}
    return {task: names for task, names in uneven.items() if names}


def differing_options(runs: list[Run]) -> list[str]:
    names = sorted({name for run in runs for name in run.options})
    return [
        name
        for name in names
        if any(run.options.get(name) != runs[0].options.get(name) for run in runs)
    ]


def _differing(runs: list[Run]) -> list[str]:
    """The settings of the method that take several values for one algorithm on one task."""
    values = collections.defaultdict(set)
    for run in runs:
        named_otherwise = {"env_options", *run.options, *run.method_options}
        for name in run.settings.keys() - NOT_THE_METHOD - named_otherwise:
            values[name, run.task, run.algo].add(json.dumps(run.settings[name]))
    return sorted({name for (name, *_), seen in values.items() if len(seen) > 1})


def qualified(name: str, values: dict[str, Any], names: list[str]) -> str:
    return f"{name} ({text})" if (text := details(values, names)) else name


def details(values: dict[str, Any], names: list[str]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, list | tuple):
            return "-".join(map(str, value)) or "none"
        if isinstance(value, bool):
            return str(value).lower()
        return "none" if value in (None, "") else str(value)

    return ", ".join(f"{key}={shown(values[key])}" for key in names if key in values)


def _name_tasks(runs: list[Run]) -> None:
    def base(run: Run) -> str:
        return f"{run.env} {run.mode}" if run.games else run.env

    for name in {base(run) for run in runs}:
        differing = differing_options(peers := [run for run in runs if base(run) == name])
        for run in peers:
            run.task = qualified(name, run.options, differing)


def _name_methods(runs: list[Run]) -> None:
    """Runs are never pooled across settings: those that differ on one task join the name."""

    def base(run: Run) -> str:
        name = run.algo
        if network := run.settings.get("network"):
            name += f" with {str(network).rpartition(':')[2]}"
        return " ".join(str(run.settings.get("label") or name).split())

    for name in {base(run) for run in runs}:
        peers = [run for run in runs if base(run) == name]
        settings = _differing(peers)
        shared_label = len({run.algo for run in peers}) > 1
        wrappers = {run.additions["wrapper"] for run in peers if "wrapper" in run.additions}
        classes = {x: x.rpartition(":")[2] for x in wrappers}
        for run in peers:
            own = run.additions
            if "wrapper" in own and len(set(classes.values())) == len(classes):
                own["wrapper"] = classes[own["wrapper"]]
            # On any task, since a method's tasks are pooled too.
            engines = {x.method_options.get("engine") for x in peers if x.algo == run.algo}
            if len(engines - {None}) > 1 and "engine" in run.method_options:
                own["engine"] = run.method_options["engine"]
            run.method = qualified(
                f"{name} {run.algo}" if shared_label else name,
                run.settings | own,
                sorted({*settings, *own}),
            )
