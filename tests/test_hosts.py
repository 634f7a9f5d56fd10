"""Runs over two real processes on loopback. Detection of clusters is mocked."""

import contextlib
import json
import signal
import socket

import jax
import numpy as np
import pytest
from helpers import TINY, final_state, logged, words_of
from processes import launch, wait_until

from jaxrl import UserError
from jaxrl.run.storage.folder import saved_steps
from jaxrl.runners.devices.hosts import HostSettings, join
from train import evaluate, trainer

CARTPOLE = TINY | {"env": "CartPole-v1", "total_steps": 2560, "checkpoint_interval": 640}
CARTPOLE |= {"eval_interval": 1280}
ON_HOST = TINY | {"env": "envpool/CartPole-v1", "total_steps": 3072, "eval_episodes": 0}


@contextlib.contextmanager
def pair(*words, second=()):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = ["--coordinator", address, "--num-processes", 2, "--host-timeout", 15, *words]
    processes = [launch("train.ugtc", *shared, "--process-id", i, *second * i) for i in (0, 1)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def ended(processes, status=0):
    said = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [status] * 2, said
    return said


@pytest.mark.slow
def test_kill_one_restart_both_and_the_run_goes_on(tmp_path, capsys):
    broken = tmp_path / "broken"
    with pair(*words_of(ON_HOST), "--run-dir", broken) as processes:
        wait_until(lambda: saved_steps(broken / "checkpoints" / "seed-1"), processes[0])
        processes[0].kill()
        processes[1].communicate()
        assert processes[1].returncode != 0
    assert not (broken / "summary.json").exists()
    saved, before = saved_steps(broken / "checkpoints" / "seed-1")[-1], logged(broken)
    with pair("--resume", broken) as processes:
        first, second = ended(processes)
    assert "2 x cpu over 2 hosts" in first
    assert f"Resuming from step {saved:,}" in first
    assert "steps" not in second
    assert json.loads((broken / "summary.json").read_text())["processes"] == 2
    steps = [int(row["timesteps"]) for row in logged(broken)]
    assert steps == list(range(128, ON_HOST["total_steps"] + 1, 128))
    assert logged(broken)[: len(before)] == before

    # One process evaluates it and trains on: a host environment's replay would notice other seeds.
    evaluate.main([str(broken), "--episodes", "1", "--actions", "sampled"])
    longer = str(ON_HOST["total_steps"] + 128)
    trainer.main(["--resume", str(broken), "--total-steps", longer], "ugtc", "", "")
    assert "were on 2 devices and are now on 1" in capsys.readouterr().err
    np.testing.assert_equal(final_state(broken)[0]["agent:updates"], int(longer) // 64)


@pytest.mark.slow
def test_a_signal_to_one_saves_and_stops_both_and_they_resume(tmp_path):
    with pair(*words_of(CARTPOLE), "--total-steps", "1B", "--run-dir", tmp_path) as processes:
        wait_until((tmp_path / "train.csv").exists, processes[1])
        processes[1].send_signal(signal.SIGTERM)
        assert "Saved and stopped" in ended(processes, 143)[0]
    last = saved_steps(tmp_path / "checkpoints" / "seed-1")[-1]
    assert 0 <= last - int(logged(tmp_path)[-1]["timesteps"]) < 128
    rows = len(logged(tmp_path))
    with pair("--resume", tmp_path) as processes:
        wait_until(lambda: len(logged(tmp_path)) > rows, processes[0])
        processes[0].send_signal(signal.SIGTERM)
        assert f"Resuming from step {last:,}" in ended(processes, 143)[0]
    steps = [int(row["timesteps"]) for row in logged(tmp_path)]
    assert steps == list(range(128, steps[-1] + 1, 128))


@pytest.mark.parametrize(
    ("second", "message"),
    [((), "is not empty"), (("--gamma", 0.5), "gamma is 0.99 on process 0, but 0.5 on process 1")],
)
@pytest.mark.slow
def test_a_refusal_reaches_both(second, message, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pair(*words_of(CARTPOLE), "--run-dir", tmp_path, second=second) as processes:
        assert all(message in said for said in ended(processes, 2))


@pytest.fixture
def initialised(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    return calls


def test_clusters_are_looked_for_only_when_asked(initialised):
    join(HostSettings())
    assert not initialised
    join(HostSettings(distributed=True))
    join(HostSettings(coordinator="node1:29500", num_processes=4, process_id=3))
    join(HostSettings(coordinator="127.0.0.1:29500", num_processes=2, process_id=0))
    assert [
        (a, k["cluster_detection_method"], k["coordinator_bind_address"]) for a, k in initialised
    ] == [
        ((None, None, None), None, None),
        (("node1:29500", 4, 3), "deactivate", None),
        (("127.0.0.1:29500", 2, 0), "deactivate", "127.0.0.1:29500"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinator": "node1:1"}, "Give all of"),
        ({"coordinator": "node1", "num_processes": 2, "process_id": 0}, "HOST:PORT"),
        ({"coordinator": "node1:1", "num_processes": 2, "process_id": 2}, "below 2"),
    ],
)
def test_bad_coordinator_flags_are_refused(options, message, initialised):
    with pytest.raises(UserError, match=message):
        join(HostSettings(**options))
    assert not initialised
