"""Times jaxrl beside its peers: `python -m benchmarks.throughput {procgen,gymnax} --json FILE`."""

import datetime
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import gymnax, procgen
from benchmarks.options import BenchmarkOptions
from jaxrl.errors import UserError, suggestion
from jaxrl.run.folder import write_json
from jaxrl.run.machine import provenance
from train import flags
from train.command import run

BENCHMARKS = {"procgen": procgen.benchmark, "gymnax": gymnax.benchmark}


def main(argv: list[str]) -> None:
    words = flags.group_words(argv)
    name = words[""].pop(0) if words[""] else ""
    prog = "python -m benchmarks.throughput NAME"
    options = flags.parse(words, {"options": BenchmarkOptions()}, prog, __doc__)["options"]
    if name not in BENCHMARKS:
        raise UserError(
            f"Name a benchmark: {' or '.join(BENCHMARKS)}.{suggestion(name, BENCHMARKS)}"
        )
    output = options.json and Path(options.json).expanduser()
    if output and (output.is_dir() or not os.access(output.parent, os.W_OK)):
        raise UserError(f"Cannot write {output}. Name a file in a folder that exists.")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    about = {
        "command": f"python -m benchmarks.throughput {name} --rounds {options.rounds}",
        **provenance(),
    }
    results = {**about, "date": str(datetime.date.today()), **BENCHMARKS[name](options)}
    if not any(race["contenders"] for race in results["races"].values()):
        raise UserError(f"No contender's name holds {' or '.join(options.only)}.")
    print("\n".join(markdown(results)))
    if output:
        write_json(output, results)


def markdown(results: dict[str, Any]) -> Iterator[str]:
    for title, race in results["races"].items():
        yield f"\n| {title} | Steps/s | Compile, s | Peak memory, GB | Time spent |"
        yield "|---|---|---|---|---|"
        for name, row in race["contenders"].items():
            if "skipped" in row:
                yield f"| {name} | skipped: {row['skipped']} | | | |"
                continue
            shares = ", ".join(f"{part} {share:.0%}" for part, share in row["time_shares"].items())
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
