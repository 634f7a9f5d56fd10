"""The benchmarks' machinery. Nothing here asserts a speed."""

import json
import sys
from unittest import mock

import jax
import numpy as np
import psutil
import pytest

from benchmarks import throughput
from benchmarks.accelerator import __main__ as accelerator
from benchmarks.accelerator import jobs, network, waves
from benchmarks.speed import (
    gymnax_ppo,
    procgen_collector,
    procgen_ugtc,
    scaling,
    upkeep,
)
from benchmarks.speed.synthetic_frames import SyntheticFrames
from benchmarks.speed.timing import PEERS, Contender, race, ratios, spread
from envs.registry import find
from jaxrl import RunFailed, UserError
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.options import NetworkSettings
from jaxrl.networks.policy import apply_network, init_policy

PEER = f"""
import sys
sys.path.insert(0, {str(PEERS)!r})
from frames import RemotePool
from worker import read_job, serve
pool = RemotePool(read_job()["pool"])
serve(lambda: {{"overhead_sec": pool.take_overhead()}}, version=str(pool.step([0, 0])[0].shape))
"""


def test_a_peer_plays_our_pool_and_a_broken_one_is_reported():
    job = {"total_steps": 10}
    good = Contender(
        "good", [sys.executable, "-c", PEER], job, lambda: SyntheticFrames().open(2, 0)
    )
    broken = Contender("broken", [sys.executable, "-c", "import no_such_library"], job)
    results = race([broken, good], rounds=3)
    assert results["good"]["version"] == "(2, 64, 64, 3)"
    assert len(results["good"]["rounds"]) == 3
    assert "no_such_library" in results["broken"]["skipped"]


def test_a_peer_does_not_inherit_a_notebooks_plotting(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "module://only_in_the_notebook")
    script = "import matplotlib.pyplot as plt; plt.figure(); raise SystemExit('it drew')"
    results = race([Contender("peer", [sys.executable, "-c", script], {})], rounds=1)
    assert results == {"peer": {"skipped": "it drew"}}


def test_a_peer_that_fails_to_solve_loses_only_its_own_row():
    commands = {
        "broken": [sys.executable, "-c", "import no_such_library"],
        "good": [sys.executable, "-c", """print('{"final_eval": 500}')"""],
    }
    results = gymnax_ppo._time_to_solve(commands, rounds=1)
    assert "no_such_library" in results["broken"]["skipped"]
    assert results["good"]["choice"]["total_steps"] == gymnax_ppo.BUDGETS[0]


def test_an_interrupted_upkeep_leaves_no_run_behind(monkeypatch):
    monkeypatch.setattr(upkeep, "read_rows", mock.Mock(side_effect=KeyboardInterrupt))
    monkeypatch.setattr(psutil, "Process", watch := mock.Mock())
    with pytest.raises(KeyboardInterrupt):
        upkeep.measure()
    assert not psutil.pid_exists(watch.call_args.args[0])


def test_ratios_are_taken_round_by_round():
    results = {"a": {"rounds": [10, 40, 90]}, "b": {"rounds": [5, 10, 30]}, "c": {"skipped": ""}}
    assert ratios(results, [("a", "b"), ("a", "c")]) == {"a / b": {"median": 3, "min": 2, "max": 4}}


@pytest.mark.slow
def test_procgen_on_synthetic_frames(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        procgen_ugtc,
        "SHORTENED",
        {
            "num_envs": 2,
            "num_steps": 2,
            "num_minibatches": 1,
            "channels": [16],
            "image_features": 8,
        },
    )
    words = ["procgen", "--synthetic", "--rounds", "1", "--json", str(tmp_path / "out.json")]
    throughput.main(
        [*words, "--only", "reference", "portable float32", "--peer-python", sys.executable]
    )
    contenders = json.loads((tmp_path / "out.json").read_text())["races"]["synthetic"]["contenders"]
    assert contenders["jaxrl portable float32"]["time_shares"].keys() == {"env", "act", "learn"}
    assert "torch" in contenders["torch"]["skipped"]  # It is no dependency of ours.
    assert "| jaxrl portable float32 |" in capsys.readouterr().out


