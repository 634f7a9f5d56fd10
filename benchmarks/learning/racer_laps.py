"""Learning checks on the racer and on CarRacing, and the manual's pictures of them."""

import shutil
import statistics
from pathlib import Path
from typing import Any

import numpy as np

import envs
import jaxrl
from benchmarks.learning.runs import KEPT, evaluated, finished_run, over_seeds
from envs.racer.picture import empty_track
from jaxrl.run.logging.machine import provenance
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.signals import Stopped
from jaxrl.run.storage.folder import RunFolder, write_json
from jaxrl.runners.checks.environment import play_randomly

SEEDS, REFERENCE_SEEDS = (0, 1, 2), (42, 43)
PUBLISHED_STEPS, REFERENCE_STEPS = 1_300_000, 2_000_000
TRIALS = {
    "ten": "--levels train",
    "unseen": "--levels test",
    "ten_blanked": "--levels train --camera blank",
    "unseen_blanked": "--levels test --camera blank",
}
ANY_TRACK_TRIALS = {
    "ten": "--levels train --generated-tracks 0",
    "unseen": "--levels test",
    "unseen_of_200": "--levels test --test-tracks 200",
    "unseen_blanked": "--levels test --camera blank",
}


def racer(runs: Path, out: Path, preset: str = "curriculum") -> None:
    """Steps and seconds to pass all ten tracks, and the tracks passed afterwards."""
    name = f"racer-{preset}"
    seeds = [_race_one(runs, preset, seed) for seed in SEEDS]
    write_json(
        out / f"{name}.json", {"command": f"python -m benchmarks.learning {name}", "runs": seeds}
    )


def racer_quick(runs: Path, out: Path) -> None:
    racer(runs, out, "quick")
    _draw_tracks(out / "racer-tracks.png")


def any_track(runs: Path) -> dict[str, Any]:
    """Tracks passed with the image and the scalars, and with the image alone."""
    results = {}
    for name, scalars in {"both": True, "image": False}.items():
        env, rows = envs.make("racer", preset="any-track", scalars=scalars), []
        for seed in SEEDS:
            path = runs / f"racer-any-track-{name}-{seed}"
            summary = finished_run(path, env, "ppo", seed=seed)
            row = {trial: _passed(path, words) for trial, words in ANY_TRACK_TRIALS.items()}
            print(name, seed, row, flush=True)
            rows.append(row | {key: summary[key] for key in ("elapsed_sec", *KEPT)})
        passed = {trial: over_seeds(row[trial] for row in rows) for trial in ANY_TRACK_TRIALS}
        results[name] = {"passed": passed, "runs": rows}
    return results


def racer_reference(runs: Path, out: Path) -> None:
    """The published settings, until a seed completes. Each takes hours, and resumes.

    If a signal stops it, the results so far are written.
    """
    about = {"command": "python -m benchmarks.learning racer-reference", **provenance()}
    env, seeds = envs.make("racer", preset="reference"), list[dict[str, Any]]()
    for seed in REFERENCE_SEEDS:
        folder = RunFolder(runs / f"racer-reference-{seed}")
        try:
            summary = finished_run(folder.path, env, "ppo", total_steps=REFERENCE_STEPS, seed=seed)
            seeds.append(summary["seeds"][0] | {name: summary[name] for name in KEPT})
        except Stopped:
            seeds.append({"seed": seed, "stopped_at": jaxrl.load(folder.path).timesteps})
            raise
        finally:
            if folder.curriculum_log.exists():
                shutil.copy(folder.curriculum_log, out / f"racer-reference-{seed}-trials.csv")
                shutil.copy(folder.train_log, out / f"racer-reference-{seed}-train.csv")
                _draw_progress(folder, out / f"racer-reference-{seed}.png")
                write_json(out / "racer-reference.json", about | {"seeds": seeds})
        if "completed_at" in seeds[-1]:
            return


def carracing(runs: Path, out: Path) -> None:
    """The preset's greedy return beside that of uniformly random actions."""
    env = envs.make("carracing")
    summary = finished_run(runs / "carracing", env, "ppo")
    random = play_randomly(env, 5, 1000).returns
    results = {name: summary[name] for name in (*KEPT, "total_timesteps", "elapsed_sec")}
    results |= {"eval_std": read_rows(RunFolder(runs / "carracing").eval_log)[-1]["eval_std"]}
    results |= {"random_return": statistics.fmean(random), "random_episodes": len(random)}
    write_json(
        out / "carracing.json", {"command": "python -m benchmarks.learning carracing", **results}
    )


def _race_one(runs: Path, preset: str, seed: int) -> dict[str, Any]:
    path = runs / f"racer-{preset}-{seed}"
    summary = finished_run(path, envs.make("racer", preset=preset), "ppo", seed=seed)
    result = {"seed": seed, "completed_at": summary["seeds"][0].get("completed_at")}
    result |= {name: summary[name] for name in ("elapsed_sec", "compile_sec", *KEPT)}
    for name, words in TRIALS.items():
        if preset == "curriculum" or "blank" not in words:
            result[f"passed_{name}"] = _passed(path, words)
    print({name: value for name, value in result.items() if name != "versions"}, flush=True)
    return result


def _passed(run: Path, words: str) -> int:
    played = evaluated(run, words)
    return round(played["policies"][0]["stats"]["laps"] * played["episodes"])


def _draw_progress(folder: RunFolder, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure, trials = (
        Figure(figsize=(7, 4.5), layout="constrained"),
        read_rows(folder.curriculum_log),
    )
    passes, returns = figure.subplots(2, sharex=True)
    for column, label in {"greedy_n_pass": "tracks passed", "level": "frontier"}.items():
        points = np.transpose([(row["timesteps"], row[column]) for row in trials])
        passes.step(*points, where="post", label=label)
    passes.plot(PUBLISHED_STEPS, 10, "kx", label="all ten passed, as published")
    passes.set(title="The racer's reference preset, one seed", xlim=(0, None), ylim=(-0.5, 10.5))
    passes.legend(frameon=False, loc="upper left")
    rows = read_rows(folder.train_log)
    returns.plot(*np.transpose([(row["timesteps"], row["episode_return"]) for row in rows]))
    returns.set(xlabel="environment steps", ylabel="training return")
    returns.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.savefig(path, dpi=100)


def _draw_tracks(path: Path) -> None:
    from matplotlib.figure import Figure

    made: list[Any] = [envs.make("racer", preset="curriculum"), envs.make("racer", split="test")]
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    for index, track in enumerate([*made[0].tracks, *made[1].tracks[:5]], 1):
        axes = figure.add_subplot(3, 5, index)
        axes.set_title(f"{index}. " * (index <= 10) + track.name, fontsize=10)
        axes.imshow(empty_track(track))
        axes.axis("off")
    figure.savefig(path, dpi=90)
