"""A score is what its label says, and a run owns its task."""

import json
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, rewound, slow
from probes import Corridor, Lottery, OnHost, Target

import jaxrl
from jaxrl import envs
from jaxrl.config.yaml_file import read_settings
from jaxrl.parts.demonstrations import file
from jaxrl.run.storage import task_files
from train import evaluate, record, study, trainer

TRACK = "waypoints: [[450, 500], [150, 500], [150, 100], [750, 100], [750, 500]]\nwidth: {}\n"
BRIEF = TINY | {"total_steps": 64, "eval_episodes": 0}  # Where only the run's folder matters.


class Paying(Target):
    """It pays what a file says, times `factor`."""

    def __init__(self, path="pay.txt", factor=1, noise=None):
        self.task_files, self.pay = (path,), factor * np.loadtxt(path)

    def step(self, key, state, action):
        return state, jaxrl.Outcome(state, self.pay + 0 * action[0], True)


class Bare(jaxrl.Pool):
    """Only what the manual asks of a pool. Its agent is paid a tenth of the score."""

    def __init__(self, pool):
        self._pool = pool

    def reset(self):
        return self._pool.reset()

    def step(self, actions):
        step = self._pool.step(actions)
        return step._replace(reward=step.reward / 10)


class Tithed(OnHost):
    def __init__(self):
        super().__init__(Corridor(5, "terminated"))

    def open(self, num_envs, seed):
        return Bare(super().open(num_envs, seed))


@pytest.fixture
def pay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "pay.txt").write_text("2")
    return path


@pytest.mark.slow
def test_only_an_environment_with_test_levels_has_a_score_on_them(tmp_path):
    with pytest.raises(jaxrl.UserError, match="no test levels"):
        jaxrl.train(Tithed(), run_dir=tmp_path, eval_levels="both")
    (env := Tithed()).preset = {"eval_levels": "both"}
    summary = jaxrl.train(env, run_dir=tmp_path, **TINY)
    assert (summary["scored_on"], summary["final_eval"]) == ("train", 5)
    assert "final_train_eval" not in summary
    assert "gap" not in evaluate.main([str(tmp_path)])
    with pytest.raises(jaxrl.UserError, match="no test levels"):
        evaluate.main([str(tmp_path), "--levels", "both"])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("maze", {"preset": "generalisation"}, True),
        ("maze", {"preset": "easy"}, False),
        ("maze", {"distribution_mode": "exploration"}, False),
        ("racer", {"track": 3}, False),
        ("pyre", {}, False),
        ("pyre", {"eval_difficulty": "hard"}, True),
    ],
)
def test_which_environments_have_test_levels(name, options, expected):
    assert envs.make(name, **options).has_test_levels == expected


def test_no_run_trains_on_the_test_levels():
    with pytest.raises(jaxrl.UserError, match="split='test'"):
        jaxrl.train(envs.make("maze", split="test"))


def test_a_recording_reports_the_score_and_not_the_rewards_that_it_holds(tmp_path, capsys):
    words = "--env", "test_task:Tithed", "--policy", "random", "--episodes", "2"
    data = record.main([str(tmp_path / "data.zip"), *words])
    assert "Mean return 5, best 5." in capsys.readouterr().out
    assert data.best_return == pytest.approx(0.5)


@pytest.mark.slow
def test_the_commands_play_an_object_as_it_was_made_and_name_its_options(pay, capsys):
    jaxrl.train(Paying(factor=3), run_dir="run", **BRIEF)
    result = evaluate.main(["run", "--episodes", "2"])
    assert (result["mean"], result["options"]) == (6, {"env_options": ("factor=3",)})
    assert "with env_options factor=3" in capsys.readouterr().out
    with pytest.raises(jaxrl.UserError, match="cannot resume with"):
        jaxrl.train(Paying(factor=4), resume="run")

    jaxrl.train(Paying(noise=jnp.ones(2)), run_dir="other", **BRIEF)
    with pytest.raises(jaxrl.UserError, match="as its noise, which a run cannot store"):
        evaluate.main(["other"])


