"""Procgen's published protocols: presets, evaluation on both splits, bands and gaps."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, logged
from matplotlib.figure import Figure
from probes import Target
from test_report import table, written_run

import envs
import jaxrl
from envs.procgen import GAMES, published
from jaxrl.config.formats import LATER_SETTINGS
from jaxrl.config.yaml_file import format_settings, read_settings
from jaxrl.run.logging.curves import draw_band
from jaxrl.run.storage.folder import RunFolder
from train import evaluate
from train.studies.grid import StudyFile

FACTS = Path(__file__).parents[2] / "shared" / "specs" / "procgen_reference.json"


class Overfitted(Target):
    """Its training levels pay 10 more."""

    bonus = 10.0

    def with_split(self, split):
        other = Overfitted()
        other.bonus = 10.0 * (split == "train")
        return other

    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, outcome._replace(reward=outcome.reward + self.bonus)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    settings = TINY | {"eval_levels": "both", "eval_actions": "sampled", "eval_episodes": 3}
    return run, jaxrl.train(Overfitted(), run_dir=run, **settings)


def test_a_run_evaluates_on_both_splits_and_scores_the_test(both):
    run, summary = both
    last = logged(run, "evals.csv")[-1]
    assert summary["final_eval"] == float(last["eval_mean"]) < 0
    assert summary["final_train_eval"] - summary["final_eval"] == pytest.approx(10)


def test_evaluate_follows_that_protocol_and_saves_its_result(both):
    run, summary = both
    result = evaluate.main([str(run), "--seed", "1", "--save"])
    assert (result["actions"], result["episodes"]) == ("sampled", 3)
    assert result["mean"] == pytest.approx(summary["final_eval"])
    assert result["train"]["mean"] == pytest.approx(summary["final_train_eval"])
    saved = json.loads((run / "evaluations" / "evaluation-both-sampled-1.json").read_text())
    assert saved["gap"] == result["gap"]
    plain = evaluate.main([str(run), "--protocol", "standard", "--episodes", "3"])
    assert (plain["actions"], "train" in plain) == ("greedy", False)


def test_other_runs_protocols_are_followed_only_when_asked(tmp_path, capsys):
    jaxrl.train(Overfitted(), run_dir=tmp_path, **TINY | {"eval_actions": "sampled"})
    assert evaluate.main([str(tmp_path), "--episodes", "2"])["actions"] == "greedy"
    assert "--protocol run" in capsys.readouterr().err
    result = evaluate.main([str(tmp_path), "--protocol", "run"])
    assert (result["actions"], result["episodes"]) == ("sampled", 2)


def test_the_generalisation_preset(resolved):
    values = resolved("--preset", "generalisation", algo="ppo")
    names = "distribution_mode", "num_levels", "test_num_levels", "eval_actions", "eval_levels"
    assert [values[name] for name in names] == ["easy", 200, 0, "sampled", "both"]
    assert (values["reward_norm_gamma"], values["gamma"]) == (0.99, 0.999)


@pytest.fixture
def first_release(tmp_path, resolved):
    """A study's run on `easy`, with no setting that came after the first release."""
    values = resolved("--preset", "easy", algo="ppo")
    (folder := RunFolder(tmp_path / "runs" / "coinrun" / "PPO")).path.mkdir(parents=True)
    stored = {name: x for name, x in values.items() if name not in {*LATER_SETTINGS, "engine"}}
    folder.initialise("ppo", format_settings(stored), reading=1)
    return folder


@pytest.mark.parametrize("flag", ["--resume", "--config"])
def test_a_stored_run_keeps_the_easy_that_it_had(resolved, first_release, flag):
    path = first_release.path if flag == "--resume" else first_release.config
    values = resolved(flag, path, "--preset", "easy", algo="ppo")
    names = "reward_norm_gamma", "reward_norm_every", "adam_form", "pool_padding", "engine"
    assert [values[name] for name in names] == [None, "rollout", "pytorch", "both", "envpool"]


