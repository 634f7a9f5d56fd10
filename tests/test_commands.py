"""The trainers' command line, from words to a run folder."""

import io
import json
import os
import re
import sys

import numpy as np
import pytest
from probes import Lottery, playable
from processes import command, from_the_shell

import configs
import envs
import jaxrl
from envs.registry import ENTRIES
from jaxrl.config.factory import make_agent
from jaxrl.config.methods import ALGORITHMS, default_config
from jaxrl.config.presets import preset_for
from jaxrl.kernels.paths import Kernels
from jaxrl.parts.estimators import ESTIMATORS
from jaxrl.run.logging.tables import read_rows
from jaxrl.support.progress import Progress
from jaxrl.support.settings import refuse_unknown
from train import trainer
from train.command import run


def test_procgen_defaults_are_the_references(resolved):
    expected = {
        "env": "coinrun", "distribution_mode": "hard", "num_levels": 500, "seed": 1,
        "total_steps": 25_000_000, "num_envs": 64, "num_steps": 256, "epochs": 3,
        "num_minibatches": 8, "gamma": 0.999, "learning_rate": 5e-4, "anneal_lr": True,
        "eval_interval": 1_000_000, "eval_episodes": 20, "test_start_level": 10_000,
        "value_clip": None, "reward_norm": False, "target_kl": None, "uncertainty_momentum": 0.99,
    }  # fmt: skip
    assert {name: resolved()[name] for name in expected} == expected
    assert resolved("--preset", "reference") == resolved()


def test_precedence(resolved, tmp_path):
    (tmp_path / "c.yaml").write_text("env: maze\nnum_envs: 8\nnum_steps: 16\n")
    got = resolved("--num-steps", 32, "--config", tmp_path / "c.yaml", "--preset", "quick")
    assert (got["env"], got["gamma"], got["total_steps"]) == ("maze", 0.999, 49_152)
    assert (got["num_envs"], got["num_steps"]) == (8, 32)


def test_spellings(resolved):
    got = resolved(
        "--env_name=bigfish",
        "--total_timesteps",
        "100000",
        "--no_anneal_lr",
        "--reward-norm",
        "--head-sizes",
        "8",
        "4",
        "--target-kl",
        "0.1",
        "--device",
        "cpu",
    )
    expected = {"env": "bigfish", "total_steps": 100_000, "anneal_lr": False, "reward_norm": True}
    assert got == resolved() | expected | {"head_sizes": (8, 4), "target_kl": 0.1, "device": "cpu"}
    assert resolved("--preset", "easy", "--value-clip", "none")["value_clip"] is None
    assert resolved("--head-sizes")["head_sizes"] == ()