@pytest.mark.parametrize("largest_copy", [slow(0), 100])
def test_a_run_never_goes_on_with_another_file(pay, monkeypatch, largest_copy):
    monkeypatch.setattr(task_files, "LARGEST_COPY_BYTES", largest_copy)
    jaxrl.train(Paying(), run_dir="run", **BRIEF)
    assert [x.read_text() for x in pay.parent.glob("run/task/*/pay.txt")] == ["2"] * bool(
        largest_copy
    )
    pay.write_text("7")
    with pytest.raises(jaxrl.UserError, match=r"pay\.txt has changed"):
        jaxrl.train(Paying(), resume="run", total_steps=1024)
    with pytest.raises(jaxrl.UserError, match=r"pay\.txt has changed"):
        evaluate.main(["run"])


@pytest.mark.slow
def test_a_run_drives_its_own_copy_of_a_track_that_was_edited_or_removed(tmp_path):
    (track := tmp_path / "loop.yaml").write_text(TRACK.format(120))
    options = {"track": str(track), "camera": "off"}
    jaxrl.train(envs.make("racer", **options), run_dir=(whole := tmp_path / "whole"), **TINY)
    track.write_text(TRACK.format(30))
    jaxrl.train(
        envs.make("racer", **options), resume=(edited := rewound(whole, tmp_path / "a", 384))
    )
    track.unlink()
    trainer.main(["--resume", str(removed := rewound(whole, tmp_path / "b", 384))], "ppo", "", "")
    for run in (edited, removed):
        assert_same_run(run, whole)
        assert read_settings(run / "config.yaml")["track"] == str(track)


@pytest.mark.slow
def test_a_study_never_reports_one_tasks_scores_as_anothers(pay):
    def run(out, env="test_task:Paying", **more):
        values = {"tasks": {"Task": {"env": env}}, "methods": {"PPO": {"algo": "ppo"}}}
        values |= {"num_seeds": 1, "num_tuning_seeds": 1, "settings": TINY | more}
        (pay.parent / "study.yaml").write_text(json.dumps(values | {"tune": {"clip": [0.1, 0.3]}}))
        study.main(["study.yaml", "--out", out])

    run("whole")
    shutil.rmtree(shutil.copytree("whole", "without-runs") + "/runs")
    for out in ("whole", "without-runs"):
        pay.write_text("2")
        with pytest.raises(
            jaxrl.UserError, match=r"with env test_task:Paying, and .* probes:Target"
        ):
            run(out, "probes:Target")
        with pytest.raises(jaxrl.UserError, match="trained with gamma"):
            run(out, gamma=0.5)
        pay.write_text("7")
        with pytest.raises(jaxrl.UserError, match=r"pay\.txt has changed"):
            run(out)


def test_a_mask_that_the_spec_does_not_declare_is_refused():
    class Masking(Lottery):
        def action_mask(self, state):
            return jnp.array([True, False])

    with pytest.raises(jaxrl.UserError, match="masked=True"):
        jaxrl.make_train(Masking())


class Wrapper(OnHost):
    def __init__(self, env):
        self.env, self.spec = env, env.spec

    def with_split(self, split):
        return Wrapper(self.env.with_split(split))


def test_a_wrapper_has_test_levels_if_what_it_wraps_does():
    inner = [envs.make("maze", preset=name) for name in ("generalisation", "easy")]
    assert [Wrapper(env).has_test_levels for env in (*inner, Target())] == [True, False, False]


@pytest.mark.slow
def test_an_object_is_never_swapped_for_another_task(pay):
    (env := Paying()).pay = 5.0
    jaxrl.train(env, run_dir="set", **BRIEF)
    with pytest.raises(jaxrl.UserError, match="whose pay had been set"):
        evaluate.main(["set"])
    jaxrl.train(OnHost(Paying(factor=3)), run_dir="wrapped", **BRIEF)
    with pytest.raises(jaxrl.UserError, match="cannot resume with"):
        jaxrl.train(OnHost(Paying(factor=8)), resume="wrapped")


def test_demonstrations_are_not_scored_on_an_edited_task(pay):
    class Filed(Lottery):
        task_files = ("pay.txt",)

    file.write(
        pay.parent / "data.zip",
        Filed(),
        [file.Episode(np.zeros((1, 1)), None, np.zeros(1), np.ones(1))],
    )
    pay.write_text("7")
    with pytest.raises(jaxrl.UserError, match=r"pay\.txt has changed since data\.zip"):
        jaxrl.train(Filed(), "bc", data="data.zip")
