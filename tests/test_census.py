"""The census's accounting, on programs small enough to count by hand, and what it led to."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import configure, trainer_for

import envs
from benchmarks.census import counts, jobs
from benchmarks.census.__main__ import main
from jaxrl.backend.bundles import Bundle
from jaxrl.backend.hoisting import hoisted
from jaxrl.config.methods import ALGORITHMS
from jaxrl.kernels.paths import Kernels
from jaxrl.support.errors import UserError

PROGRAM = """
%store (rows: f32[100,10], table: u8[1000], at: s32[]) -> f32[100,10] {
  %rows = f32[100,10]{1,0} parameter(0)
  %table = u8[1000]{0} parameter(1)
  %at = s32[] parameter(2)
  %twice = u8[1000]{0} add(%table, %table)
  %some = u8[10]{0} dynamic-slice(%twice, %at), dynamic_slice_sizes={10}
  %row = f32[1,10]{1,0} convert(%some)
  ROOT %stored = f32[100,10]{1,0} dynamic-update-slice(%rows, %row, %at, %at)
}

%asks (x: pred[]) -> pred[] {
  %x = pred[] parameter(0)
  ROOT %y = pred[] copy(%x)
}

%resets (x: bf16[8]) -> bf16[8] {
  %x = bf16[8]{0} parameter(0)
  ROOT %y = bf16[8]{0} copy(%x)
}

%step (a: f32[100,10]) -> f32[100,10] {
  %a = f32[100,10]{1,0} parameter(0)
  %b = u8[1000]{0} constant({...})
  %c = s32[] constant(0)
  %late = bf16[8]{0} while(%c), condition=%asks, body=%resets, metadata={op_name="environment/late_reset/while"}
  ROOT %d = f32[100,10]{1,0} fusion(%a, %b, %c), kind=kLoop, calls=%store
}

