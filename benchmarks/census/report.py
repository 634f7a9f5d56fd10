"""The census as tables."""

from collections.abc import Iterator
from typing import Any

from benchmarks.census.counts import ROLLOUT, modelled_seconds, total
from train.markdown import table

TRAINING = "train_all"
HEADER = (
    *("Job", "Learning: launches", "GB", "Rollout: launches a step", "GB", "Waits a step"),
    *("Scratch, GB", "Compiling, s", "Modelled steps/s"),
)


def markdown(jobs: dict[str, Any]) -> Iterator[str]:
    """A job that is not one program for each update, as on a host environment, has a row each."""
    whole = [_row(name, job) for name, job in jobs.items() if TRAINING in job["programs"]]
    parts = [
        _part(f"{name}: {title}", program)
        for name, job in jobs.items()
        if TRAINING not in job["programs"]
        for title, program in job["programs"].items()
    ]
    if whole:
        yield from table(HEADER, whole)
    if parts:
        yield from ("", *table(("Program", "Launches", "GB", "Waits", "Scratch, GB"), parts))


def _row(name: str, job: dict[str, Any]) -> list[str]:
    counts, steps = job["programs"][TRAINING]["counts"], job["num_steps"]
    learning = {"update", "observe"}
    return [
        name,
        f"{total(counts, 'launches', learning):,}",
        f"{total(counts, 'bytes', learning) / 1e9:,.1f}",
        f"{total(counts, 'launches', ROLLOUT) / steps:,.0f}",
        f"{total(counts, 'bytes', ROLLOUT) / 1e9:,.1f}",
        f"{total(counts, 'waits', {*ROLLOUT, 'observe'}) / steps:.1f}",
        f"{job['programs'][TRAINING]['scratch_bytes'] / 1e9:.1f}",
        f"{sum(x['compile_cpu_seconds'] for x in job['programs'].values()):.0f}",
        f"{job['num_envs'] * steps / modelled_seconds(counts):,.0f}",
    ]


def _part(name: str, program: dict[str, Any]) -> list[str]:
    launches, size, waits = (total(program["counts"], x) for x in ("launches", "bytes", "waits"))
    scratch = program["scratch_bytes"]
    return [name, f"{launches:,}", f"{size / 1e9:.2f}", f"{waits:,}", f"{scratch / 1e9:.1f}"]
