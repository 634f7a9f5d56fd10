"""Each agent learns on the compiler that users get, which the other tests trade for a quicker."""

import json
import os
import subprocess
import sys

import pytest
from helpers import words_of

# The best legal arm pays 5/3 on average, and a random one 1. A random action near the target pays
# less than -0.4.
BANDIT, TARGET = ("probes:MaskedBandit", 1.5), ("probes:Target", -0.05)
ROLLOUTS = {"num_envs": 16, "num_steps": 8, "total_steps": 16_384, "learning_rate": 0.003}
REPLAY = {"num_envs": 4, "total_steps": 6000, "learning_starts": 128, "batch_size": 32}
REPLAY |= {"learning_rate": 0.003}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "task", "settings"),
    [
        *((algo, BANDIT, ROLLOUTS) for algo in ("ppo", "ugtc", "ppg", "a2c", "pqn")),
        ("ppo", BANDIT, ROLLOUTS | {"recurrent": True}),
        ("dcpg", BANDIT, ROLLOUTS),
        ("plr", ("probes:Locks", 0.25), ROLLOUTS),
        ("drac", ("probes:PatchLevels", 0.9), ROLLOUTS | {"channels": [16]}),
        ("dqn", BANDIT, REPLAY),
        *((algo, TARGET, REPLAY) for algo in ("sac", "td3")),
    ],
)
def test_an_agent_learns(algo, task, settings, tmp_path):
    env, least = task
    settings = settings | {"head_sizes": [16], "eval_episodes": 256, "eval_interval": 0}
    words = words_of(settings | {"env": env, "run_dir": tmp_path})
    done = subprocess.run(
        [sys.executable, "-m", f"train.{algo}", *words],
        env=os.environ | {"XLA_FLAGS": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "summary.json").read_text())["final_eval"] > least
