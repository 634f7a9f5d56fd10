"""Every agent on every family of environments: a few updates, a resume and an evaluation."""

import contextlib
import io
import json
import math
import shutil
from pathlib import Path
from typing import Any

from benchmarks.learning.runs import evaluated
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import write_json
from jaxrl.support.errors import UserError
from jaxrl.support.progress import say
from train import record, trainer

ENVIRONMENTS = (
    *("CartPole-v1", "Pendulum-v1", "Breakout-MinAtar", "envpool/CartPole-v1"),
    *("gymnasium/Acrobot-v1", "bigfish", "racer", "carracing", "pyre", "slither", "minihack"),
)
ONLINE = "--num-envs 2 --num-steps 16 --total-steps 64"
ON_POLICY = f"{ONLINE} --num-minibatches 2 --epochs 1"
OFFLINE = "--epochs 1 --batch-size 16"
AGENTS = {
    "ppo": ON_POLICY,
    "ugtc": ON_POLICY,
    "ppg": f"{ON_POLICY} --phase-updates 2 --auxiliary-epochs 1 --auxiliary-minibatches 2",
    "a2c": ON_POLICY,
    "ppo-rnn": f"{ON_POLICY} --recurrent --sequence-length 8",
    "dqn": f"{ONLINE} --replay-size 256 --learning-starts 16 --batch-size 8",
    "pqn": ON_POLICY,
    "bc": OFFLINE,
    "dt": f"{OFFLINE} --context 2",
}


def check(runs: Path) -> dict[str, Any]:
    """Each pair's outcome is kept in its folder, so that the check carries on where it stopped."""
    outcomes: dict[str, dict[str, Any]] = {}
    for env in ENVIRONMENTS:
        (folder := runs / "pairs" / env.replace("/", "-")).mkdir(parents=True, exist_ok=True)
        for agent in AGENTS:
            if not (kept := folder / f"{agent}.json").exists():
                say(f"\n{agent} on {env}")
                with contextlib.redirect_stdout(io.StringIO()):
                    write_json(kept, _outcome(env, agent, folder))
            outcomes.setdefault(env, {})[agent] = json.loads(kept.read_bytes())
    return {**provenance(), "pairs": outcomes}


def _outcome(env: str, agent: str, folder: Path) -> dict[str, Any]:
    """Only a refusal of the actions is an outcome. Any other error stops the check."""
    run, algo, words = folder / agent, agent.removesuffix("-rnn"), AGENTS[agent].split()
    more, data = ["--total-steps", "128"], folder / "random.zip"
    try:
        if AGENTS[agent].startswith(OFFLINE):
            if not data.exists():
                record.main([str(data), "--env", env, "--policy", "random", "--episodes", "2"])
            words, more = [*words, "--data", str(data)], ["--epochs", "4"]
        shutil.rmtree(run, ignore_errors=True)
        words += ["--env", env, "--eval-episodes", "0", "--run-dir", str(run)]
        first = trainer.main(words, algo, env, "")["total_timesteps"]
    except UserError as error:
        if "discrete actions" not in str(error):
            raise
        return {"refused": str(error)}
    resumed = trainer.main(["--resume", str(run), *more], algo, env, "")["total_timesteps"]
    mean = evaluated(run, "--episodes 1 --actions sampled")["mean"]
    if not (resumed > first and math.isfinite(mean)):
        raise RuntimeError(f"{run} went from {first} to {resumed} steps, and got {mean}.")
    return {"trained_to": first, "resumed_to": resumed, "evaluated": mean}
