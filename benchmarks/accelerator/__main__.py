"""Checks and times this machine's GPU or TPU, within eight minutes and with no network."""

import datetime
import sys
import time
from typing import Any

import jax

from benchmarks.accelerator import jobs, report
from benchmarks.accelerator.waves import run_waves
from benchmarks.outputs import writable
from benchmarks.speed.hardware import hardware
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import write_json
from jaxrl.support.errors import RunFailed, UserError
from jaxrl.support.progress import say
from jaxrl.support.settings import Positive, settings
from train import flags
from train.command import run

PROG = "python -m benchmarks.accelerator"


@settings
class AcceleratorOptions:
    """The benchmark."""

    json: str = "accelerator.json"
    """The file to write the results to."""
    small: bool = False
    """Tiny sizes, for trying the command on a CPU. Its speeds mean nothing."""
    minutes: Positive = 7.5
    """The time to finish in. What is not reached by then is marked as skipped."""
    only: tuple[str, ...] = ()
    """Run just these parts: checks, network, main, seeds, gymnax or pytorch."""
    peer_python: str = sys.executable
    """An interpreter that has PyTorch; by default this one. Nothing is installed."""


def main(argv: list[str]) -> None:
    started, groups = time.monotonic(), {"options": AcceleratorOptions()}
    options = flags.parse(flags.group_words(argv), groups, PROG, __doc__)["options"]
    if unknown := set(options.only) - jobs.PARTS.keys():
        raise UserError(f"There is no part {min(unknown)!r}. They are {', '.join(jobs.PARTS)}.")
    if not (output := writable(options.json)):
        raise UserError("json must name a file.")
    jax.config.update("jax_platforms", "cpu")  # The accelerator is for the workers.
    platform, devices = hardware()
    if platform == "cpu" and not options.small:
        raise UserError(
            "JAX finds no GPU or TPU here. Install jaxrl's `cuda` or `tpu` extra, or give --small "
            "to try the command on this CPU."
        )
    waves = jobs.plan(options.small, platform, options.peer_python)
    waves = {part: waves[part] for part in waves if part in (options.only or waves)}
    results: dict[str, Any] = {
        "command": " ".join([PROG, *_choices(options)]),
        **provenance(),
        "devices": devices,
        "date": str(datetime.date.today()),
        "parts": {part: {} for part in waves},
    }
    for part, name, row in run_waves(waves, deadline=started + 60 * options.minutes):
        job = waves[part][name]
        if "steps_per_sec" in row and job["flops_per_step"]:
            row["flops_per_sec"] = row["steps_per_sec"]["median"] * job["flops_per_step"]
        settings = {key: value for key, value in job.items() if key != "python"}
        results["parts"][part][name] = row | {"settings": settings}
        report.add_shares_of_peak(results["parts"])
        results["seconds"] = time.monotonic() - started
        write_json(output, results)  # After each, so that an interruption loses only the last.
        say(f"{results['seconds']:4.0f} s  {name}: {report.outcome(row)}")
    print(*report.markdown(results), sep="\n")
    say(f"Results: {output}")
    checks = results["parts"].get("checks", {})
    if failed := [name for name, row in checks.items() if not row.get("passed", "absent" in row)]:
        raise RunFailed(f"These checks did not pass: {', '.join(failed)}.")


def _choices(options: AcceleratorOptions) -> list[str]:
    only = ["--only", *options.only] if options.only else []
    return [*["--small"] * options.small, f"--minutes {options.minutes:g}", *only]


if __name__ == "__main__":
    run(main)
