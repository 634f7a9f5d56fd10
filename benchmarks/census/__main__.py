"""Compiles runs for an H100 with XLA's real compiler, and counts their work. It needs no GPU."""

import contextlib
import json
from pathlib import Path
from typing import Any

import jax

from benchmarks.census import jobs, report
from benchmarks.census.compiler import find_plugin
from benchmarks.learning.runs import named_like
from benchmarks.outputs import made, writable
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import write_json
from jaxrl.support.errors import UserError
from jaxrl.support.progress import Progress
from jaxrl.support.settings import settings
from train import flags
from train.command import run

PROG = "python -m benchmarks.census"


@settings
class CensusOptions:
    """The census."""

    only: tuple[str, ...] = ("*",)
    """Count just the jobs that are named like these: bigfish-ugtc, '*-wide', '*-x4', '*-cuda'."""
    json: str | None = None
    """A file to write the results to, as they come. The other jobs that it holds are kept."""
    hlo: str | None = None
    """A folder for each program's compiled text, which shows what XLA has fused."""


def main(argv: list[str]) -> None:
    groups = {"options": CensusOptions()}
    options = flags.parse(flags.group_words(argv), groups, PROG, __doc__)["options"]
    known = jobs.all_jobs()
    names = dict.fromkeys(name for x in options.only for name in named_like(x, known))
    output, texts = writable(options.json), made(Path(options.hlo)) if options.hlo else None
    kept = _jobs_in(output) if output and output.exists() else {}
    about = {"compiler": find_plugin(), **provenance()}
    for name in names:
        with Progress.waiting(f"compiling {name}"):
            kept[name] = {"commit": about["commit"], **jobs.take_census(known[name], texts)}
        jax.clear_caches()
        if output:
            in_order = {name: kept[name] for name in known if name in kept}
            write_json(output, {"command": PROG, **about, "jobs": in_order})
    print(f"Compiled for an H100 by {about['compiler']}, and not run. GB are for one update.\n")
    print(*report.markdown({name: kept[name] for name in names}), sep="\n")


def _jobs_in(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        match json.loads(path.read_bytes()):
            case {"command": command, "jobs": dict(counted)} if command == PROG:
                return counted
    raise UserError(f"{path} holds something other than a census. Name another file.")


if __name__ == "__main__":
    run(main)