ENTRY %main (x: bf16[50]) -> f32[100,10] {
  %x = bf16[50]{0} parameter(0)
  %conv = (bf16[25]{0}, u8[4096]{0}) custom-call(%x, %x), custom_call_target="__cudnn$convForward", metadata={op_name="jit(f)/update/conv"}
  %art = u32[1000]{0} constant({...})
  %frame = u8[30]{0} custom-call(%art, %x), custom_call_target="jaxrl_painter_forward", metadata={op_name="paint/ffi_call"}
  %sum = bf16[50]{0} all-reduce-start(%x), metadata={op_name="jit(f)/update/psum"}
  %if = bf16[8]{0} conditional(%x), true_computation=%resets, false_computation=%asks, metadata={op_name="observe/cond"}
  %case = bf16[8]{0} conditional(%x), branch_computations={%asks, %asks, %resets}, metadata={op_name="act/cond"}
  %done = bf16[50]{0} all-reduce-done(%sum)
  ROOT %loop = f32[100,10]{1,0} while(%x), condition=%asks, body=%step, metadata={op_name="jit(f)/rollout/while"}, backend_config={"known_trip_count":{"n":"7"}}
}
"""  # noqa: E501


def test_a_program_is_counted_as_by_hand():
    found = counts.count(PROGRAM)
    assert found == {
        "update": {"launches": 2, "bytes": (2 * 100 + 50) + 2 * 100, "collectives": 1},
        "rollout": {"launches": 7, "bytes": 7 * (10 + 4 + 40)},
        "environment": {"launches": 7, "bytes": 7 * 2, "waits": 7},
        "observe": {"launches": 2, "bytes": 32 + 2, "waits": 1},
        "act": {"launches": 3, "bytes": 2 + 2 + 32, "waits": 1},
        "late_reset": {"launches": 7, "bytes": 7 * 32},
        "paint": {"launches": 1, "bytes": (30 + 100) + 30},
    }
    assert counts.modelled_seconds(found) == pytest.approx(22 * 2e-6 + 9 * 20e-6 + 1072 / 3e12)


def test_every_agent_is_in_the_census():
    assert {job.algo for job in jobs.all_jobs().values()} >= ALGORITHMS.keys()


@pytest.mark.parametrize("text", ["my notes", "[1, 2]", '{"command": "other", "jobs": {}}'])
def test_a_file_that_is_no_census_is_refused_and_kept(text, tmp_path):
    (path := tmp_path / "mine.json").write_text(text)
    with pytest.raises(UserError, match="other than a census"):
        main(["--only", "CartPole-v1-ppo", "--json", str(path)])
    assert path.read_text() == text


@pytest.mark.parametrize("flag", ["--json", "--hlo"])
def test_a_place_that_cannot_be_written_is_refused_at_once(flag, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot write"):
        main(["--only", "CartPole-v1-ppo", flag, str(tmp_path / "file" / "inside")])


@pytest.fixture
def as_for_a_gpu(monkeypatch):
    def begin():
        for module in ("backend.bundles", "backend.hoisting", "networks.actor_critic"):
            monkeypatch.setattr(f"jaxrl.{module}.launches_kernels", lambda: True)

    return begin


def test_a_bundle_gives_back_every_bit(as_for_a_gpu):
    as_for_a_gpu()
    small = [np.float32([np.nan, -0.0, 1e-45]), np.int32([[-1, 2]] * 3), np.ones(3, bool)]
    small += [np.zeros((3, 2, 2), bool), np.float32(2), np.zeros((3, 0), np.float32)]
    bundle = Bundle.of((small, np.zeros((3, 10_000), np.float32), jax.random.key(0)))
    assert [x.shape for x in bundle.arrays] == [(3, 3), (3, 5), (), (3, 0), (3, 10_000), ()]
    for found, expected in zip(bundle.opened()[0], small, strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert np.asarray(found).tobytes() == expected.tobytes()


def test_only_what_is_constant_and_small_leaves_the_loop(as_for_a_gpu):
    as_for_a_gpu()

    def run(weight, rows):
        step = hoisted(lambda x: x * jnp.exp(weight) + jnp.broadcast_to(weight, (3, 2)), rows[0])
        return jax.lax.map(step, rows)

    inputs = jnp.array([0.0, 1.0]), jnp.ones((4, 3, 2))
    outside = [equation.primitive.name for equation in jax.make_jaxpr(run)(*inputs).eqns]
    assert "exp" in outside
    assert "mul" not in outside
    np.testing.assert_allclose(run(*inputs), np.broadcast_to([1, np.e + 1], (4, 3, 2)), 1e-6)


@pytest.mark.parametrize(
    ("algo", "name", "settings"),
    [
        ("ppo", "CartPole-v1", {"recurrent": True}),
        ("ugtc", "CartPole-v1", {"layer_norm": True}),
        ("dqn", "CartPole-v1", {"num_seeds": 2}),
        (
            "plr",
            "maze",
            {
                "channels": (16,),
                "block_units": (0,),
                "image_features": 8,
                "num_steps": 8,
                "num_envs": 4,
                "epochs": 1,
            },
        ),
        ("ppo", "pyre", {}),
    ],
)
@pytest.mark.slow
def test_a_rollout_that_is_traced_for_a_gpu_is_the_same(as_for_a_gpu, algo, name, settings):
    env = envs.make(
        name, **({"engine": "jax", "distribution_mode": "easy"} if algo == "plr" else {})
    )
    if env.costly_reset:
        env.steps_for_each_reset = 1000  # So that some resets come late.

    def trained():
        trainer = trainer_for(configure(algo, **settings), env, Kernels())
        state = trainer.advance(trainer.advance(trainer.start(1))[0])[0]
        return jax.tree.leaves((state.env, state.agent.policy))

    expected = trained()
    as_for_a_gpu()
    jax.clear_caches()
    for found, wanted in zip(trained(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-6)
