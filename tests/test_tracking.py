"""Against the real W&B library, offline; TensorBoard's files; and the callback."""

import contextlib
import errno
import json
import resource
import struct
import sys

import pytest
import wandb
from helpers import TINY, logged, rewound
from tensorboardX import SummaryWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter
from wandb.proto.wandb_internal_pb2 import Record

import envs
import jaxrl
from jaxrl.run.logging.tables import append_row
from jaxrl.run.logging.tensorboard import Boards
from jaxrl.run.profiling import Profiler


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


def events(run):
    for file in sorted(run.glob("tensorboard/seed-1/events.*")):
        data = file.read_bytes()
        while data:  # A record is its length, a checksum, an event and another checksum.
            (size,) = struct.unpack_from("<Q", data)
            yield Event.FromString(data[12 : 12 + size])
            data = data[16 + size :]


def steps_shown(run, tag):
    """As TensorBoard's Python reader has it: each START but the first hides steps from its own."""
    steps, starts = [], 0
    for event in events(run):
        if event.session_log.status == SessionLog.START and (starts := starts + 1) > 1:
            steps = [step for step in steps if step < event.step]
        steps += [event.step for value in event.summary.value if value.tag == tag]
    return steps


@contextlib.contextmanager
def no_file_grows():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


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
@pytest.mark.slow
def test_a_failure_never_stops_training(tmp_path, monkeypatch, capsys, fault):
    if fault == "missing":
        monkeypatch.setitem(sys.modules, "wandb", None)
    if fault == "log":
        monkeypatch.setattr(wandb.Run, "log", lambda *_: 1 / 0)
    project = "not/a:project" if fault == "refused" else "study"
    assert train(run_dir=tmp_path, wandb_offline=True, wandb_project=project, **TINY)["final_eval"]
    assert capsys.readouterr().err.count("Training goes on without it") == 1


def test_tensorboard_and_the_callback_get_the_logs_rows_and_wandb_stays_off(tmp_path, monkeypatch):
    monkeypatch.setattr(wandb, "init", lambda **_: pytest.fail("W&B was started"))
    calls = []
    train(run_dir=tmp_path, tensorboard=True, callback=lambda *call: calls.append(call), **TINY)
    scalars = {}
    for event in events(tmp_path):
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


def test_events_are_framed_as_tensorboardx_frames_them(tmp_path):
    Boards(tmp_path).log(1, 5, {"a": 1, "b": 2})
    writer = RecordWriter(str(tmp_path / "theirs"))
    for event in events(tmp_path):
        writer.write(event.SerializeToString())
    writer.close()
    (ours,) = tmp_path.glob("tensorboard/seed-1/*")
    assert ours.read_bytes() == (tmp_path / "theirs").read_bytes() != b""


@pytest.mark.slow
def test_a_resume_hides_all_past_the_checkpoint_though_it_logs_at_other_steps(tmp_path):
    train(run_dir=tmp_path / "whole", tensorboard=True, **TINY | {"log_interval": 64})
    train(resume=(cut := rewound(tmp_path / "whole", tmp_path / "cut", 384)), log_interval=256)
    steps = [int(row["timesteps"]) for row in logged(cut)]
    assert 448 not in steps
    assert steps_shown(cut, "ppo/loss") == steps


def test_a_folder_with_no_start_event_is_purged_but_for_its_checkpoints_row(tmp_path):
    with SummaryWriter(str(tmp_path / "tensorboard" / "seed-1")) as earlier:
        for step in (10, 20, 30):
            earlier.add_scalar("loss", 1, step)
    for table, step in [("train", 10), ("train", 20), ("evals", 20)]:
        append_row(tmp_path / f"{table}.csv", {"seed": 1, "timesteps": step})
    Boards(tmp_path).log(1, 20, {"eval": 1})  # An evaluation that the killed run still owed.
    assert steps_shown(tmp_path, "loss") == [10, 20]


def test_a_failed_write_of_events_is_the_callers_error(tmp_path):
    (boards := Boards(tmp_path)).log(1, 1, {"loss": 1})
    with pytest.raises(OSError, match=rf"Errno {errno.EFBIG}\b"), no_file_grows():
        boards.log(1, 2, {"loss": 1})
    boards.close()


def test_a_failed_write_of_a_profile_is_too_and_another_can_follow(tmp_path):
    (profiler := Profiler(tmp_path / "full", True)).after_update(True)
    with pytest.raises(OSError, match=rf"Errno {errno.EFBIG}\b"), no_file_grows():
        profiler.close()
    (profiler := Profiler(tmp_path / "next", True)).after_update(True)
    profiler.close()
    assert list((tmp_path / "next").rglob("*.trace.json.gz"))
