"""What a run leaves when it ends: `curves.png` and `summary.json`."""

import statistics
from typing import Any

from jaxrl.config.groups import Config
from jaxrl.core.environment import Environment, JaxEnv
from jaxrl.run.logging.curves import draw_curves
from jaxrl.run.logging.machine import provenance
from jaxrl.run.logging.tables import read_columns, read_rows
from jaxrl.run.storage.folder import FORMAT_VERSION, RunFolder, replacing, write_json


def plot(folder: RunFolder, config: Config, env: Environment) -> None:
    if train := read_rows(folder.train_log):
        title = f"{config.run.label or config.algo.upper()} on {env.name}"
        with replacing(folder.curves) as partial:
            draw_curves(
                partial, title, train, read_rows(folder.eval_log), read_rows(folder.curriculum_log)
            )
    if isinstance(env, JaxEnv) and env.episode_log and (table := read_columns(folder.episode_log)):
        figure = env.episode_log.draw(table, read_rows(folder.eval_log))
        for kind in ("png", "svg"):
            with replacing(folder.episode_log.with_suffix(f".{kind}")) as partial:
                figure.savefig(partial, format=kind, dpi=100)


def summarise(
    folder: RunFolder,
    config: Config,
    env_name: str,
    facts: dict[str, Any],
    ends: dict[int, int],
    completed: set[int],
) -> dict[str, Any]:
    """`facts` are those that the logs do not hold, such as timings.

    `ends` holds each seed's last step, and `completed` those whose curriculum is complete.
    """
    evals, seeds = read_rows(folder.eval_log), []
    for seed, steps in ends.items():
        scores = {row["timesteps"]: row["eval_mean"] for row in evals if row["seed"] == seed}
        best = max(scores.values(), default=None)
        seeds.append({"seed": seed, "final_eval": scores.get(steps), "best_eval": best})
        seeds[-1] |= {"completed_at": steps} if seed in completed else {}

    def over_seeds(name: str) -> float | None:
        values: list[Any] = [seed[name] for seed in seeds]
        return None if None in values else statistics.fmean(values)

    summary = {
        "format_version": FORMAT_VERSION,
        "algo": config.algo,
        "env_name": env_name,
        **(config.estimator.summary() if config.estimator else {}),
        **({"parent": parent} if (parent := folder.identity().get("parent")) else {}),
        "total_timesteps": max(ends.values()),
        "final_eval": over_seeds("final_eval"),
        "best_eval": over_seeds("best_eval"),
        "seeds": seeds,
        **facts,
        **provenance(),
    }
    write_json(folder.summary, summary)
    return summary
