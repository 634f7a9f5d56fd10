"""However a run stops, and whatever is damaged, nothing is lost and a refusal changes nothing."""

import json
import os
import shutil
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, assert_same_state, logged, rewound, slow
from probes import Counter

import envs
import jaxrl
from jaxrl.kernels.native import build
from jaxrl.kernels.paths import Kernels
from jaxrl.run.storage.folder import saved_steps
from jaxrl.support.files import as_json
from train import report, study

DQN = {name: value for name, value in TINY.items() if name != "num_minibatches"}
DQN |= {"learning_starts": 16, "batch_size": 8, "replay_size": 1024}


class Flaky(gym.Env):
    """Its `fault` strikes at step `at`, counted over all copies."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(2)
    fault, at, steps = None, 0, 0

    def look(self):
        random = np.random.default_rng() if Flaky.fault == "unseeded" else self.np_random
        return random.normal(size=2).astype("f")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), {}

    def step(self, action):
        Flaky.steps, self.t = Flaky.steps + 1, self.t + 1
        fault = Flaky.steps == Flaky.at and Flaky.fault
        if isinstance(fault, type):
            raise fault("the simulator went away")
        return self.look(), np.nan if fault == "nan" else float(action), False, self.t == 8, {}


def train(run, algo="ppo", fault=None, at=0, **settings):
    env = envs.make("test_stops:Flaky")
    Flaky.fault, Flaky.at, Flaky.steps = fault, at, 0
    try:
        if (run / "run.json").exists():
            return jaxrl.train(env, algo, resume=run, **settings)
        return jaxrl.train(env, algo, run_dir=run, **(DQN if algo == "dqn" else TINY) | settings)
    finally:
        Flaky.fault = None


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    root = tmp_path_factory.mktemp("unbroken")
    for algo in ("ppo", "dqn"):
        train(root / algo, algo)
    return root


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


# Three evaluations take 16 steps each, so step 810 is in the last.
@pytest.mark.parametrize(
    ("algo", "error", "at", "saved"),
    [("dqn", ConnectionError, 350, 320), slow("ppo", jaxrl.RunFailed, 810, 768)],
)
def test_an_error_in_the_environment_saves_and_resumes_exactly(
    unbroken, tmp_path, algo, error, at, saved
):
    with pytest.raises(error) as caught:
        train(run := tmp_path / "run", algo, error, at)
    assert f"saved at step {saved}. Carry on with --resume" in caught.value.__notes__[0]
    assert train(run, algo)["final_eval"] is not None
    assert_same_run(run, unbroken / algo)


def test_divergence_saves_the_replay_from_before(unbroken, tmp_path):
    with pytest.raises(jaxrl.RunFailed, match="not finite"):
        train(run := tmp_path / "run", "dqn", "nan", 80)
    assert json.loads((run / "failure.json").read_text())["reason"]
    last = saved_steps(run / "checkpoints" / "seed-1")[-1]
    assert (run / "checkpoints" / "seed-1" / f"replay-{last}.zip").exists()


@pytest.mark.parametrize(("pattern", "size"), [("replay-576.zip", 99), ("actions-*.bin", 500)])
def test_a_damaged_part_falls_back_to_the_checkpoint_before(unbroken, tmp_path, pattern, size):
    run = rewound(unbroken / "dqn", tmp_path / "run", 576)
    os.truncate(next(run.glob(f"checkpoints/seed-1/{pattern}")), size)
    train(run, "dqn")
    assert_same_run(run, unbroken / "dqn")


def test_a_refused_extension_changes_nothing(unbroken, tmp_path):
    before = contents(run := shutil.copytree(unbroken / "ppo", tmp_path / "run"))
    with pytest.raises(jaxrl.UserError, match="--fresh-episodes"):
        train(run, fault="unseeded", total_steps=1536)
    assert contents(run) == before


@pytest.mark.parametrize("name", ["Project [2026] *?{a}", slow("\u5b9f\u9a13 #1 %20\udcff")])
def test_any_folder_name_holds_checkpoints(unbroken, tmp_path, name):
    train(tmp_path / name)
    assert_same_state(tmp_path / name, unbroken / "ppo")


def test_arrays_that_were_never_listed_in_a_manifest_are_rescued(unbroken, tmp_path):
    run = shutil.copytree(unbroken / "ppo", tmp_path / "[1]")
    for state in run.glob("checkpoints/*/*/state"):
        (state / "manifest.ocdbt").unlink()
        shutil.rmtree(state / "d")
    assert_same_state(run, unbroken / "ppo")


def test_a_folder_that_cannot_hold_checkpoints_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxrl.run.storage.checkpoints._read", lambda path: 1 / 0)
    with pytest.raises(jaxrl.UserError, match="read back"):
        train(tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", ["gs://bucket/run", Path("s3://bucket/run"), "ftp://host/run"])
def test_a_url_is_refused(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jaxrl.UserError, match="gcsfuse --rename-dir-limit"):
        jaxrl.train(Counter(), run_dir=url, **TINY)
    assert not list(tmp_path.iterdir())


class SecondSeedFails(jaxrl.PPO):
    """On its third update. The estimator's unused state remembers which seed this is."""

    def update(self, state, rollout, key):
        doomed = (state.updates == 2) & state.estimator
        after, metrics = super().update(state._replace(estimator=()), rollout, key)
        metrics["loss"] = jnp.where(doomed, jnp.nan, metrics["loss"])
        return after._replace(estimator=state.estimator), metrics

    def init(self, key, num_envs):
        second = jax.random.split(jax.random.key(2), 3)[0]
        return super().init(key, num_envs)._replace(estimator=key == second)


