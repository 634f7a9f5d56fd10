"""The `jaxrl` command, and a user's project with our packages' names."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, words_of

import train
from jaxrl.__main__ import COMMANDS

JAXRL = Path(sys.executable).with_name("jaxrl")
GAME = """
import neighbour
from envs import SIZE
from .relative import TAG
import gymnasium

def make():
    return gymnasium.make("CartPole-v1", max_episode_steps=SIZE + neighbour.EXTRA + TAG)
"""
SCRIPT = """
import envs, configs
from jaxrl import envs as ours
print(envs.SIZE, configs.MINE, ours.make("CartPole-v1").preset["dqn"]["n_step"])
pool = ours.make("minihack").open(1, 0)
print(pool.reset()[0]["local"].shape)
"""


@pytest.fixture
def project(tmp_path):
    files = {"train.py": "raise SystemExit('theirs ran')", "configs/__init__.py": "MINE = 'mine'"}
    files |= {"envs/__init__.py": "SIZE = 4", "envs/registry.py": "1 / 0", "envs/game.py": GAME}
    files |= {"envs/neighbour.py": "EXTRA = 2", "envs/relative.py": "TAG = 1", "script.py": SCRIPT}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def output_of(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_command_trains_beside_a_users_train_envs_and_configs(project):
    words = "ppo", "--env", "envs/game.py:make", "--run-dir", "run", *words_of(TINY)
    output_of(JAXRL, *words, cwd=project)
    assert json.loads((project / "run" / "summary.json").read_text())["final_eval"] == 7


def test_a_script_there_has_both_its_environments_and_ours(project):
    assert output_of(sys.executable, "script.py", cwd=project) == "4 mine 5\n(1, 7, 7, 1)\n"


def test_a_users_envs_folder_needs_no_init_file(project):
    (project / "envs" / "__init__.py").unlink()
    (project / "envs" / "game.py").write_text(
        "from envs.neighbour import EXTRA\nfrom probes import Corridor\n"
        "def make(): return Corridor(EXTRA, 'terminated')"
    )
    said = output_of(JAXRL, "ppo", "--env", "envs.game:make", "--describe-only", cwd=project)
    assert "Discrete(3)" in said


def test_every_command_is_listed_and_a_wrong_one_is_a_mistake(monkeypatch, capsys):
    modules = Path(train.__file__).parent.glob("*.py")
    assert {
        path.stem.replace("_", "-") for path in modules if '"__main__"' in path.read_text()
    } == set(COMMANDS)
    monkeypatch.setattr(sys, "argv", ["jaxrl", "evaluat"])
    with pytest.raises(SystemExit, match="2"):
        importlib.import_module("jaxrl.__main__").main()
    assert "Did you mean evaluate?" in capsys.readouterr().err
