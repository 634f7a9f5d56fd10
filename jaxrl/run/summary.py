"""What a run leaves when it ends: `curves.png` and `summary.json`."""

import statistics
from typing import Any

from jaxrl.config import Config
from jaxrl.run.curves import draw_curves
from jaxrl.run.folder import FORMAT_VERSION, RunFolder, replacing, write_json
from jaxrl.run.machine import provenance
from jaxrl.run.tables import read_rows


def plot(folder: RunFolder, config: Config, env_name: str) -> None:
    if train := read_rows(folder.train_log):
        title = f"{config.run.label or config.estimator.algo.upper()} on {env_name}"
        with replacing(folder.curves) as partial:
            draw_curves(
                partial, title, train, read_rows(folder.eval_log), read_rows(folder.curriculum_log)
            )


def summarise(
    folder: RunFolder,
    config: Config,
    env_name: str,
    facts: dict[str, Any],
    completed_at: dict[int, int],
) -> dict[str, Any]:
    """`facts` are those that the logs do not hold, such as timings.

    A seed in `completed_at` ended at that step, with its curriculum complete.
    """
    evals, seeds = read_rows(folder.eval_log), []
    ends = {seed: completed_at.get(seed, config.run.rounded_steps) for seed in config.run.seeds}
    for seed, steps in ends.items():
        scores = {row["timesteps"]: row["eval_mean"] for row in evals if row["seed"] == seed}
        best = max(scores.values(), default=None)
        seeds.append({"seed": seed, "final_eval": scores.get(steps), "best_eval": best})
        seeds[-1] |= {"completed_at": steps} if seed in completed_at else {}

    def over_seeds(name: str) -> float | None:
        values: list[Any] = [seed[name] for seed in seeds]
        return None if None in values else statistics.fmean(values)

    summary = {
        "format_version": FORMAT_VERSION,
        "algo": config.estimator.algo,
        "env_name": env_name,
        **config.estimator.summary(),
        "total_timesteps": max(ends.values()),
        "final_eval": over_seeds("final_eval"),
        "best_eval": over_seeds("best_eval"),
        "seeds": seeds,
        **facts,
        **provenance(),
    }
    write_json(folder.summary, summary)
    return summary