def test_a_run_keeps_the_engine_that_it_was_given(resolved, tmp_path):
    values = resolved("--preset", "easy", "--engine", "envpool", algo="ppo")
    RunFolder(tmp_path).initialise("ppo", format_settings(values))
    assert resolved("--resume", tmp_path, "--preset", "easy", algo="ppo")["engine"] == "envpool"


def test_a_run_from_before_there_were_engines_stays_on_envpool(first_release, monkeypatch):
    monkeypatch.setattr("jaxrl.run.training.run_training", lambda request: request.env)
    env = envs.make(read_settings(first_release.config)["env"], preset="easy")
    assert jaxrl.train(env, "ppo", resume=first_release.path).options.engine == "envpool"


def test_so_does_a_study_that_has_begun(first_release, tmp_path):
    (file := tmp_path / "study.yaml").write_text(
        "envs: [coinrun]\npreset: easy\nmethods: {UGTC: {algo: ugtc}}"
    )
    new, begun = (
        StudyFile(file).grid(out).candidates[0][0] for out in (tmp_path / "new", tmp_path)
    )
    assert new.request.config.update.reward_norm_gamma == 0.99
    assert begun.request.config.update.reward_norm_gamma is None
    assert [cell.request.env.options.engine for cell in (new, begun)] == ["jax", "envpool"]


@pytest.mark.parametrize("preset", ["easy", "generalisation", "strong", "wide"])
def test_a_preset_to_compare_with_papers_has_the_originals_frames(resolved, preset):
    assert resolved("--preset", preset, algo="ppo")["engine"] == "jax"
    assert isinstance(envs.make("maze", preset=preset), jaxrl.JaxEnv)


def test_published_returns_belong_to_their_task_alone():
    band = envs.make("starpilot", preset="easy").published_returns()
    assert band.returns[:, band.steps == 1_000_000].ravel().tolist() == [8.92, 8.78, 9.16]
    assert "256 environments" in envs.make("bigfish").published_returns().label
    assert envs.make("bigfish", num_levels=200).published_returns() is None
    assert envs.make("starpilot", distribution_mode="extreme").published_returns() is None
    assert all(published.returns(game, "easy", 200, "test") for game in GAMES)


def test_published_returns_agree_with_an_independent_reading_of_the_logs():
    if not FACTS.exists():
        pytest.skip("the reference's facts are not beside this checkout")
    for facts in json.loads(FACTS.read_bytes())["ppo"].values():
        for game, marks in facts["returns"].items():
            ours = published.returns(game, facts["mode"], facts["num_train_levels"], facts["split"])
            for steps, returns in marks.items():
                assert ours.returns[:, ours.steps == int(steps)].ravel().tolist() == returns


def test_a_band_spans_the_runs_and_ends_with_ours():
    axes = Figure().add_subplot()
    band = jaxrl.Published("theirs", np.array([10, 30]), np.array([[0.0, 4], [1, 3], [2, 8]]))
    draw_band(axes, band, until=20)
    corners = {tuple(point) for point in axes.collections[0].get_paths()[0].vertices}
    assert corners == {(10, 0), (10, 2), (20, 2), (20, 5)}


def test_the_report_gives_the_gap_and_the_protocol(tmp_path):
    protocol = {"distribution_mode": "easy", "num_levels": 200, "test_num_levels": 0}
    protocol |= {"eval_levels": "test", "eval_episodes": 5, "eval_actions": "sampled"}
    for game in ("coinrun", "maze"):  # Both range from 5 to 10. Training ends 1 below the test.
        written_run(tmp_path / "runs" / game, [7, 9], env=game, **protocol)
    rows = table(tmp_path / "out", tmp_path / "runs")
    scores = [rows["all 2 tasks", name, "ppo"] for name in ("train", "test", "gap")]
    assert scores == pytest.approx([0.4, 0.6, -0.2])
    text = (tmp_path / "out" / "report.md").read_text()
    assert "5 sampled episodes on test levels; training levels: 200, test levels: all" in text
