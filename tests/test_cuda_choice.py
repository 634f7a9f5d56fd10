"""When the CUDA kernels are used: their trials, the cache of verdicts, and a run's choice."""

import dataclasses
import functools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
import stand_in_trials
from helpers import assert_same_state, rewound

import jaxrl
from benchmarks.accelerator import checks, jobs
from benchmarks.speed.synthetic_frames import SyntheticFrames
from envs.procgen.engine import painter
from envs.procgen.engine.random_scenes import random_scenes
from jaxrl import UserError
from jaxrl.config.factory import make_agent, on_fastest_path
from jaxrl.config.methods import default_config
from jaxrl.kernels import paths
from jaxrl.kernels.cuda import build, trial, trunk, verdicts
from jaxrl.kernels.native.build import BuildError
from jaxrl.kernels.native.trunk import Design
from jaxrl.kernels.paths import Kernels
from jaxrl.networks import impala, kernel_choice
from jaxrl.run.same_kernels import as_on_all_hosts, kernels_so_far
from jaxrl.runners.devices import hosts

XLA, OURS = Kernels("xla", True), Kernels("xla", True, cuda_trunk=True)
DESIGN = Design((19, 21, 3, 16, 32), units=(1, 1))
STAND_IN = "stand_in_trials:in_a_child"
REASONS = {
    "slower": "0.50 times XLA's speed",
    "no better": "1.05 times XLA's speed",
    "busy": "too busy",
    "wrong": "differs from XLA's",
    "crashes": "crashed",
}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """With an `nvcc` and no verdicts."""
    monkeypatch.setattr(verdicts, "cache_dir", lambda _: tmp_path)
    monkeypatch.setattr(verdicts, "_known", {})
    monkeypatch.setattr(build, "toolchain", lambda: "nvcc 13")
    monkeypatch.setattr(build, "multiprocessors", lambda: 132)


@pytest.fixture
def gpu(machine, monkeypatch):
    """Every kernel is of its `kind` on it. `trials` counts them, and they need no child."""
    gpu = SimpleNamespace(kind="good", trials=0)

    def in_child(*_):
        gpu.trials += 1
        if gpu.kind == "crashes":
            return trial.Verdict.trouble("its check crashed")
        return trial.judge(stand_in_trials.made_up(gpu.kind))

    monkeypatch.setattr(verdicts, "_in_child", in_child)
    monkeypatch.setattr(trial, "seconds", lambda work: work())
    as_gpu = SimpleNamespace(default_backend=lambda: "gpu")
    monkeypatch.setattr(paths, "jax", as_gpu)
    monkeypatch.setattr(build, "has_gpu", lambda: True)
    monkeypatch.setattr(build, "load", lambda _, ways, *__: (mock.Mock(), ways))
    return gpu


def placed_agent(before=None, **settings):
    """As a new process would choose."""
    verdicts._known.clear()
    config = default_config("ugtc").override(settings)
    return on_fastest_path(config, make_agent(config, SyntheticFrames()), before=before)


def chosen(before=None, **settings):
    agent, notice = placed_agent(before, **settings)
    return agent.network.kernels, notice


def later(monkeypatch, hours):
    monkeypatch.setattr(verdicts, "time", SimpleNamespace(time=lambda: time.time() + 3600 * hours))


def test_a_kernel_that_agrees_and_wins_is_used_and_tried_once(gpu):
    assert chosen() == chosen() == chosen(kernels="native") == (OURS, None)
    assert (gpu.trials, str(OURS)) == (1, "native CUDA kernel, bfloat16")


@pytest.mark.parametrize("kind", REASONS)
def test_any_other_gives_way_with_a_reason_and_native_insists_only_on_a_right_one(gpu, kind):
    gpu.kind = kind
    kernels, notice = chosen()
    assert kernels == XLA
    assert REASONS[kind] in notice
    if kind in ("wrong", "crashes"):
        with pytest.raises(UserError, match=REASONS[kind]):
            chosen(kernels="native")
    else:
        assert chosen(kernels="native") == (OURS, None)


