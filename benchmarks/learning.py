"""Measures whole training runs: `python -m benchmarks.learning NAME`.

NAME is classic, starpilot, upkeep, racer-default, racer-quick, racer-reference, carracing,
pyre-default, pyre-reference, pyre-baselines, dqn-cartpole, dqn-breakout, dqn-slither,
dqn-slither-baselines, dt-cartpole, minihack or pictures.
"""

import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import envs
from benchmarks import evacuating, imitating, pictures, q_learning, racing
from benchmarks.runs import KEPT, finished_run
from benchmarks.upkeep import measure
from jaxrl.errors import UserError
from jaxrl.run.folder import RunFolder, write_json
from jaxrl.run.machine import provenance
from jaxrl.run.tables import read_rows
from jaxrl.settings import settings
from train import flags
from train.command import run

# Three runs of PPO by Cobbe et al. (arXiv:1912.01588) in easy mode on all levels, from the logs in
# github.com/openai/train-procgen at 1a2ae21: the mean of the five updates around each step count.
PUBLISHED = {500_000: [5.43, 4.64, 4.56], 1_000_000: [8.92, 8.78, 9.16]}
WINDOW = 5
STARPILOT_STEPS = 2**20  # The window around 1M steps ends two updates after it.
CLASSIC_SEEDS = range(1, 6)


@settings
class LearningOptions:
    """The benchmark."""

    out: str = "benchmarks/results"
    """Where the results go."""
    runs: str = "runs/learning"
    """Where the runs go. One that is already there is used, or resumed."""
    floor_plans: str | None = None
    """For Pyre, the reference's floor plans, which do not ship with this project."""


def classic(runs: Path, out: Path) -> None:
    """The final greedy return of `train.ppo` with its defaults."""
    returns = {
        name: {
            seed: finished_run(runs / f"{name}-{seed}", envs.make(name), "ppo", seed=seed)[
                "final_eval"
            ]
            for seed in CLASSIC_SEEDS
        }
        for name in ("CartPole-v1", "Pendulum-v1")
    }
    command = "python -m benchmarks.learning classic"
    write_json(out / "classic.json", {"command": command, **provenance(), "final_eval": returns})
    print(json.dumps(returns, indent=2))


def starpilot(runs: Path, out: Path) -> None:
    """PPO's and UGTC's training returns beside the published ones."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure, results = Figure(figsize=(7, 4), layout="constrained"), {}
    axes = figure.add_subplot(title="starpilot, easy, all levels: one seed each")
    for algo in ("ppo", "ugtc"):
        folder, env = RunFolder(runs / f"starpilot-{algo}"), envs.make("starpilot", preset="easy")
        summary = finished_run(folder.path, env, algo, total_steps=STARPILOT_STEPS)
        shutil.copy(folder.train_log, out / f"starpilot-{algo}.csv")
        rows = read_rows(folder.train_log)
        steps, returns = (
            np.array([row[k] for row in rows]) for k in ("timesteps", "episode_return")
        )
        axes.plot(steps, returns, label=f"jaxrl {algo.upper()}")
        at = {n: returns[np.argsort(np.abs(steps - n))[:WINDOW]].mean() for n in PUBLISHED}
        results[algo] = {"training_return": at, **{name: summary[name] for name in KEPT}}
        print(algo, {n: round(float(value), 2) for n, value in at.items()})
    points = [(n, value) for n, values in PUBLISHED.items() for value in values]
    axes.plot(*zip(*points, strict=True), "kx", label="PPO, Cobbe et al. (three runs)")
    axes.set(xlabel="environment steps", ylabel="training return", xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
    axes.grid(alpha=0.3)
    figure.savefig(out / "starpilot.png", dpi=110)
    command = "python -m benchmarks.learning starpilot"
    write_json(out / "starpilot.json", {"command": command, **results, "published": PUBLISHED})


def upkeep(_: Path, out: Path) -> None:
    results = {"command": "python -m benchmarks.learning upkeep", **provenance(), **measure()}
    write_json(out / "upkeep.json", results)
    print(json.dumps(results, indent=2))


def draw_pictures(runs: Path, out: Path) -> None:
    """Slither's needs the run of dqn-slither."""
    pictures.pyre_plans(out / "pyre-plans.png")
    pictures.slither_in_play(runs / "dqn-slither", out / "slither.png")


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
        "classic": classic,
        "starpilot": starpilot,
        "upkeep": upkeep,
        "racer-default": racing.racer,
        "racer-quick": racing.racer_quick,
        "racer-reference": racing.racer_reference,
        "carracing": racing.carracing,
        "pictures": draw_pictures,
        "dt-cartpole": functools.partial(recorded, "dt-cartpole", imitating.dt_cartpole),
        "minihack": functools.partial(recorded, "minihack", imitating.minihack_suite),
    }
    for check in (evacuating.default, evacuating.reference, evacuating.baselines):
        title, plans = f"pyre-{check.__name__}", options.floor_plans
        command = f"{title} --floor-plans {Path(plans).name}" if plans else title
        checks[title] = functools.partial(recorded, command, functools.partial(check, plans=plans))
    for learner in (
        q_learning.cartpole,
        q_learning.breakout,
        q_learning.slither,
        q_learning.slither_baselines,
    ):
        title = f"dqn-{learner.__name__.replace('_', '-')}"
        checks[title] = functools.partial(recorded, title, learner)
    if name not in checks:
        raise UserError(f"Name a check: {', '.join(checks)}.")
    Path(options.out).mkdir(parents=True, exist_ok=True)
    checks[name](Path(options.runs), Path(options.out))


if __name__ == "__main__":
    run(main)
