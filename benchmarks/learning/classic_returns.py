"""PPO's defaults on the classic control tasks."""

import json
from pathlib import Path

import envs
from benchmarks.learning.runs import finished_run
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import write_json

CLASSIC_SEEDS = range(1, 6)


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
