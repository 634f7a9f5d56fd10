"""Many updates in one program, and time limits that are valued after the rollout."""

import gzip
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, assert_same_state, logged
from probes import Corridor, OnHost, Target, configure, fit, trainer_for

import envs
import jaxrl
from jaxrl.kernels.paths import Kernels
from jaxrl.run import schedule
from jaxrl.run.schedule import Schedule
from jaxrl.run.storage.checkpoints import read_latest
from jaxrl.run.storage.folder import RunFolder
from jaxrl.runners.checks.environment import play_randomly
from jaxrl.runners.compiled.chunks import MetricTable
from jaxrl.runners.compiled.scanned_trainer import ScannedTrainer
from jaxrl.runners.compiled.time_limits import Windows
from jaxrl.runners.settings import RunSettings

QUIET = TINY | {"log_interval": 256, "eval_interval": 0, "checkpoint_interval": 0}


def test_a_chunk_is_one_transfer_and_its_length_changes_nothing(tmp_path, monkeypatch):
    events, launch, to_host = [], ScannedTrainer.launch, type(jnp.zeros(1))._value

    def launching(self, state, count, *rest):
        events.append(count)
        return launch(self, state, count, *rest)

    def fetching(array):
        events.append("fetch")
        return to_host.fget(array)

    monkeypatch.setattr(schedule, "CHUNK_SECONDS", 1e9)
    with monkeypatch.context() as watch:
        watch.setattr(ScannedTrainer, "launch", launching)
        watch.setattr(type(jnp.zeros(1)), "_value", property(fetching))
        jaxrl.train(envs.make("CartPole-v1"), run_dir=tmp_path / "long", **QUIET)
    # The first is short and waited for, since it is the one that is timed. A log is due every four.
    expected = [1, "fetch", 3, 4, "fetch", 4, "fetch", "fetch"]
    assert events[events.index(1) :][: len(expected)] == expected

    monkeypatch.setattr(schedule, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(schedule, "SLOW_CHUNK_SECONDS", 0)
    jaxrl.train(envs.make("CartPole-v1"), run_dir=tmp_path / "short", **QUIET)
    assert_same_run(tmp_path / "long", tmp_path / "short")


def test_a_chunk_ends_at_whatever_comes_first():
    sizes = {"num_envs": 10, "num_steps": 10, "total_steps": 99_200, "checkpoint_interval": 0}
    plan = Schedule(RunSettings(**sizes, log_interval=2500, eval_interval=3050), 256, 0.001)
    assert [plan.length_after(update) for update in (0, 25, 31, 990)] == [25, 6, 19, 2]
    assert plan.may_queue_behind(0, 25)
    assert not plan.may_queue_behind(25, 31)
    for seconds, length in {0.1: 10, 0.25: 8, 1: 4, 5: 1}.items():  # A signal is soon answered.
        plan.seconds_per_update = seconds
        assert plan.length_after(0) == length
        assert plan.may_queue_behind(0, length) == (length == 10)


def test_an_accelerator_is_kept_busy_through_updates_of_under_a_second(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    plan = Schedule(RunSettings(num_envs=10, num_steps=10, log_interval=2500), 256, 0.25)
    assert plan.length_after(0) == 4
    assert plan.may_queue_behind(0, 4)


def test_metrics_cross_as_one_array_and_keep_their_types():
    metrics = {"big": jnp.int32(2**31 - 1), "flag": jnp.array([True, False])}
    metrics |= {"nested": {"half": jnp.bfloat16(1.5), "nan": jnp.float32(np.nan)}}
    table = MetricTable(metrics)
    packed = table.pack(table.empty().at[0].set(table.row(metrics)), 1, True)
    (row,), halted = table.unpack(np.asarray(packed))
    assert halted
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), row, metrics)


