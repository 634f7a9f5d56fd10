"""Times jaxrl beside its peers: `python -m benchmarks.throughput NAME --json FILE`.

NAME is procgen, gymnax, racer, pyre, dqn, minihack, collector, scaling or all.
"""

import datetime
import shlex
from collections.abc import Iterator
from typing import Any

import jax

from benchmarks import collector, dqn, gymnax, minihack, procgen, pyre, racer, scaling
from benchmarks.hardware import hardware
from benchmarks.options import BenchmarkOptions, writable
from jaxrl.errors import UserError, suggestion
from jaxrl.run.folder import write_json
from jaxrl.run.machine import provenance
from jaxrl.run.progress import say
from train import flags
from train.command import run

BENCHMARKS = {
    "procgen": procgen.benchmark,
    "gymnax": gymnax.benchmark,
    "racer": racer.benchmark,
    "pyre": pyre.benchmark,
    "dqn": dqn.benchmark,
    "minihack": minihack.benchmark,
    "collector": collector.benchmark,
    "scaling": scaling.benchmark,
}


def main(argv: list[str]) -> None:
    words = flags.group_words(argv)
    name = words[""].pop(0) if words[""] else ""
    prog = "python -m benchmarks.throughput NAME"
    options = flags.parse(words, {"options": BenchmarkOptions()}, prog, __doc__)["options"]
    if name not in (names := [*BENCHMARKS, "all"]):
        raise UserError(f"Name a benchmark: {', '.join(names)}.{suggestion(name, names)}")
    output = writable(options.json)
    jax.config.update("jax_platforms", "cpu")  # Accelerators are for the contenders.
    results = {
        "command": " ".join([prog.replace("NAME", name), *_choices(options)]),
        **provenance(),
        "devices": hardware().devices,
        "date": str(datetime.date.today()),
    }
    for each in BENCHMARKS if name == "all" else [name]:
        try:
            measured = _measure(each, options)
        except UserError as error:
            if name != "all":
                raise
            say(f"Skipping {each}: {error}")
            measured = {"skipped": str(error)}
        results |= {each: measured} if name == "all" else measured
        if output:  # After each, so that an interruption loses only the last.
            write_json(output, results)


def _choices(options: BenchmarkOptions) -> list[str]:
    only = ["--only", shlex.join(options.only)] if options.only else []
    return [f"--rounds {options.rounds}", *only, *["--synthetic"] * options.synthetic]


def _measure(name: str, options: BenchmarkOptions) -> dict[str, Any]:
    try:
        results = BENCHMARKS[name](options)
    except ModuleNotFoundError as error:
        raise UserError(f"{error.name} is not installed.") from None
    if not any(race["contenders"] for race in results["races"].values()):
        raise UserError(f"No contender's name holds {' or '.join(options.only)}.")
    print(f"\n## {name}", *markdown(results), sep="\n", flush=True)
    return results


def markdown(results: dict[str, Any]) -> Iterator[str]:
    for title, race in results["races"].items():
        yield f"\n| {title} | Steps/s | Compile, s | Peak memory, GB | Notes |"
        yield "|---|---|---|---|---|"
        for name, row in race["contenders"].items():
            if "skipped" in row:
                yield f"| {name} | skipped: {row['skipped']} | | | |"
                continue
            shares = ", ".join(f"{part} {share:.0%}" for part, share in row["time_shares"].items())
            if "bytes_per_step" in row:
                shares = f"{row['bytes_per_step']:,.0f} bytes a step"
            rate = _ranged(row["steps_per_sec"], ",.0f")
            costs = f"{row['compile_sec']:.0f} | {row['peak_gb']:.1f}"
            yield f"| {name} | {rate} | {costs} | {shares} |"
        if race["ratios"]:
            yield "\n| Ratio | |\n|---|---|"
            yield from (f"| {pair} | {_ranged(r, '.2f')} |" for pair, r in race["ratios"].items())
    if results.get("time_to_solve"):
        yield "\n| To a greedy 475 on CartPole | Steps | Cold, s | Warm, s |\n|---|---|---|---|"
        for name, row in results["time_to_solve"].items():
            if "skipped" in row:
                yield f"| {name} | {row['skipped']} | | |"
            else:
                cold, warm = (_ranged(row[key], ".1f") for key in ("cold_sec", "warm_sec"))
                yield f"| {name} | {row['choice']['total_steps']:,} | {cold} | {warm} |"


def _ranged(spread: dict[str, float], style: str) -> str:
    return f"{spread['median']:{style}} ({spread['min']:{style}}-{spread['max']:{style}})"


if __name__ == "__main__":
    run(main)
