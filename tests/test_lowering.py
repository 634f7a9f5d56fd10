"""What an accelerator's compiler would be given, read on a CPU."""

import re

import jax
import numpy as np
import pytest
from jaxprs import equations, read_by_the_host
from probes import Counter, OnHost, configure, trainer_for

import envs
from jaxrl import Transitions, make_train
from jaxrl.backend import platforms, program
from jaxrl.config.methods import ALGORITHMS, default_config
from jaxrl.kernels.paths import Kernels
from jaxrl.parts.demonstrations import file
from jaxrl.parts.estimators.gae import gae
from jaxrl.run.training import make_request
from jaxrl.runners.play.evaluation import Evaluator

pytestmark = pytest.mark.usefixtures("compiled_on_use")

PIXELS = {"channels": (16,), "image_features": 8}
JOBS = {
    "ppo": ("Pendulum-v1", {}),
    "ppo-rnn": ("CartPole-v1", {"num_seeds": 2}),
    "ugtc": ("bigfish", {"num_envs": 8, "num_steps": 8, **PIXELS}),
    "ppg": ("CartPole-v1", {"optimiser": "soap"}),
    "dcpg": ("CartPole-v1", {}),
    "plr": ("maze", {"num_envs": 8, "num_steps": 8, **PIXELS}),
    "drac": ("bigfish", {"num_envs": 8, "num_steps": 8, **PIXELS}),
    "plr-drac": ("racer", {"num_envs": 4, "unread_parts": (), **PIXELS}),
    "a2c": ("racer", {"num_envs": 4, **PIXELS}),
    "dqn": ("Breakout-MinAtar", {"prioritised": True}),
    "pqn": ("CartPole-v1", {}),
    "sac": ("Pendulum-v1", {"num_seeds": 2}),
    "td3": ("Pendulum-v1", {}),
    "bc": (None, {}),
    "dt": (None, {"transformer_layers": 1}),
}


def default_trainer(algo, env, **settings):
    return trainer_for(make_request(env, algo, settings).config, env, Kernels())


def test_every_agent_has_a_job():
    assert JOBS.keys() >= ALGORITHMS.keys()


@pytest.mark.parametrize("algo", JOBS)
@pytest.mark.slow
def test_every_program_lowers_for_cuda_and_tpu_with_nothing_of_the_cpu(algo, tmp_path):
    name, settings = JOBS[algo]
    options = {"engine": "jax"} if algo == "plr" else {}
    env = envs.make(name, **options) if name else OnHost(Counter())
    if not name:
        episode = file.Episode(np.arange(6), None, np.ones(6, int), np.ones(6))
        file.write(tmp_path / "data", env, [episode])
        settings = settings | {"data": str(tmp_path / "data")}
    trainer = trainer_for(default_config(algo).override(settings), env, Kernels("xla", True))
    player = trainer.agent.network, trainer.policy_shapes
    evaluator = Evaluator(*player, env, 2, True, settings.get("num_seeds", 1))
    for each in [*trainer.programs, evaluator.program]:
        for platform in ("cuda", "tpu"):
            text = each.traced.lower(lowering_platforms=(platform,)).as_text()
            calls = set(re.findall(r"custom_call @(\w+)", text))
            assert not [call for call in calls if re.search("jaxrl|lapack|callback", call)]
            assert not re.search(r"stablehlo\.(send|recv|infeed|outfeed)", text)
            if "channels" not in settings:  # Pools and painters need them.
                assert "optimization_barrier" not in text
            products = re.findall(r"stablehlo\.(?:dot_general|convolution).*f32>, .*", text)
            assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("algo", "name", "settings"),
    [
        ("ppo", "CartPole-v1", {}),
        ("ugtc", "Breakout-MinAtar", {"num_seeds": 2}),
        ("ppo", "racer", {}),
        ("dqn", "CartPole-v1", {}),
        ("pqn", "Breakout-MinAtar", {}),
        ("td3", "Pendulum-v1", {}),
    ],
)
def test_a_default_rollout_has_no_branch_for_the_host_to_read(algo, name, settings):
    trainer = default_trainer(algo, envs.make(name), **settings)
    assert read_by_the_host(trainer) == []
    if algo == "dqn":
        assert read_by_the_host(trainer, "cpu") == ["while", "while"]


@pytest.mark.slow
def test_td3_learns_the_same_when_it_discards_the_steps_that_are_not_due(monkeypatch):
    def trained():
        sizes = {"num_steps": 12, "total_steps": 12, "learning_starts": 4, "replay_size": 16}
        training = make_train("Pendulum-v1", "td3", head_sizes=(8,), batch_size=4, **sizes)
        return jax.jit(training.run)(jax.random.key(0))[0].agent

    skipping = trained()
    monkeypatch.setattr(platforms, "by_platform", lambda *x, cpu, accelerator: accelerator(*x))
    discarding = trained()
    assert skipping.steps_learnt > 4
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), skipping, discarding)


def test_a_cpus_remedies_stay_on_the_cpu():
    traced = trainer_for(configure(), Counter(), Kernels()).programs[-1].traced
    cpu, cuda = (
        {e.primitive.name for e, _ in equations(traced.jaxpr.jaxpr, platform)}
        for platform in ("cpu", "cuda")
    )
    assert "optimization_barrier" in cpu - cuda
    assert "sort" in cuda - cpu


def test_gae_is_unrolled_on_an_accelerator():
    jaxpr = jax.make_jaxpr(lambda x: gae(Transitions(*[x] * 6), x, x, 0.9))(np.zeros((32, 2))).jaxpr
    for platform, unroll in {"cpu": 1, "cuda": platforms.LIGHT_UNROLL}.items():
        scans = [e for e, _ in equations(jaxpr, platform) if e.primitive.name == "scan"]
        assert [scan.params["unroll"] for scan in scans] == [unroll]


def test_a_precision_that_the_user_set_stands():
    with jax.default_matmul_precision("tensorfloat32"):
        traced = trainer_for(configure(), Counter(), Kernels()).programs[-1].traced
    assert "HIGHEST" not in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_deterministic_gives_a_gpu_options_that_xla_knows(monkeypatch):
    asked = []
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(program._compilers, "submit", lambda _, options: asked.append(options))
    for wanted in (False, True):
        with program.repeatable(wanted):
            program.Program(jax.numpy.negative, np.float32(1))
    assert asked == [None, program.REPEATABLE_GPU_OPTIONS]
    assert asked[1]["xla_gpu_per_fusion_autotune_cache_dir"] == ""
    lowered = jax.jit(jax.numpy.negative).lower(1.0)
    assert lowered.compile(asked[1])(1.0) == -1
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option"):
        lowered.compile({"xla_gpu_deterministic": True})