@pytest.mark.parametrize("length", [1, 3, 8])
def test_each_time_limit_gets_the_value_of_its_own_final_observation(length):
    t, env = np.ogrid[:8, :4]
    truncated, final = ((t + env) % length == 0) & (env < 3), np.float32(10 * t + env)
    windows = Windows(8, length)
    kept = windows.empty(final[0])
    for now in range(8):
        kept = windows.keep(kept, now, truncated[now], final[now])
    values = windows.values(kept, truncated, lambda obs: -obs[:, None])
    assert values[truncated, 0].tolist() == (-final[truncated]).tolist()


@pytest.mark.slow
def test_a_promise_about_time_limits_changes_nothing_unless_it_is_broken():
    def trained(promise):
        (env := Corridor(3, "truncated")).steps_between_time_limits = promise
        _, state, history = fit(env, 2)
        return state.agent.policy.params, all(metrics["finite"] for metrics in history)

    (plain, _), (promised, finite), (_, broken_is_finite) = map(trained, (1, 3, 8))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-7), plain, promised)
    assert finite
    assert not broken_is_finite


@pytest.mark.parametrize(
    ("promise", "cause"),
    [(8, "truncated in fewer steps"), *((bad, "a whole number") for bad in (0, None, "20", 2.5))],
)
def test_a_bad_promise_about_time_limits_is_named(promise, cause, tmp_path):
    (env := Corridor(3, "truncated")).steps_between_time_limits = promise
    with pytest.raises(jaxrl.UserError, match=cause):
        jaxrl.train(env, run_dir=tmp_path / "run", **TINY)
    with pytest.raises(jaxrl.UserError, match=cause):
        play_randomly(env, 2, 5)


def test_a_subclass_with_rules_of_its_own_does_not_inherit_the_promise():
    racer = envs.make("racer")
    assert racer.steps_between_time_limits > 1
    assert type("Own", (type(racer),), {"step": lambda *_: None}).steps_between_time_limits == 1


@pytest.mark.parametrize(
    ("env", "phases"),
    [
        (Target(), {"train", "log"}),
        (OnHost(Target()), {"rollout", "act", "environment", "update"}),
    ],
)
@pytest.mark.slow
def test_a_profile_names_its_phases_and_changes_nothing(env, phases, tmp_path, capsys):
    for name in ("plain", "traced"):
        jaxrl.train(env, run_dir=tmp_path / name, profile=name == "traced", **QUIET)
    assert_same_run(tmp_path / "plain", tmp_path / "traced")
    (trace,) = (tmp_path / "traced" / "profile").rglob("*.trace.json.gz")
    assert str(trace) in capsys.readouterr().err
    names = [
        event.get("name")
        for event in json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    ]
    assert phases <= set(names)
    assert names.count("train") == 3


@pytest.mark.usefixtures("compiled_on_use")
def test_a_programs_operations_are_named_by_phase():
    traced = trainer_for(configure(), Target(), Kernels()).programs[-1].traced
    text = traced.lower().as_text(debug_info=True)
    assert all(f"{phase}/" in text for phase in ("rollout", "act", "environment", "update"))


@pytest.mark.slow
def test_seeds_at_once_are_those_that_ran_in_turn(tmp_path):
    for count in (1, 2):
        run, seeds = tmp_path / str(count), {"num_seeds": 3, "seeds_at_once": count}
        rate = jaxrl.train(OnHost(Target()), run_dir=run, **seeds, **TINY)["steps_per_sec"]
        saved = [read_latest(RunFolder(run).checkpoints_of(range(s, s + 1))) for s in (1, 2, 3)]
        in_turn = 3 * 768 / sum(each.note["counters"]["train_sec"] for each in saved)
        assert rate == in_turn if count == 1 else in_turn < rate <= 2 * in_turn
    assert_same_state(tmp_path / "1", tmp_path / "2")
    for log in ("train.csv", "evals.csv"):
        rows = sorted(logged(tmp_path / "2", log), key=lambda row: row["seed"])
        assert rows == logged(tmp_path / "1", log)
