"""Run folders that earlier releases wrote. Never remake them: a new format gets a new folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import final_state, logged, rewound
from probes import Cue, Ladder, OnHost

import jaxrl
from jaxrl.config.formats import up_to_date
from jaxrl.parts.demonstrations.file import Demonstrations
from train import evaluate, study, trainer
from train.studies.grid import StudyFile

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


@pytest.mark.parametrize("written", ["format-1-renamed", "format-2"])
@pytest.mark.parametrize(("name", "env"), [("curriculum", Ladder()), ("overlap", OnHost(Cue()))])
def test_a_stored_run_resumes_to_where_it_ended(tmp_path, written, name, env):
    """These hold every array that format 2 renamed. Processors round differently."""
    stored = FORMAT_1.with_name(written) / name
    jaxrl.train(env, resume=rewound(stored, tmp_path / name, 128))
    (ours,), (theirs,) = final_state(tmp_path / name), final_state(stored)
    assert ours.keys() == theirs.keys()
    for key in ours.keys() - {"env:task"}:  # Those releases did not keep it.
        if not key.startswith("lagging:") or key.startswith("lagging:policy:"):
            np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-3, atol=1e-5, err_msg=key)


@pytest.mark.parametrize(
    ("name", "algo", "env"),
    [
        ("format-2/sac", "sac", "Pendulum-v1"),
        ("format-2/dqn", "dqn", "CartPole-v1"),
        ("format-2/ppg", "ppg", "CartPole-v1"),
        ("format-2/racer", "ppo", "racer"),
        ("format-3/td3", "td3", "Pendulum-v1"),
    ],
)
def test_a_stored_run_keeps_its_replay_its_method_and_its_task(tmp_path, name, algo, env):
    """SAC's form and the racer's default are others now, and DQN's lstm_size is refused."""
    stored = FORMAT_1.parent / name
    summary = jaxrl.train(env, algo, resume=rewound(stored, tmp_path / name, 128))
    (ours,), (theirs,) = final_state(tmp_path / name), final_state(stored)
    for key in theirs:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-2, atol=1e-4, err_msg=key)
    assert "replay_lost_at" not in summary
    assert jaxrl.load(stored).timesteps == 256


def test_a_stored_study_keeps_its_presets_and_what_it_tuned(tmp_path):
    out = shutil.copytree(FORMAT_1.with_name("format-2") / "study", tmp_path / "study")
    for _ in range(2):  # The first writes results.json again.
        study.main([str(out / "study.yaml"), "--out", str(out)])
        grid = StudyFile(out / "study.yaml").grid(out)
        assert [cell.choice for cell in grid.tuning] == ["lstm_size=8", "lstm_size=16"]
        assert grid.tuning[0].request.config.update.bootstrap_time_limits
    assert not (out / "runs").exists()


def test_format_1s_one_vector_is_cut_where_the_optimiser_now_packs(monkeypatch):
    monkeypatch.setattr("jaxrl.parts.packing.LARGE", 4)
    sizes = {"b": 1, "a:y": 2, "a:z": 4, "c": 1}
    arrays = {f"agent:policy:params:{name}": np.zeros((2, size)) for name, size in sizes.items()}
    arrays |= {"key": np.zeros((2, 2)), "agent:optimiser:1:nu": np.arange(16).reshape(2, 8)}
    note = {"format_version": 1, "standing": {"update": 3}, "actions": None}
    arrays, note = up_to_date(arrays, note)
    parts = [arrays[f"agent:optimiser:1:nu:{index}"][1].tolist() for index in range(3)]
    assert parts == [[8, 9, 10], [11, 12, 13, 14], [15]]
    assert (arrays["updates"].tolist(), note["counters"]) == ([3, 3], {"update": 3})
