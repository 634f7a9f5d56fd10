"""Trains a preset on Procgen's games, and scores it beside the published PPO.

Each game's result is kept as it comes. Run again, it skips those and resumes the rest.
"""

import itertools

from benchmarks.outputs import made
from benchmarks.procgen import picture, report, results
from envs.procgen import GAMES
from jaxrl.support.errors import UserError, counted, suggestion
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
    """Train only these, or none. The report has every game that has its results."""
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
    chosen = [game for word in options.games for game in word.split(",")]
    for game in set(chosen) - set(GAMES):
        raise UserError(f"{game!r} is not a Procgen game.{suggestion(game, GAMES)}")
    if not options.seeds:
        raise UserError("--seeds takes at least one value.")
    seeds, games = dict.fromkeys(options.seeds), dict.fromkeys([*chosen, *GAMES])
    jobs = [
        results.Job.of(options.preset, options.total_steps, game, seed)
        for seed, game in itertools.product(seeds, games)
    ]
    out, runs = (local_path(x) / jobs[0].title for x in (options.out, options.runs))
    kept = {job: job.read(out) for job in jobs if job.file_in(out).exists()}
    if missing := [job for job in jobs if job.game in chosen and job not in kept]:
        out, runs, names = made(out), made(runs), ", ".join(job.name for job in missing)
        say(f"{out} has {counted(len(kept), 'result')}. Still to train: {names}.")
    for job in missing:
        job.train(runs, out)
        kept[job] = job.read(out)
    # Aggregates are taken seed by seed, so a game counts only when it has them all.
    unfinished = {job.game for job in jobs if job not in kept}
    if not (done := sorted(job for job in kept if job.game not in unfinished)):
        raise UserError(f"{out} has no game with a result for each of these seeds.")
    scored = report.by_game([kept[job] for job in done])
    report.draw(scored, f"PPO with {options.preset}", out / "curves.png")
    shown = [job for job in done if job.seed == options.seeds[0]]
    if all((runs / job.name).exists() for job in shown):
        picture.draw(shown, runs, out / "agents.webp")
    else:
        say(f"The agents are not drawn, since some of their run folders are not in {runs}.")
    print(*report.markdown(scored), f"\nResults: {out}", sep="\n")


if __name__ == "__main__":
    run(main)
