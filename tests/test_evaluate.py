import argparse
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import TINY, logged, slow
from processes import command

import envs
import jaxrl
from jaxrl.networks.policy import apply_network
from jaxrl.run.storage.torch_file import read_torch_file
from train import evaluate, reference_model

FIXTURES = Path(__file__).parent / "fixtures"


def frames_of(path):
    with av.open(str(path)) as file:
        return np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])


def torch_like(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(content, protocol=2))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    jaxrl.train(
        envs.make("CartPole-v1"),
        run_dir=(run := tmp_path_factory.mktemp("run")),
        num_seeds=2,
        **TINY,
    )
    return run


def test_it_repeats_the_runs_own_evaluation(run):
    result = evaluate.main([str(run), "--eval-episodes", "2", "--seed", "2"])
    assert result["policies"][1]["mean"] == float(logged(run, "evals.csv")[-1]["eval_mean"])


def test_keywords_and_flags_mean_the_same(run, capsys):
    options = {"gravity": 3.5, "max_steps_in_episode": 5}
    result = jaxrl.evaluate(run, episodes=3, env_options=options, json=False, latest=True)
    assert [row["returns"] for row in result["policies"]] == [[5, 5, 5]] * 2
    assert capsys.readouterr().out.startswith("CartPole-v1")
    words = ["--episodes", "3", "--env-options", "gravity=3.5", "max_steps_in_episode=5"]
    assert evaluate.main([str(run), *words, "--latest", "true"]) == result
    assert evaluate.main([*words, str(run)]) == result
    with pytest.raises(jaxrl.UserError, match="episodes"):
        jaxrl.evaluate(run, episods=3)


def test_an_object_from_python_is_played(run):
    result = jaxrl.evaluate(run, envs.make("CartPole-v1", max_steps_in_episode=4), episodes=2)
    assert result["policies"][0]["returns"] == [4, 4]
    with pytest.raises(jaxrl.UserError, match="env is a dict"):
        jaxrl.evaluate(run, {})


def test_the_short_command_describes_its_flags():
    assert "How actions are picked" in command("jaxrl", "evaluate", "--help").stdout


def test_intervals_are_over_episodes_then_over_seeds(run):
    result = json.loads(
        command("train.evaluate", "--json", run, "--episodes", 30, "--actions", "sampled").stdout
    )
    first, second = result["policies"]
    margin = 2.0452 * np.std(first["returns"], ddof=1) / 30**0.5  # Student's t, from a table.
    assert first["high"] - first["mean"] == pytest.approx(margin, rel=1e-4)
    assert result["high"] - result["mean"] == pytest.approx(
        12.706 * abs(first["mean"] - second["mean"]) / 2, rel=1e-4
    )
    assert (
        first["returns"] != evaluate.main([str(run), "--episodes", "30"])["policies"][0]["returns"]
    )


@pytest.mark.slow
def test_video_of_a_state_that_is_drawn(run):
    evaluate.main([str(run), "--video", "--episodes", "2"])
    frames = frames_of(run / "videos" / "seed2-768-train-greedy-0.mp4")
    assert frames.shape[1:] == (400, 600, 3)
    assert len(frames) >= 8
    assert (frames[0] != frames[-1]).any()
    evaluate.main([str(run), "--video", "--episodes", "2"])
    assert (run / "videos" / "seed2-768-train-greedy-0-take2.mp4").exists()


def test_mistakes(run, tmp_path):
    for words, message in [
        ([], "Name one run folder"),
        ([tmp_path], "not a run folder"),
        ([run, "--env", "Acrobot-v1"], "The policy takes observations Box"),
        ([run, "--episodes", "0"], "at least 1"),
        ([run / "train.csv"], "not a run folder.*Did you mean"),
        ([__file__], "not a whole file from PyTorch"),
    ]:
        with pytest.raises(jaxrl.UserError, match=message):
            evaluate.main(list(map(str, words)))


def test_reference_model_gives_pytorchs_logits():
    tensors, settings = reference_model.read_model(FIXTURES / "model.pt")
    assert settings == {"env_name": "starpilot", "distribution_mode": "easy"}
    policy = reference_model.as_policy(tensors, FIXTURES / "model.pt", "float32")
    frames = (np.arange(2 * 64 * 64 * 3) ** 2 % 251).reshape(2, 64, 64, 3).astype(np.uint8)
    expected = json.loads((FIXTURES / "model_logits.json").read_text())
    assert not np.allclose(*expected, atol=1e-3), "the fixture's frames make no difference"
    np.testing.assert_allclose(
        apply_network(policy.network, policy.state, frames)[0].logits, expected, atol=1e-5
    )


@pytest.mark.parametrize(("levels", "span"), [("test", "10000-10499"), slow("train", "0-499")])
def test_reference_model_plays_its_game(tmp_path, levels, span):
    model = shutil.copy(FIXTURES / "model.pt", tmp_path)
    result = evaluate.main([model, "--episodes", "2", "--levels", levels, "--video"])
    assert result["env"] == f"starpilot (easy, levels {span})"
    assert frames_of(tmp_path / f"model-{levels}-greedy-0.mp4").shape[1:] == (384, 384, 3)


def test_nothing_in_a_model_file_runs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    content = {
        "state_dict": {},
        "extra": MakesAFolder(),
        "config": argparse.Namespace(env_name="maze"),
    }
    assert reference_model.read_model(torch_like(tmp_path / "model.pt", content)) == (
        {},
        {"env_name": "maze"},
    )
    assert not (tmp_path / "ran").exists()
    with pytest.raises(jaxrl.UserError, match="does not hold the reference's network"):
        evaluate.main([str(tmp_path / "model.pt")])


def test_a_tensor_cannot_reach_outside_its_storage(tmp_path):
    with (
        zipfile.ZipFile(FIXTURES / "model.pt") as whole,
        zipfile.ZipFile(tmp_path / "cut.pt", "w") as cut,
    ):
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: 8 if name.endswith("data/0") else None])
    with pytest.raises(jaxrl.UserError, match="outside its storage"):
        read_torch_file(tmp_path / "cut.pt")
