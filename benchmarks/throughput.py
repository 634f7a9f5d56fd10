"""Times jaxrl beside its peers: `python -m benchmarks.throughput NAME --json FILE`.

NAME is procgen, engines, research, gymnax, suites, sweep, racer, pyre, dqn, pqn, sac, minihack,
collector, scaling or all.
"""

import datetime
import shlex
from collections.abc import Iterator
from typing import Any

import jax

from benchmarks.outputs import writable
from benchmarks.speed import (
    dqn_training,
    gymnax_ppo,
    minihack_training,
    pqn_training,
    procgen_collector,
    procgen_engines,
    procgen_research,
    procgen_ugtc,
    pyre_steps,
    racer_steps,
    sac_training,
    scaling,
    suites_ppo,
    vmapped_sweep,
)
from benchmarks.speed.hardware import hardware
from benchmarks.speed.options import BenchmarkOptions
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import write_json
from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.progress import say
from train import flags
from train.command import run
from train.markdown import table

BENCHMARKS = {
    "procgen": procgen_ugtc.benchmark,
    "engines": procgen_engines.benchmark,
    "research": procgen_research.benchmark,
    "gymnax": gymnax_ppo.benchmark,
    "suites": suites_ppo.benchmark,
    "sweep": vmapped_sweep.benchmark,
    "racer": racer_steps.benchmark,
    "pyre": pyre_steps.benchmark,
    "dqn": dqn_training.benchmark,
    "pqn": pqn_training.benchmark,
    "sac": sac_training.benchmark,
    "minihack": minihack_training.benchmark,
    "collector": procgen_collector.benchmark,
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
        rows = [_speed_row(name, result) for name, result in race["contenders"].items()]
        yield from ("", *table((title, "Steps/s", "Compile, s", "Peak memory, GB", "Notes"), rows))
        if ratios := [(pair, _ranged(ratio, ".2f")) for pair, ratio in race["ratios"].items()]:
            yield from ("", *table(("Ratio", ""), ratios))
    if solved := results.get("time_to_solve"):
        header = "To a greedy 475 on CartPole", "Steps", "Cold, s", "Warm, s"
        yield from ("", *table(header, [_solving_row(*item) for item in solved.items()]))


def _speed_row(name: str, result: dict[str, Any]) -> list[str]:
    if "skipped" in result:
        return [name, f"skipped: {result['skipped']}"]
    notes = ", ".join(f"{part} {share:.0%}" for part, share in result["time_shares"].items())
    if "bytes_per_step" in result:
        notes = f"{result['bytes_per_step']:,.0f} bytes a step"
    rate = _ranged(result["steps_per_sec"], ",.0f")
    return [name, rate, f"{result['compile_sec']:.0f}", f"{result['peak_gb']:.1f}", notes]


def _solving_row(name: str, result: dict[str, Any]) -> list[str]:
    if "skipped" in result:
        return [name, result["skipped"]]
    seconds = [_ranged(result[start], ".1f") for start in ("cold_sec", "warm_sec")]
    return [name, f"{result['choice']['total_steps']:,}", *seconds]


def _ranged(spread: dict[str, float], style: str) -> str:
    return f"{spread['median']:{style}} ({spread['min']:{style}}-{spread['max']:{style}})"


if __name__ == "__main__":
    run(main)
