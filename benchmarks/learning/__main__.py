"""Measures whole training runs: `python -m benchmarks.learning NAME`.

NAME is classic, upkeep, racer-curriculum, racer-quick, racer-any-track, racer-reference,
racer-image, carracing, pyre-default, pyre-reference, pyre-baselines, dqn-cartpole, dqn-breakout,
dqn-slither, dqn-slither-baselines, pqn-minatar, dt-cartpole, minihack, minihack-reference,
defaults, pairs, replication, published, procgen-methods, baselines, suites or pictures.
"""

import functools
import json
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.learning import (
    classic_returns,
    default_settings,
    dqn_returns,
    imitation_returns,
    minihack_curves,
    mujoco_and_atari,
    pictures,
    pqn_returns,
    procgen_methods,
    published_logs,
    pyre_evacuations,
    racer_image,
    racer_laps,
    replication,
    suite_returns,
    supported_pairs,
)
from benchmarks.speed.upkeep import measure
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import write_json
from jaxrl.support.errors import UserError
from jaxrl.support.settings import settings
from train import flags
from train.command import run


@settings
class LearningOptions:
    """The benchmark."""

    out: str = "benchmarks/results"
    """Where the results go."""
    runs: str = "runs/learning"
    """Where the runs go. One that is already there is used, or resumed."""
    peer_python: str | None = None
    """An interpreter with the peer of pqn-minatar, replication, minihack-reference or suites."""
    only: str = "*"
    """For a check of several named runs, a pattern of them, such as 'starpilot-*'."""
    logs: str | None = None
    """For published, a checkout of openai/train-procgen."""
    floor_plans: str | None = None
    """For Pyre, the reference's floor plans, which do not ship with this project."""


def upkeep(_: Path, out: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the measured run ends too.
    results = {"command": "python -m benchmarks.learning upkeep", **provenance(), **measure()}
    write_json(out / "upkeep.json", results)
    print(json.dumps(results, indent=2))


def draw_pictures(runs: Path, out: Path) -> None:
    """The films need the runs of racer-any-track and dqn-slither."""
    pictures.pyre_plans(out / "pyre-plans.png")
    pictures.racer_laps(runs / "racer-any-track-image-0", out / "racer-laps.gif")
    pictures.slither_in_play(runs / "dqn-slither-1", out / "slither.gif")


def recorded(name: str, measure: Callable[[Path], dict[str, Any]], runs: Path, out: Path) -> None:
    """For a check whose only output is what `measure` returns. `name` is followed by its flags."""
    results = {"command": f"python -m benchmarks.learning {name}", **measure(runs)}
    write_json(path := out / f"{name.split()[0]}.json", results)
    print(f"Results: {path}")


def main(argv: list[str]) -> None:
    words, prog = flags.group_words(argv), "python -m benchmarks.learning NAME"
    name = words[""].pop(0) if words[""] else ""
    options = flags.parse(words, {"options": LearningOptions()}, prog, __doc__)["options"]
    checks: dict[str, Callable[[Path, Path], None]] = {
        "classic": classic_returns.classic,
        "pqn-minatar": functools.partial(
            recorded,
            "pqn-minatar",
            functools.partial(pqn_returns.check, peer_python=options.peer_python),
        ),
        "defaults": functools.partial(recorded, "defaults", default_settings.check),
        "pairs": functools.partial(recorded, "pairs", supported_pairs.check),
        "replication": functools.partial(replication.check, options.only, options.peer_python),
        "procgen-methods": functools.partial(procgen_methods.check, options.only),
        "baselines": functools.partial(mujoco_and_atari.check, options.only),
        "suites": functools.partial(suite_returns.check, options.only, options.peer_python),
        "published": functools.partial(published_logs.condense, options.logs),
        "upkeep": upkeep,
        "racer-curriculum": racer_laps.racer,
        "racer-quick": racer_laps.racer_quick,
        "racer-any-track": functools.partial(recorded, "racer-any-track", racer_laps.any_track),
        "racer-reference": racer_laps.racer_reference,
        "racer-image": functools.partial(racer_image.check, options.only),
        "carracing": racer_laps.carracing,
        "pictures": draw_pictures,
        "dt-cartpole": functools.partial(recorded, "dt-cartpole", imitation_returns.dt_cartpole),
        "minihack": functools.partial(recorded, "minihack", imitation_returns.minihack_suite),
        "minihack-reference": functools.partial(minihack_curves.check, options.peer_python),
    }
    for check in (pyre_evacuations.default, pyre_evacuations.reference, pyre_evacuations.baselines):
        title, plans = f"pyre-{check.__name__}", options.floor_plans
        command = f"{title} --floor-plans {Path(plans).name}" if plans else title
        checks[title] = functools.partial(recorded, command, functools.partial(check, plans=plans))
    for learner in (
        dqn_returns.cartpole,
        dqn_returns.breakout,
        dqn_returns.slither,
        dqn_returns.slither_baselines,
    ):
        title = f"dqn-{learner.__name__.replace('_', '-')}"
        checks[title] = functools.partial(recorded, title, learner)
    if name not in checks:
        raise UserError(f"Name a check: {', '.join(checks)}.")
    Path(options.out).mkdir(parents=True, exist_ok=True)
    checks[name](Path(options.runs), Path(options.out))


if __name__ == "__main__":
    run(main)
