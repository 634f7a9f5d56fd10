"""Opening, refusing and sharing accelerators, with stand-ins for the driver and JAX's plugin."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import pytest
from helpers import TINY, words_of
from probes import Counter
from processes import from_the_shell
from stand_ins import Machine

import jaxrl
from jaxrl import UserError
from jaxrl.runners.devices import hosts, sharing
from jaxrl.runners.devices.selection import select_device
from train import evaluate, record, study

pytestmark = pytest.mark.skipif(
    'os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/accel0")', reason="a real device"
)

RUN = Path(__file__).parent / "fixtures" / "format-3" / "td3"
STUDY = "envs: [CartPole-v1]\nmethods:\n  PPO: {algo: ppo}\n"
PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
PLUGINS = {
    "busy": """
import os, sys
from jax._src import hardware_utils, xla_bridge

def start():
    print("opened", os.environ.get("CUDA_VISIBLE_DEVICES"), file=sys.stderr)
    raise RuntimeError("CUDA_ERROR_DEVICE_UNAVAILABLE")

def initialize():
    hardware_utils.has_visible_nvidia_gpu = lambda: True
    xla_bridge.register_backend_factory("cuda", start, priority=500, fail_quietly=False)
""",
    "old": """
def initialize():
    raise RuntimeError("cuInit(0) failed: CUDA_ERROR_INSUFFICIENT_DRIVER")
""",
}


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    before = jax.config.jax_platforms
    jax.devices()
    jax.config.update("jax_platforms", None)
    with mock.patch.dict(os.environ), monkeypatch.context() as patch:
        os.environ.pop(PREALLOCATE, None)
        yield Machine(tmp_path, patch)
    jax.config.update("jax_platforms", before)
    sharing._locks.close()


def install_plugin(folder, kind):
    """For the processes that are started from now on."""
    (folder / "jax_plugins").mkdir()
    (folder / "jax_plugins" / "xla_cuda13.py").write_text(PLUGINS[kind])
    (folder / "jax_cuda13_plugin.py").touch()
    os.environ["PYTHONPATH"] += f"{os.pathsep}{folder}"


def test_a_gpu_without_its_plugin_stops_a_run_before_it_makes_a_folder(machine, tmp_path):
    machine.with_gpus("550.54")
    with pytest.raises(UserError, match=r"has a GPU.*JAX says: Unknown backend.*`cuda12` extra"):
        jaxrl.train(Counter(), run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_so_does_a_tpu(machine):
    machine.with_pci_device("0x1ae0", "0x005e")
    with pytest.raises(UserError, match=r"has a TPU.*JAX says: .*tpu.*--device cpu"):
        select_device("auto")


@pytest.mark.parametrize(
    ("variables", "stops"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, False),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, False),
        ({"CUDA_VISIBLE_DEVICES": "0"}, True),
        ({"SLURM_JOB_ID": "7"}, False),
        ({"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "NoDevFiles"}, False),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "2"}, True),
    ],
)
def test_only_a_gpu_that_is_the_runs_own_stops_it(variables, stops, machine):
    machine.with_gpus()
    os.environ.update(variables)
    with pytest.raises(UserError) if stops else contextlib.nullcontext():
        select_device("auto")


def test_the_cpu_may_be_asked_for(machine):
    machine.with_gpus()
    select_device("cpu")
    assert jax.config.jax_platforms == "cpu"  # As JAX_PLATFORMS=cpu leaves it.
    select_device("auto")


def test_a_full_device_is_a_refusal(monkeypatch):
    def allocate(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jaxrl.run.training.as_first_read", allocate)
    with pytest.raises(UserError, match=r"memory is full\. JAX says: RESOURCE_EXHAUSTED"):
        jaxrl.train(Counter())


def test_a_slice_is_told_of_the_flag(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(UserError, match="--distributed"):
        jaxrl.train(Counter())


def test_claims_fill_the_gpus_evenly_and_end_with_their_holder(machine, tmp_path):
    machine.with_gpus(used=(60_000, 0, 0))
    os.environ["JAXRL_CACHE"] = str(tmp_path)

    def claim(count=1):
        sharing.claim_gpus(count)
        return os.environ.pop("CUDA_VISIBLE_DEVICES")

    assert [claim() for _ in range(5)] == ["GPU-1", "GPU-2", "GPU-0", "GPU-1", "GPU-2"]
    assert claim(2) == "GPU-0,GPU-1"
    assert os.environ[PREALLOCATE] == "false"
    sharing._locks.close()
    assert claim() == "GPU-1"
    os.environ["CUDA_VISIBLE_DEVICES"] = "2,0"
    assert claim() == "2"


@pytest.mark.parametrize(
    ("settings", "taken"), [("{}", "GPU-0"), ("{num_devices: 2}", "GPU-0,GPU-1")]
)
def test_a_cell_claims_its_gpus_before_jax_starts(settings, taken, machine, tmp_path):
    machine.with_gpus(used=(0, 0, 0))
    os.environ["JAXRL_CACHE"] = str(tmp_path)
    (file := tmp_path / "study.yaml").write_text(f"{STUDY}settings: {settings}\n")
    with pytest.raises(UserError, match="has a GPU"):
        study.main([str(file), "--cell", "0", "--out", str(tmp_path / "out")])
    assert os.environ["CUDA_VISIBLE_DEVICES"] == taken


@pytest.mark.parametrize(
    ("main", "words"), [(evaluate.main, [RUN]), (record.main, ["data", "--policy", RUN])]
)
def test_playing_takes_only_the_memory_that_it_needs(main, words, machine):
    machine.with_gpus()
    with pytest.raises(UserError, match="has a GPU"):
        main(list(map(str, words)))
    assert os.environ[PREALLOCATE] == "false"


@pytest.mark.parametrize(("process", "taken"), [(0, "a,b"), (1, None), (2, "c,d")])
def test_processes_split_only_the_gpus_of_their_own_machine(process, taken, monkeypatch):
    seen = [{"machine": list(x), "gpus": list(x)} for x in ("abcd", "ef", "abcd")]
    store = mock.Mock(blocking_key_value_get=lambda key, _: json.dumps(seen[int(key[-1])]))
    state = mock.Mock(client=store, process_id=process, num_processes=3)
    monkeypatch.setattr(hosts, "global_state", state)
    hosts.split_gpus()
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == taken


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpus", "expected"),
    [(4, ["opened GPU-0,GPU-1", "opened GPU-2,GPU-3"]), (1, ["2 processes share 1 GPU"] * 2)],
)
def test_two_real_processes_split_them(gpus, expected, machine, tmp_path):
    machine.with_gpus(used=[0] * gpus)
    install_plugin(tmp_path, "busy")
    with socket.create_server(("127.0.0.1", 0)) as free:
        words = f"-m train.ppo --coordinator 127.0.0.1:{free.getsockname()[1]} --num-processes 2"
    command = [sys.executable, *words.split(), "--process-id"]
    pair = [subprocess.Popen([*command, i], stderr=subprocess.PIPE, text=True) for i in "01"]
    try:
        for process, text in zip(pair, expected, strict=True):
            assert text in process.communicate(timeout=200)[1]
            assert process.returncode == 2
    finally:
        for process in pair:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plugin", "driver", "words", "parts"),
    [
        ("busy", "580.1", (), ("DEVICE_UNAVAILABLE", "busy or full")),
        ("busy", "580.1", ("--device", "cuda"), ("DEVICE_UNAVAILABLE", "busy or full")),
        ("old", "580.1", (), ("INSUFFICIENT_DRIVER", "extra again")),
        ("old", "470.1", (), ("INSUFFICIENT_DRIVER", "Update the driver")),
    ],
)
def test_a_command_gives_jaxs_reason_and_a_remedy(plugin, driver, words, parts, machine, tmp_path):
    machine.with_gpus(driver)
    install_plugin(tmp_path, plugin)
    done = from_the_shell("train.ppo", *words, cwd=tmp_path)
    (line,) = (x for x in done.stderr.splitlines() if not x.startswith("opened"))
    assert done.returncode == 2
    assert all(part in line for part in parts), line


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "study study.yaml --status",
        "study study.yaml --slurm",
        "study on-cpu.yaml --cell 0",
        "ppo --env CartPole-v1 --device cuda --help",
        "ppo --env CartPole-v1 --describe-only",
        "describe --env CartPole-v1 --num-steps 2",
        f"evaluate {RUN} --help",
        f"record data --policy {RUN} --episodes 1 --device cpu",
        f"export {RUN} --out exported --formats stablehlo",
        f"report {RUN} --out report",
    ],
    ids=lambda words: words.replace(str(RUN), "RUN"),
)
def test_these_leave_the_device_alone(words, machine, tmp_path):
    machine.with_gpus()
    install_plugin(tmp_path, "busy")
    (tmp_path / "study.yaml").write_text(STUDY)
    settings = json.dumps(TINY | {"total_steps": 64, "device": "cpu"})
    (tmp_path / "on-cpu.yaml").write_text(f"{STUDY}num_seeds: 1\nsettings: {settings}\n")
    done = from_the_shell("jaxrl", *words.split(), cwd=tmp_path)
    assert (done.returncode, "opened" in done.stderr) == (0, False), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("plugin", PLUGINS)
def test_hidden_gpus_leave_a_run_on_the_cpu_with_no_traceback(plugin, machine, tmp_path):
    machine.with_gpus()
    install_plugin(tmp_path, plugin)
    words = words_of(TINY | {"env": "CartPole-v1", "total_steps": 64})
    done = from_the_shell("train.ppo", *words, cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, "CUDA_ERROR" in done.stderr) == (0, False), done.stderr


MAKES_AND_TRAINS = f"""
import jax, jaxrl
from jax._src.xla_bridge import backends_are_initialized
from jaxrl import envs
from envs.adapters.gymnax_ids import IDS

