"""What a run leaves when it ends: `curves.png` and `summary.json`."""

import math
import statistics
from collections.abc import Collection
from typing import Any

from jaxrl.config.groups import Config
from jaxrl.core.environment import Environment, JaxEnv
from jaxrl.core.mix import members_of
from jaxrl.run.logging.curves import draw_curves
from jaxrl.run.logging.fonts import fonts_for
from jaxrl.run.logging.machine import provenance
from jaxrl.run.logging.tables import read_columns, read_rows
from jaxrl.run.storage.folder import FORMAT_VERSION, RunFolder, replacing, write_json


def plot(folder: RunFolder, config: Config, env: Environment) -> None:
    if train := read_rows(folder.train_log):
        title = f"{config.run.label or config.algo.upper()} on {env.name}"
        with fonts_for([title, *train[0]]), replacing(folder.curves) as partial:
            evals, trials = read_rows(folder.eval_log), read_rows(folder.curriculum_log)
            draw_curves(partial, title, train, evals, trials, env.published_returns())
    if isinstance(env, JaxEnv) and env.episode_log and (table := read_columns(folder.episode_log)):
        figure = env.episode_log.draw(table, read_rows(folder.eval_log))
        for kind in ("png", "svg"):
            with replacing(folder.episode_log.with_suffix(f".{kind}")) as partial:
                figure.savefig(partial, format=kind, dpi=100)


def summarise(
    folder: RunFolder,
    config: Config,
    env: Environment,
    facts: dict[str, Any],
    ends: dict[int, int],
    completed: set[int],
    failed: Collection[int] = (),
) -> dict[str, Any]:
    """`facts` are those that the logs do not hold, such as timings.

    `ends` holds each seed's last step, and `completed` those whose curriculum is complete. Those
    that `failed` are left out of the means.
    """
    evals, seeds = read_rows(folder.eval_log), []
    for seed, steps in ends.items():
        rows = [row for row in evals if row["seed"] == seed and math.isfinite(row["eval_mean"])]
        scores = {row["timesteps"]: row["eval_mean"] for row in rows}
        best = max(scores.values(), default=None)
        seeds.append({"seed": seed, "final_eval": scores.get(steps), "best_eval": best})
        if config.run.eval_levels == "both" and env.has_test_levels:
            on_train_levels = {row["timesteps"]: row.get("eval_train_mean") for row in rows}
            seeds[-1]["final_train_eval"] = on_train_levels.get(steps)
        if members_of(env) and evals and "eval_score" in evals[0]:
            normalised = {row["timesteps"]: row["eval_score"] for row in rows}
            seeds[-1]["final_score"] = normalised.get(steps)
        seeds[-1] |= {"completed_at": steps} if seed in completed else {}
        seeds[-1] |= {"final_eval": None, "failed_at": steps} if seed in failed else {}

    def over_seeds(name: str) -> float | None:
        values: list[Any] = [seed[name] for seed in seeds if "failed_at" not in seed]
        return None if None in values else statistics.fmean(values)

    summary = {
        "format_version": FORMAT_VERSION,
        "algo": config.algo,
        "env_name": env.name,
        **(config.estimator.summary() if config.estimator else {}),
        **({"parent": parent} if (parent := folder.identity().get("parent")) else {}),
        "total_timesteps": max(ends.values()),
        "scored_on": config.run.eval_splits[0] if env.has_test_levels else "train",
        "final_eval": over_seeds("final_eval"),
        "best_eval": over_seeds("best_eval"),
        **{
            name: over_seeds(name) for name in seeds[0].keys() & {"final_train_eval", "final_score"}
        },
        "seeds": seeds,
        **({"failed_seeds": sorted(failed)} if failed else {}),
        **facts,
        **provenance(),
    }
    write_json(folder.summary, summary)
    return summary
