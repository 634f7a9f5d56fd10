"""Holds the JAX engine against the original `procgen`, on levels that the original draws."""

import itertools
import json
from typing import Any

from benchmarks.agreement.side_by_side import compare
from benchmarks.outputs import writable
from envs.procgen.engine import arithmetic
from envs.procgen.options import GAMES, ProcgenOptions
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import write_json
from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.settings import Count, Index, override, settings
from train import flags
from train.command import run

# Between them these change every option, and in each no option hides what another does.
VARIATIONS: dict[str, dict[str, Any]] = {
    "whole": {
        "restrict_themes": True,
        "center_agent": False,
        "paint_vel_info": True,
        "use_sequential_levels": True,
    },
    "flat": {"use_monochrome_assets": True, "use_backgrounds": False},
}


@settings
class AgreementOptions:
    """The comparison."""

    peer_python: str | None = None
    """A Python 3.10 with procgen==0.10.7 and numpy<2."""
    games: tuple[str, ...] = tuple(GAMES)
    """Which games."""
    modes: tuple[str, ...] = ("easy", "hard", "extreme", "memory", "exploration")
    """Which of their modes, where they have them."""
    episodes: Count = 500
    """At least this many of each."""
    seed: Index = 0
    """Chooses the levels and the actions."""
    variations: tuple[str, ...] = ()
    """Play with these sets of the original's options, and not with its defaults: whole, flat."""
    float32: bool = False
    """Do without float64, as a TPU must."""
    json: str | None = None
    """A file for the results. Games that it already holds are not repeated."""


def main(argv: list[str]) -> None:
    prog, groups = "python -m benchmarks.agreement", {"options": AgreementOptions()}
    options = flags.parse(flags.group_words(argv), groups, prog, __doc__)["options"]
    if not options.peer_python:
        raise UserError("--peer-python must name a Python 3.10 with procgen==0.10.7 and numpy<2.")
    if options.float32:
        arithmetic.WIDEST = "float32"
    command = f"{prog} --episodes {options.episodes} --seed {options.seed}"
    if options.variations:
        command += f" --variations {' '.join(options.variations)}"
    about = {"command": command + " --float32" * options.float32, **provenance()}
    for game in set(options.games) - GAMES.keys():
        raise UserError(f"{game!r} is no Procgen game.{suggestion(game, GAMES)}")
    for name in set(options.variations) - VARIATIONS.keys():
        raise UserError(f"--variations takes {' and '.join(VARIATIONS)}, and got {name!r}.")
    output = writable(options.json)

    def stored() -> dict[str, Any]:
        return json.loads(output.read_bytes()) if output and output.exists() else {}

    cases = itertools.product(options.modes, options.games, options.variations or [""])
    for mode, game, variation in cases:
        if mode not in GAMES[game] or (name := f"{game} {mode} {variation}".strip()) in stored():
            continue
        chosen = override(
            ProcgenOptions(), {"distribution_mode": mode, **VARIATIONS.get(variation, {})}
        )
        found = compare(options.peer_python, game, chosen, options.episodes, options.seed)
        if variation:
            found |= {
                "options": chosen.variations,
                "command": f"{command} --games {game} --modes {mode}",
            }
        print(f"{name}: {found}", flush=True)
        if output:
            write_json(output, stored() | about | {name: found})


if __name__ == "__main__":
    run(main)