jobs = [(name, {{}}) for name in IDS if "MNIST" not in name]
jobs += [(name, {{}}) for name in ("racer", "pyre", "slither", "CartPole-v1,CartPole-v1")]
jobs += [("bigfish", {{"engine": "jax"}}), ("DeepSea-bsuite", {{"size": 5}})]
early = [envs.make(name, **options) for name, options in jobs]
assert not backends_are_initialized()
jaxrl.train(early[0], device="cpu", **{TINY | {"total_steps": 64}})
for env, (name, options) in zip(early, jobs):
    late = envs.make(name, **options)
    assert env.spec == late.spec, name
    assert env.steps_between_time_limits == late.steps_between_time_limits, name
    if name in ("Snake-misc", "FrozenLake-misc", "DeepSea-bsuite"):
        def play(env):
            step = lambda key, action: env.step(key, env.reset(key)[0], action)
            return jax.jit(step)(jax.random.key(0), 1)
        assert jax.tree.all(jax.tree.map(lambda a, b: (a == b).all(), play(env), play(late)))
"""


@pytest.mark.slow
def test_making_an_environment_leaves_the_choice_of_device_open(machine, tmp_path):
    machine.with_gpus()
    install_plugin(tmp_path, "busy")
    (tmp_path / "script.py").write_text(MAKES_AND_TRAINS)
    done = from_the_shell("script", cwd=tmp_path)
    assert (done.returncode, "opened" in done.stderr) == (0, False), done.stderr
