"""Learning checks of the Decision Transformer, and MiniHack's suite."""

from pathlib import Path
from typing import Any

import envs
from benchmarks.learning.runs import KEPT, evaluated, finished_run, over_seeds
from envs.minihack import protocol
from jaxrl.parts.demonstrations.file import Demonstrations
from train import minihack, record

TEACHERS_STEPS, ASKED_FOR = (8192, 16_384, 100_000), (50, 150, 300, 500)
SUITE = "--preset narrow --num-seeds 3"


def dt_cartpole(runs: Path) -> dict[str, Any]:
    """On the episodes of a random policy and of three PPO runs of rising length."""
    env, data = envs.make("CartPole-v1"), runs / "cartpole-mixed.zip"
    teachers = {steps: runs / f"cartpole-teacher-{steps}" for steps in TEACHERS_STEPS}
    for steps, path in teachers.items():
        finished_run(path, env, "ppo", total_steps=steps)
    if not data.exists():
        record.main([str(data), "--policy", "random", *map(str, teachers.values())])
    summary = finished_run(run := runs / "dt-cartpole", env, "dt", data=str(data), eval_interval=0)
    played = {
        mode: {n: evaluated(run, f"--target-return {n} --actions {mode}") for n in ASKED_FOR}
        for mode in ("greedy", "sampled")
    }
    returns = {
        mode: {n: [row[key] for key in ("mean", "low", "high")] for n, row in rows.items()}
        for mode, rows in played.items()
    }
    mean = Demonstrations.open(data).mean_return
    return {"mean_in_data": mean, "returns": returns, **{name: summary[name] for name in KEPT}}


def minihack_suite(runs: Path) -> dict[str, Any]:
    """Each map's mean over the seeds, and each split's wins with their interval."""
    suite = minihack.main(["--run-dir", str(runs / "minihack"), *SUITE.split()])

    def brief(result: dict[str, Any]) -> dict[str, Any]:
        kept = {name: x for name, x in result.items() if name != "per_seed_results"}
        kept["aggregated"] = {key: row["mean"] for key, row in kept["aggregated"].items()}
        wins = protocol.split_figures(result, "win_rate")
        kept["wins"] = {split: over_seeds(seeds) for split, seeds in wins.items()}
        return kept | ({"sampled": brief(result["sampled"])} if "sampled" in result else {})

    return suite | {"results": {name: brief(result) for name, result in suite["results"].items()}}
