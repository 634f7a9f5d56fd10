"""Holds the JAX engine against the original `procgen`, on levels that the original draws."""

import itertools
from pathlib import Path

from benchmarks.agreement.side_by_side import compare
from envs.procgen.engine import arithmetic
from envs.procgen.games import GAMES
from jaxrl.core.errors import UserError
from jaxrl.core.settings import Count, Index, settings
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import write_json
from train import flags
from train.command import run


@settings
class AgreementOptions:
    """The comparison."""

    peer_python: str | None = None
    """A Python 3.10 with procgen==0.10.7 and numpy<2."""
    games: tuple[str, ...] = tuple(GAMES)
    """Which games."""
    modes: tuple[str, ...] = ("easy", "hard")
    """Which of their modes."""
    episodes: Count = 1000
    """At least this many of each."""
    seed: Index = 0
    """Chooses the levels and the actions."""
    float32: bool = False
    """Do without float64, as a TPU must."""
    json: str | None = None
    """A file for the results."""


def main(argv: list[str]) -> None:
    prog, groups = "python -m benchmarks.agreement", {"options": AgreementOptions()}
    options = flags.parse(flags.group_words(argv), groups, prog, __doc__)["options"]
    if not options.peer_python:
        raise UserError("--peer-python must name a Python 3.10 with procgen==0.10.7 and numpy<2.")
    if options.float32:
        arithmetic.WIDEST = "float32"
    command = f"{prog} --episodes {options.episodes} --seed {options.seed}"
    results = {"command": command + " --float32" * options.float32, **provenance()}
    for game, mode in itertools.product(options.games, options.modes):
        found = compare(options.peer_python, game, mode, options.episodes, options.seed)
        print(f"{game} {mode}: {found}", flush=True)
        results[f"{game} {mode}"] = found
        if options.json:
            write_json(Path(options.json), results)


if __name__ == "__main__":
    run(main)