@pytest.mark.slow
def test_one_failed_seed_leaves_the_others_going(tmp_path):
    summary = jaxrl.train(Counter(), SecondSeedFails, run_dir=tmp_path / "a", num_seeds=2, **TINY)
    assert summary["failed_seeds"] == [2]
    assert summary["seeds"][1]["failed_at"] == 128
    assert logged(tmp_path / "a")[-1]["timesteps"] == "768"
    report.main([str(tmp_path / "a"), "--out", str(tmp_path / "report")])
    assert "not finite: seed 2" in (tmp_path / "report" / "report.md").read_text()


def test_on_a_host_environment_too(tmp_path):
    summary = train(tmp_path / "run", fault="nan", at=100, num_seeds=2)
    assert summary["failed_seeds"] == [1]
    assert summary["final_eval"] == summary["seeds"][1]["final_eval"] is not None


@pytest.mark.slow
def test_a_study_passes_over_a_value_that_diverges_and_reports_keep_tuning_apart(tmp_path, capsys):
    (method := tmp_path / "mine.py").write_text("import jaxrl\nclass Mine(jaxrl.PPO): ...\n")
    outline = {"envs": ["CartPole-v1"], "num_seeds": 1, "num_tuning_seeds": 1, "settings": TINY}
    outline |= {
        "tune": {"learning_rate": [1e30, 1e-3]},
        "methods": {"M": {"algo": f"{method}:Mine"}},
    }
    (tmp_path / "s.yaml").write_text(json.dumps(outline))
    words = [str(tmp_path / "s.yaml"), "--out", str(out := tmp_path / "out")]
    study.main(words)
    assert "30: failed; **" in (out / "report" / "report.md").read_text()
    report.main([str(out), "--out", str(tmp_path / "report")])
    assert len(logged(tmp_path / "report", "runs.csv")) == 1

    for addition, changed in {"# A remark.\n": False, "Mine.gamma = 0.5\n": True}.items():
        capsys.readouterr()
        method.write_text(method.read_text() + addition)
        study.main([*words, "--status"])
        said = capsys.readouterr()
        assert "failed" in said.out
        assert ("The code of M's agent has changed" in said.err) == changed


def test_json_has_no_nan(tmp_path):
    assert as_json({"a": [np.nan, np.float64("inf"), 1.5]}) == '{"a": [null, null, 1.5]}'
    train(tmp_path / "run", fault="nan", at=810)
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["final_eval"] is None


def test_a_damaged_kernel_is_built_again(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE", str(tmp_path))
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    (tmp_path / "one.cc").write_text("int one() { return 1; }")
    whole = (path := build.library((1,), False, "one.cc")).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert len(build.library((1,), False, "one.cc").read_bytes()) == len(whole)


def test_micro_batches_follow_the_cores_allowed_and_not_the_node(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 256)
    assert (Kernels("native").micro_batch, Kernels("native").trunk_batch) == (128, 32)
