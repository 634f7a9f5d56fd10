"""What a run leaves when it ends: `curves.png` and `summary.json`."""

from typing import Any

from jaxrl.config import Config
from jaxrl.run.curves import draw_curves
from jaxrl.run.folder import FORMAT_VERSION, RunFolder, write_json
from jaxrl.run.machine import provenance
from jaxrl.run.tables import read_rows


def summarise(
    folder: RunFolder, config: Config, env_name: str, facts: dict[str, Any]
) -> dict[str, Any]:
    """`facts` are those that the logs do not hold, such as timings."""
    train, evals, algo = (
        read_rows(folder.train_log),
        read_rows(folder.eval_log),
        config.estimator.algo,
    )
    draw_curves(folder.curves, f"{algo.upper()} on {env_name}", train, evals)
    summary = {
        "format_version": FORMAT_VERSION,
        "algo": algo,
        "env_name": env_name,
        **config.estimator.summary(),
        "total_timesteps": int(train[-1]["timesteps"]),
        "final_eval": evals[-1]["eval_mean"] if evals else None,
        "best_eval": max((row["eval_mean"] for row in evals), default=None),
        **facts,
        **provenance(),
    }
    write_json(folder.summary, summary)
    return summary