def test_an_unwritable_result_is_refused_first(tmp_path):
    with pytest.raises(UserError, match="Cannot write"):
        throughput.main(["procgen", "--json", str(tmp_path / "missing" / "out.json")])


def test_all_skips_what_lacks_a_package_and_says_so(tmp_path, monkeypatch, capsys):
    def speeds(contenders, _):
        speed = {"rounds": [2.0], "steps_per_sec": spread([2.0]), "program_bytes": 2**20}
        rest = {"compile_sec": 1, "peak_gb": 1, "time_shares": {}}
        return {contender.name: speed | rest for contender in contenders}

    monkeypatch.setattr(scaling, "race", speeds)
    monkeypatch.setitem(sys.modules, "envpool", None)
    for name in throughput.BENCHMARKS.keys() - {"collector", "scaling"}:
        monkeypatch.delitem(throughput.BENCHMARKS, name)
    throughput.main(["all", "--json", str(tmp_path / "all.json")])
    results = json.loads((tmp_path / "all.json").read_text())
    assert "EnvPool cannot be imported" in results["collector"]["skipped"]
    assert "Skipping collector" in capsys.readouterr().err
    rows = results["scaling"]["races"]["CartPole-v1"]["contenders"]
    assert rows["1,024 environments"]["bytes_per_step"] == 32
    assert (tmp_path / "all.png").stat().st_size


def test_the_collectors_stand_in_network_is_the_one_that_acts():
    network = procgen_collector.OnePixel(SyntheticFrames().spec, NetworkSettings(), 4, Kernels())
    state = init_policy(network, jax.random.key(0), False)
    assert list(state.params) == ["scale"]
    assert apply_network(network, state, np.ones((2, 64, 64, 3), np.uint8))[1].shape == (2, 4)


WORKER = """
import json, sys, time
for name, job in json.loads(sys.argv[1]).items():
    time.sleep(job.get("sleep", 0))
    print(json.dumps([name, job["row"]]), flush=True)
"""


def test_the_accelerators_report_keeps_what_ended_and_fails_with_a_check(tmp_path, monkeypatch):
    timed = {"kind": "network", "precision": "float32", "flops_per_step": 5}
    plan = {
        "checks": {
            "wrong": {"row": {"passed": False}},
            "no art": {"absent": "not installed"},
            "crashes": {},
        },
        "network": {
            "peak": timed | {"kind": "peak", "row": {"flops_per_sec": 200}},
            "quick": timed | {"row": {"steps_per_sec": spread([10])}},
            "hangs": {"sleep": 600},
        },
    }
    monkeypatch.setattr(jobs, "plan", lambda *_: plan)
    monkeypatch.setattr(accelerator, "hardware", lambda: ("gpu", ["a GPU"]))
    monkeypatch.setattr(waves, "WORKER", [sys.executable, "-c", WORKER])
    with pytest.raises(RunFailed, match=r"did not pass: wrong, crashes\."):
        accelerator.main(["--minutes", "0.08", "--json", str(tmp_path / "out.json")])
    checks, timings = json.loads((tmp_path / "out.json").read_text())["parts"].values()
    assert checks["crashes"]["skipped"] == "KeyError: 'row'"
    assert timings["quick"]["share_of_peak"] == 0.25
    assert "out of time" in timings["hangs"]["skipped"]


def test_the_main_jobs_arithmetic_is_counted():
    """A 3 x 3 convolution has (3n - 2)² taps inside an image of side n."""
    layers = [(64, 3 * 16), (32, 4 * 16 * 16 + 16 * 32), (16, 5 * 32 * 32), (8, 4 * 32 * 32)]
    forward = 2 * (sum((3 * side - 2) ** 2 * pairs for side, pairs in layers) + 2048 * 256)
    flops = network.count_flops(find("bigfish").preset(None) | {"algo": "ugtc", "env": "bigfish"})
    assert flops["gradient"] == pytest.approx(3 * forward, rel=0.03)
    assert flops["training"] == pytest.approx(10 * forward, rel=0.03)