@pytest.mark.parametrize("folders", sorted({entry.preset_folders for entry in ENTRIES}))
def test_shipped_presets_are_valid(folders):
    entry = next(entry for entry in ENTRIES if entry.preset_folders == folders)
    unable = ("sac", "td3") if folders in [("procgen",), ("pyre",)] else ()
    for name in configs.names(folders):
        for algo in (algo for algo in (*ALGORITHMS, "ppo-rnn") if algo not in unable):
            config = default_config(algo)
            config = config.override(values := preset_for(config, entry.preset(name)))
            config.check()
            make_agent(config, playable(algo, Lottery()), Kernels()).check()
            refuse_unknown(values, entry.options, *config.groups.values(), *ESTIMATORS.values())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--env bigfsh", "Did you mean bigfish?"),
        ("--env cartpole", "Did you mean CartPole-v1?"),
        ("--env", "--env takes one value"),
        ("bigfish", "Unexpected 'bigfish'"),
        ("--preset quik", "Did you mean quick?"),
        ("--num-env 4", "Did you mean --num-envs?"),
        ("--seeds 4", "Did you mean --num-seeds?"),
        ("--batch-size 64", "replaced by --num-minibatches"),
        ("--num-envs 0", "num_envs is 0, but must be at least 1"),
        ("--num-envs 2.5", "must be a whole number"),
        ("--seed -1", "must be at least 0"),
        ("--seed 4294967296", "must be at most 2,147,483,647"),
        ("--gamma 1.5", "must be at most 1"),
        ("--learning-rate nan", "must be a finite number"),
        ("--slow-heads 1", "must be at least 2"),
        ("--precision half", "must be one of auto, float32, bfloat16"),
        ("--num-minibatches 7", "does not divide a rollout of 16,384 steps"),
        ("--total-steps 100", "less than a rollout of 16,384 steps"),
        ("--num-envs 100000 --num-steps 10000 --total-steps 1e9", "Most is for the rollout"),
        ("--num-envs 100000000 --num-steps 1 --total-steps 1e9", "Most is for the environments"),
        ("--image-features 2000000000", "Most is for the network"),
        ("--env CartPole-v1 --eval-episodes 2e9", "Most is for evaluation"),
        ("--env CartPole-v1 --num-levels 5", "--num-levels applies only to Procgen"),
        ("--gae-lambda 0.9", "applies only to ppo, ppg, dcpg"),
        ("--env procgen:procgen-maze-v0", "Did you mean maze?"),
        ("--distribution-mode extreme", "coinrun has no extreme mode"),
        ("--config nowhere.yaml", "Cannot read nowhere.yaml"),
    ],
)
def test_mistakes_are_refused_before_anything_compiles(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "jaxrl.run.training.on_fastest_path", lambda *_: pytest.fail("it began to compile")
    )
    with pytest.raises(jaxrl.UserError) as refusal:
        trainer.main(words.split(), "ugtc", "coinrun", "")
    assert message in str(refusal.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("words", [("--env", "bigfsh"), ("--device", "cuda", "--num-envs", "x")])
def test_a_mistake_is_one_line_and_status_2(words):
    result = command("train.ugtc", *words)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_help_shows_the_environments_defaults():
    result = command("train.ugtc", "--env", "maze", "--help")
    assert result.returncode == 0
    assert "25000000" in result.stdout
    assert "--lambda-fast" in result.stdout


def defaults_in_help(capsys, algo, *words):
    """What --help gives as each flag's default, in its order."""
    with pytest.raises(SystemExit, match="0"):
        trainer.main([*map(str, words), "--help"], algo, "CartPole-v1", "")
    text = re.sub("[│|]", " ", capsys.readouterr().out)  # The boxes' sides.
    entry = r"^  --([\w-]+)(?:, --no-| [A-Z{\[]).*?\(default:(.*?)\)"
    entries = re.findall(entry, text, re.MULTILINE | re.DOTALL)
    return {flag: " ".join(default.split()) for flag, default in entries}


@pytest.mark.parametrize(
    ("algo", "leading", "later"),
    [
        ("ppo", "clip", "adam-eps"),
        ("ugtc", "lambda-fast", "clip"),
        ("dqn", "replay-size", "double"),
        ("bc", "data", "total-steps"),
    ],
)
def test_help_leads_with_the_agents_main_settings(capsys, algo, leading, later):
    names = list(defaults_in_help(capsys, algo))
    assert names.index(leading) < 12 <= names.index(later)


def test_help_says_where_each_default_came_from(tmp_path, capsys):
    (file := tmp_path / "c.yaml").write_text("clip: 0.3\nseed: 4")
    words = "--env", "maze", "--preset", "quick", "--config", file, "--seed", "7"
    shown = defaults_in_help(capsys, "ppo", *words)
    assert shown["seed"] == "7; from a flag"
    assert shown["clip"] == "0.3; from the file"
    assert shown["total-steps"].endswith("; from the preset")
    assert shown["gamma"] == "0.999; from the environment's defaults"
    assert shown["target-kl"] == "None; from the agent"
    assert shown["num-seeds"] == "1; built in"


def test_the_main_job_leaves_a_whole_run_folder(tmp_path, resolved):
    words = "--env bigfish --num-envs 4 --num-steps 8 --num-minibatches 2"
    words += " --total-steps 100 --eval-episodes 1"
    result = from_the_shell("train.ugtc", *words.split(), cwd=tmp_path, XLA_FLAGS="")
    assert result.returncode == 0, result.stderr
    for said in ("96 steps", "Path: ", "The gate is saturated", "100% 96/96 steps", "steps/s"):
        assert said in result.stderr
    assert "\r" not in result.stderr
    (run,) = (tmp_path / "runs").iterdir()
    assert {path.name for path in run.iterdir()} >= {
        "config.yaml", "train.csv", "evals.csv", "summary.json", "curves.png",
        "checkpoints", "videos",
    }  # fmt: skip
    rows = read_rows(run / "train.csv")
    assert [row["timesteps"] for row in rows] == [32, 64, 96]
    assert rows[0].keys() >= {
        "episode_return",
        "mean_gate",
        "gate_std",
        "sigma",
        "running_unc",
        "sps",
    }
    assert np.isnan(rows[0]["episode_return"])  # No episode ends within eight steps.
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["algo"], summary["total_timesteps"], summary["M"]) == ("ugtc", 96, 3)
    assert summary["final_eval"] == read_rows(run / "evals.csv")[-1]["eval_mean"]
    assert resolved("--config", run / "config.yaml") == resolved(*words.split())
    assert jaxrl.load(run).act(np.zeros((5, 64, 64, 3), np.uint8)).shape == (5,)


@pytest.mark.usefixtures("optimised")
def test_cartpole_is_solved_with_the_defaults_and_the_policy_loads(tmp_path):
    summary = jaxrl.train(envs.make("CartPole-v1"), run_dir=tmp_path)
    assert summary["final_eval"] >= 475
    policy, env = jaxrl.load(tmp_path), envs.make_gymnasium("CartPole-v1")
    obs, _ = env.reset(seed=0)
    for _ in range(400):
        obs, _, fallen, _, _ = env.step(policy.act(obs))
        assert not fallen
    with pytest.raises(jaxrl.UserError, match="Expected Box"):
        policy.act(np.zeros(3))


def test_a_folder_with_anything_in_it_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(jaxrl.UserError, match="not empty"):
        jaxrl.train(envs.make("CartPole-v1"), run_dir=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("length", [1, 100_000])
def test_a_command_ends_quietly_when_its_reader_has_left(monkeypatch, length):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        with pytest.raises(SystemExit, match="141"):
            run(lambda _: print("x" * length))


def test_another_broken_pipe_is_still_a_fault(monkeypatch):
    def main(_):
        raise BrokenPipeError

    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        with pytest.raises(BrokenPipeError):
            run(main)


def test_the_bar_moves_during_an_update_but_not_past_its_end(monkeypatch):
    monkeypatch.setattr("jaxrl.support.progress.time.monotonic", lambda: 0.0)
    progress = Progress(total=10_000, stride=1000)
    progress.update(2000, steps_per_sec=100)
    assert progress.status(now=4) == (2400, "2,400/10,000 steps, 100 steps/s, 01:16 left")
    assert progress.status(now=60)[0] == 2999


def test_a_terminal_gets_one_redrawn_line(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    with Progress(total=100, stride=10) as progress:
        progress.update(100, steps_per_sec=5)
    assert "\r100%|" in screen.getvalue()
    assert screen.getvalue().count("\n") == 1
