"""Run folders that earlier releases wrote. Never remake them: a new format gets a new folder."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import logged

import jaxrl
from jaxrl.agents.demonstrations.file import Demonstrations
from train import evaluate, study, trainer

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"


@pytest.mark.parametrize(("name", "algo"), [("on-policy", "ugtc"), ("dqn", "dqn")])
def test_a_stored_run_loads_scores_as_it_did_and_trains_on(tmp_path, name, algo):
    run = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    summary, rows = json.loads((run / "summary.json").read_text()), logged(run)
    steps = summary["total_timesteps"]
    assert jaxrl.load(run).timesteps == steps
    played = evaluate.main([str(run), "--episodes", "2", "--seed", "1"])
    assert played["mean"] == summary["final_eval"]

    extended = trainer.main(["--resume", str(run), "--total-steps", str(2 * steps)], algo, "", "")
    assert extended["total_timesteps"] == 2 * steps
    assert logged(run)[: len(rows)] == rows
    assert len(logged(run)) == 2 * len(rows)


def test_a_stored_offline_run_scores_as_it_did_and_trains_on_its_stored_data(tmp_path):
    run, data = (
        shutil.copytree(FORMAT_1 / "offline", tmp_path / "run"),
        FORMAT_1 / "demonstrations.zip",
    )
    summary, rows = json.loads((run / "summary.json").read_text()), logged(run)
    assert [chunk["action"].tolist() for chunk in Demonstrations.open(data).read()] == [
        [1, 0, 1, 1, 1]
    ]
    assert (
        evaluate.main([str(run), "--episodes", "2", "--seed", "1"])["mean"] == summary["final_eval"]
    )

    extended = trainer.main(
        ["--resume", str(run), "--data", str(data), "--epochs", "8"], "bc", "", ""
    )
    assert extended["total_timesteps"] == 2 * summary["total_timesteps"]
    assert logged(run)[: len(rows)] == rows


@pytest.mark.parametrize("flag", ["--resume", "--config"])
def test_a_later_presets_new_setting_leaves_a_stored_network_alone(resolved, flag):
    path = FORMAT_1 / "minihack-settings" / ("config.yaml" if flag == "--config" else "")
    assert resolved("--env", "minihack", algo="ppo")["embedding_balance"] == 0.5
    values = resolved(flag, path, algo="ppo")
    assert (values["embedding_size"], values["embedding_balance"]) == (4, 0)


def test_a_stored_study_is_reported_without_its_runs(tmp_path, capsys):
    out = shutil.copytree(FORMAT_1 / "study", tmp_path / "study")
    study.main([str(out / "study.yaml"), "--out", str(out)])
    assert not (out / "runs").exists()
    assert (out / "report" / "tracked-1.png").exists()
    assert "| PPO | 4 | 500 [366.3, 500] | 466.6 [399.7, 500] |" in capsys.readouterr().out
