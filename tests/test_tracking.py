"""Against the real W&B library, offline; TensorBoard's files; and the callback."""

import json
import struct
import sys

import pytest
import wandb
from helpers import TINY, logged
from tensorboardX.proto.event_pb2 import Event
from wandb.proto.wandb_internal_pb2 import Record

import envs
import jaxrl


def records(path):
    """A .wandb file is a LevelDB log: seven-byte headers, in blocks of 32 KiB."""
    data, at, payload = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) and room < 7:
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        payload, at = payload + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(payload)
            payload = b""


def history(path):
    rows = (record.history.item for record in records(path) if record.HasField("history"))
    return [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in row}
        for row in rows
    ]


def train(**options):
    return jaxrl.train(envs.make("CartPole-v1"), **options)


@pytest.fixture(autouse=True)
def _no_service_outlives_a_test():
    yield
    wandb.teardown()


def test_rows_names_and_one_id_across_a_resume(tmp_path):
    train(run_dir=tmp_path, wandb_offline=True, wandb_project="study", **TINY)
    train(resume=tmp_path, total_steps=1024)
    files = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    runs = [record.run for path in files for record in records(path) if record.HasField("run")]
    assert len(files) == 2
    assert {(run.run_id, run.project) for run in runs} == {
        (json.loads((tmp_path / "run.json").read_text())["id"], "study")
    }
    assert any(
        (r.metric.glob_name, r.metric.step_metric) == ("*", "global_step")
        for r in records(files[0])
    )
    rows = [row for path in files for row in history(path) if "ppo/update" in row]
    assert [row["global_step"] for row in rows] == list(range(128, 1025, 128))
    assert rows[-1]["episode/reward"] == pytest.approx(
        float(logged(tmp_path)[-1]["episode_return"])
    )
    assert rows[-1]["episode/number"] == sum(int(row["episodes"]) for row in logged(tmp_path))
    ppo = "policy_loss value_loss entropy approx_kl clip_fraction explained_variance learning_rate"
    names = [f"ppo/{name}" for name in [*ppo.split(), "entropy_coef", "grad_norm"]]
    assert rows[-1].keys() >= {
        *names,
        "episode/length",
        "system/steps_per_sec",
        "system/elapsed_hours",
    }


def test_each_seed_is_its_own_run(tmp_path):
    train(run_dir=tmp_path, wandb_offline=True, wandb_id="mine", num_seeds=2, **TINY)
    assert {p.name for p in tmp_path.glob("wandb/offline-run-*/*.wandb")} == {
        "run-mine-seed1.wandb",
        "run-mine-seed2.wandb",
    }


@pytest.mark.parametrize("fault", ["missing", "refused", "log"])
def test_a_failure_never_stops_training(tmp_path, monkeypatch, capsys, fault):
    if fault == "missing":
        monkeypatch.setitem(sys.modules, "wandb", None)
    if fault == "log":
        monkeypatch.setattr(wandb.Run, "log", lambda *_: 1 / 0)
    project = "not/a:project" if fault == "refused" else "study"
    assert train(run_dir=tmp_path, wandb_offline=True, wandb_project=project, **TINY)["final_eval"]
    assert capsys.readouterr().err.count("Training goes on without it") == 1


def test_it_is_off_unless_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(wandb, "init", lambda **_: pytest.fail("W&B was started"))
    train(run_dir=tmp_path, **TINY)
    assert not (tmp_path / "wandb").exists()


def test_tensorboard_and_the_callback_get_the_logs_rows(tmp_path):
    calls = []
    train(run_dir=tmp_path, tensorboard=True, callback=lambda *call: calls.append(call), **TINY)
    (file,), scalars = tmp_path.glob("tensorboard/seed-1/events.*"), {}
    data = file.read_bytes()
    while data:  # A record is its length, a checksum, an event and another checksum.
        (size,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            scalars.setdefault(value.tag, {})[event.step] = value.simple_value
    for log, column, tag in [("train", "loss", "ppo/loss"), ("evals", "eval_mean", "eval/reward")]:
        rows = {int(row["timesteps"]): float(row[column]) for row in logged(tmp_path, f"{log}.csv")}
        called = {row["timesteps"]: row[column] for name, row in calls if name == log}
        assert len(rows) > 2
        assert scalars[tag] == pytest.approx(rows, rel=1e-5)
        assert called == pytest.approx(rows, rel=1e-5)
    assert not (tmp_path / "wandb").exists()
    with pytest.raises(jaxrl.UserError, match="a log's name and a row"):
        train(callback=lambda row: None)