def test_there_is_no_trial_where_the_trunk_is_not_wanted_or_does_not_serve(gpu, monkeypatch):
    monkeypatch.setenv("JAXRL_CUDA_KERNELS", "1")  # Programs that still set it.
    assert chosen(kernels="xla") == chosen(deterministic=True) == (XLA, None)
    assert chosen(precision="float32") == (Kernels("xla"), None)
    for other in {"channels": [64]}, {"patch_size": 2}, {"block_norm": True}:
        assert chosen(**other) == (XLA, None)
        with pytest.raises(UserError, match="16 or 32 channels"):
            chosen(kernels="native", **other)
    network = placed_agent(kernels="xla")[0].network
    assert kernel_choice.choose_kernels(network, training=False) == (XLA, None)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert chosen() == (XLA, None)  # As for `make_train`.
    assert gpu.trials == 0


def test_without_nvcc_xla_runs_and_says_why(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(verdicts, "_known", {})
    monkeypatch.setattr(build, "has_gpu", lambda: True)
    monkeypatch.setattr(build, "capability", lambda: "9.0")
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    monkeypatch.setenv("PATH", "")
    assert chosen() == (XLA, "The CUDA trunk is not used (no nvcc), so XLA's runs.")
    assert checks.resume({"kernels": "native"}) == {"absent": "no nvcc"}
    monkeypatch.setattr(build, "capability", lambda: "7.5")
    assert "capability is under 8.0" in chosen()[1]


def test_a_kernel_that_has_won_but_no_longer_builds_gives_way(gpu, monkeypatch):
    monkeypatch.setattr(build, "load", mock.Mock(side_effect=BuildError("no g++")))
    assert chosen() == (XLA, "The CUDA trunk is not used (no g++), so XLA's runs.")


@pytest.mark.parametrize(
    ("kind", "hours"), [("busy", 2), ("crashes", 2), ("slower", 200), ("wrong", 200)]
)
def test_a_trouble_is_kept_for_an_hour_and_a_finding_for_a_week(gpu, monkeypatch, kind, hours):
    gpu.kind = kind
    chosen()
    gpu.kind = "good"
    later(monkeypatch, hours / 4)
    assert chosen()[0] == XLA
    later(monkeypatch, hours)
    assert chosen()[0] == OURS


def test_a_kernel_that_is_needed_is_tried_again_at_once_after_a_trouble(gpu):
    gpu.kind = "crashes"
    assert not verdicts.verdict(STAND_IN).agrees
    gpu.kind = "good"
    assert not verdicts.verdict(STAND_IN).agrees
    assert verdicts.verdict(STAND_IN, needed=True).agrees


def test_other_shapes_software_or_hardware_or_a_damaged_file_mean_a_new_trial(
    gpu, monkeypatch, tmp_path
):
    def is_tried(**settings):
        before = gpu.trials
        assert chosen(**settings)[0] == OURS
        return gpu.trials > before

    assert is_tried()
    (file,) = tmp_path.glob("*.json")
    file.write_text(file.read_text()[:30])
    assert is_tried()
    assert is_tried(channels=[16, 16])
    (sources := tmp_path / "kernels" / "cuda").mkdir(parents=True)
    for change in [
        (build, "toolchain", lambda: "nvcc 14"),
        (build, "multiprocessors", lambda: 60),
        (jax, "__version__", "9"),
        (build, "SOURCES", sources),
    ]:
        monkeypatch.setattr(*change)
        assert is_tried()
        assert not is_tried()
    (sources / "layer.cu").write_text("// Another")
    assert is_tried()


def test_runs_that_start_together_share_one_trial(gpu, monkeypatch):
    in_child = verdicts._in_child
    monkeypatch.setattr(verdicts, "_in_child", lambda *x: time.sleep(0.1) or in_child(*x))
    with ThreadPoolExecutor(3) as runs:
        assert all(found.wins for found in runs.map(verdicts.verdict, [STAND_IN] * 3))
    assert gpu.trials == 1


def test_a_resume_keeps_its_trunk_whatever_the_timings_say(gpu):
    assert chosen(XLA) == (XLA, None)
    assert gpu.trials == 0
    gpu.kind = "slower"
    assert chosen(OURS) == chosen(OURS, deterministic=True) == (OURS, None)
    assert chosen(OURS, kernels="xla") == (XLA, None)
    assert chosen(XLA, kernels="native") == (OURS, None)


def test_a_resume_chooses_anew_after_a_cpu_and_goes_on_without_a_trunk_that_fails(gpu):
    assert chosen(Kernels("native", True)) == (OURS, None)
    gpu.kind = "wrong"
    kernels, notice = chosen(OURS, channels=[16])
    assert kernels == XLA
    assert "differs" in notice


def test_the_kernels_of_every_stored_run_are_read():
    runs = [x.parent for x in Path(__file__).parent.glob("fixtures/format-*/*/checkpoints")]
    assert {kernels_so_far(run) for run in runs} == {Kernels("portable"), Kernels("xla")}


@pytest.mark.slow
def test_a_run_resumes_to_the_same_bits_where_its_trunk_no_longer_wins(gpu, monkeypatch, tmp_path):
    def stand_in(layers, images, design):  # Rounds otherwise than XLA's bfloat16.
        return impala._blocks(layers, jnp.float32(images), Kernels("xla"), design)

    monkeypatch.setattr(trunk, "trunk", stand_in)
    settings = {"num_envs": 2, "num_steps": 2, "num_minibatches": 1, "epochs": 1, "channels": [16]}
    settings |= {"block_units": [1], "image_features": 8, "checkpoint_interval": 4}
    train = functools.partial(jaxrl.train, SyntheticFrames(), eval_episodes=0, total_steps=8)
    assert train(run_dir=tmp_path / "whole", **settings)["kernels"] == "native"
    gpu.kind = "slower"
    monkeypatch.setattr(build, "multiprocessors", lambda: 60)
    verdicts._known.clear()
    resumed = rewound(tmp_path / "whole", tmp_path / "resumed", 4)
    assert (train(resume=resumed)["kernels"], gpu.trials) == ("native", 2)
    assert_same_state(resumed, tmp_path / "whole")


def test_all_hosts_give_up_the_trunk_if_one_does(gpu, monkeypatch):
    agent, _ = placed_agent()
    monkeypatch.setattr(hosts, "exchange", lambda own: [own, own])
    assert as_on_all_hosts(agent, None) == (agent, None)
    monkeypatch.setattr(hosts, "exchange", lambda own: [own, [False, "No nvcc."]])
    agent, notice = as_on_all_hosts(agent, None)
    assert (agent.network.kernels, notice) == (XLA, "All hosts follow process 1: No nvcc.")


@pytest.mark.parametrize("kind", ["good", "slower", "wrong", "several hosts"])
def test_the_painter_is_chosen_once_while_tracing(gpu, monkeypatch, kind):
    gpu.kind, said = kind, []
    monkeypatch.setattr(painter, "_say_once", functools.cache(said.append))
    monkeypatch.setattr(painter.native, "load", lambda: "painter")
    monkeypatch.setattr(painter, "by_whole_frames", lambda *_: jnp.zeros((64, 64, 3), jnp.uint8))
    monkeypatch.setattr(jax, "process_count", lambda: 1 + (kind == "several hosts"))
    for count in (1, 2):
        traced = jax.jit(jax.vmap(painter.paint, (None, 0))).trace(*random_scenes(count))
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert ("custom_call @forward" in text) == (kind == "good")
    assert gpu.trials == (kind != "several hosts")
    assert [REASONS.get(kind, kind) in line for line in said] == [True] * (kind != "good")


def test_the_child_gets_the_parents_own_gpu_and_reserves_no_memory(monkeypatch):
    device = SimpleNamespace(platform="gpu", local_hardware_id=1)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.01")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert verdicts._child_variables(device)["CUDA_VISIBLE_DEVICES"] == "1"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-abc")
    found = verdicts._child_variables(device)
    assert (found["CUDA_VISIBLE_DEVICES"], found["JAX_PLATFORMS"]) == ("GPU-abc", "cuda")
    assert found["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" not in found


@pytest.mark.slow
@pytest.mark.usefixtures("machine")
def test_a_real_child_answers_alone_from_a_users_project(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("jaxrl.py").write_text("raise SystemExit(1)")
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "127.0.0.1:1")
    assert verdicts.verdict(STAND_IN, "good", "report") == trial.Verdict(True, True, speedup=2)
    variables, joined = json.loads(Path("report").read_text())
    assert (variables["XLA_PYTHON_CLIENT_PREALLOCATE"], joined) == ("false", False)


@pytest.mark.slow
@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize(
    ("kind", "reason"), [("crashes", "crashed: Kill"), ("hangs", "not end"), ("full", "no memory")]
)
def test_a_real_childs_trouble_is_a_verdict(monkeypatch, kind, reason):
    if kind == "hangs":
        monkeypatch.setattr(verdicts, "TIME_LIMIT", 5)
    found = verdicts.verdict(STAND_IN, kind)
    assert (found.agrees, found.wins, found.settled) == (False, False, False)
    assert reason in found.reason


@pytest.mark.slow
@pytest.mark.usefixtures("compiler", "machine")
@pytest.mark.parametrize(
    "real",
    [(kernel_choice.TRUNK_TRIAL, DESIGN, 2), (painter.PAINTER_TRIAL, 2)],
    ids=["trunk", "painter"],
)
def test_our_kernels_pass_their_real_trials_in_a_child(real):
    found = verdicts.verdict("stand_in_trials:emulated", *real)
    assert found.agrees, found.reason


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "features", "acting", "a bias", "nan"])
def test_the_trunks_trial_finds_a_fault(monkeypatch, fault):
    def faulty(layers, images, design):
        *rest, (kernel, bias) = layers
        if fault in ("a bias", "nan"):  # In its gradient alone.
            none = bias - jax.lax.stop_gradient(bias)
            bias += 0.2 * none if fault == "a bias" else 0 * jnp.sqrt(none)
        z = impala._blocks([*rest, (kernel, bias)], jnp.float32(images), Kernels("xla"), design)
        return z * (1.05 if fault == ("acting" if len(images) == 1 else "features") else 1)

    monkeypatch.setattr(trunk, "trunk", faulty)
    design = dataclasses.replace(DESIGN, shape=DESIGN.shape[:4], units=(1,))
    assert kernel_choice.trunk_trial(design, 4).agrees == (fault is None)


@pytest.mark.slow
def test_the_painters_trial_finds_one_wrong_bit(monkeypatch):
    def faulty(texels, scene):
        frame = painter.by_whole_frames(texels, scene)
        return frame.at[5, 5, 0].set(frame[5, 5, 0] ^ 1)

    monkeypatch.setattr(painter, "in_cuda", faulty)
    assert not painter.painter_trial(1).agrees


def test_a_gpus_benchmark_checks_and_times_both_trunks(monkeypatch):
    monkeypatch.setattr(jobs, "count_flops", lambda _: {"training": 1, "gradient": 1})
    monkeypatch.setattr(jobs, "_absence", lambda _: {})
    monkeypatch.setattr(jobs, "_gymnax", lambda *_: {"env": "any", "total_steps": 1})
    monkeypatch.setattr(jobs, "_has_pytorch", lambda _: False)
    for platform, expected in {"gpu": {"xla", "native"}, "tpu": {"xla"}}.items():
        plan = jobs.plan(False, platform, "")
        for part in ("checks", "network", "main"):
            assert {job["kernels"] for job in plan[part].values() if "kernels" in job} == expected
