"""Trains a preset on Procgen's games, and scores it beside the published PPO.

Each game's result is kept as it comes. Run again, it skips those and resumes the rest.
"""

import itertools

from benchmarks.outputs import made
from benchmarks.procgen import picture, report, results
from envs.procgen import GAMES
from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.files import local_path
from jaxrl.support.progress import say
from jaxrl.support.settings import Index, Steps, settings
from train import flags
from train.command import run


@settings
class ProcgenBenchmark:
    """The benchmark."""

    preset: str = "fast"
    """PPO's settings, for every game."""
    games: tuple[str, ...] = tuple(GAMES)
    """Train and report only these."""
    seeds: tuple[Index, ...] = (1,)
    """Each is a run of its own on every game."""
    total_steps: Steps | None = None
    """For each game; by default the preset's."""
    out: str = "runs/procgen"
    """The results go in here, in a folder named like fast-1M."""
    runs: str = "runs/procgen"
    """The run folders go in here, in a folder of the same name."""


def main(argv: list[str]) -> None:
    groups, prog = {"options": ProcgenBenchmark()}, results.PROG
    options = flags.parse(flags.group_words(argv), groups, prog, __doc__)["options"]
    for game in set(options.games) - set(GAMES):
        raise UserError(f"{game!r} is not a Procgen game.{suggestion(game, GAMES)}")
    if not (options.games and options.seeds):
        raise UserError("--games and --seeds each take at least one value.")
    seeds, games = dict.fromkeys(options.seeds), dict.fromkeys(options.games)
    jobs = [
        results.Job.of(options.preset, options.total_steps, game, seed)
        for seed, game in itertools.product(seeds, games)
    ]
    out, runs = (made(local_path(x) / jobs[0].title) for x in (options.out, options.runs))
    scored = report.by_game([job.result(runs, out) for job in jobs])
    report.draw(scored, f"PPO with {options.preset}", out / "curves.png")
    if all((runs / job.name).exists() for job in jobs[: len(games)]):
        picture.draw(jobs[: len(games)], runs, out / "agents.webp")
    else:
        say(f"The agents are not drawn, since some of their run folders are not in {runs}.")
    print(*report.markdown(scored), f"\nResults: {out}", sep="\n")


if __name__ == "__main__":
    run(main)
