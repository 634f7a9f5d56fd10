import sys
import warnings

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from probes import Corridor, configure

import envs
from envs.adapters import suites
from envs.adapters.gymnasium_view import GymnasiumView
from envs.adapters.gymnax_ids import CONTINUOUS, IDS
from envs.adapters.lazy_imports import import_deferring
from jaxrl import Box, Spec, UserError
from jaxrl.backend.hashed_random import hashing_key
from jaxrl.config.factory import make_agent
from jaxrl.kernels.paths import Kernels
from jaxrl.runners.checks.environment import check_declarations
from jaxrl.runners.compiled import vector_env as batch_module
from jaxrl.runners.compiled.scanned import ScannedRunner
from jaxrl.runners.compiled.vector_env import VectorEnv
from jaxrl.runners.pools import open_pool


def test_ids_are_gymnaxs():
    assert sorted(IDS) == sorted(gymnax.registered_envs)


@pytest.mark.parametrize("name", [name for name in IDS if "MNIST" not in name])  # It downloads.
def test_every_environment_fits_its_spec(name):
    env = envs.make(name)
    assert isinstance(env.spec.action, Box) == (name.split("-")[0] in CONTINUOUS)
    check_declarations(env)
    assert Spec.from_json(env.spec.to_json()) == env.spec
    agent, runner = (
        make_agent(configure(num_envs=3, num_steps=2), env, Kernels()),
        ScannedRunner(env),
    )
    _, rollout, _ = jax.eval_shape(
        lambda key: runner.collect(agent, runner.init(agent, key), key, key),
        jax.random.key(0),
    )
    assert rollout.obs.shape == (2, 3, *env.spec.observation.shape)
    assert (rollout.reward.shape, rollout.reward.dtype) == ((2, 3), np.float32)


def test_reset_comes_on_the_same_step():
    pool = open_pool(envs.make("CartPole-v1"), 1, 0)
    pool.reset()
    steps = [pool.step([1]) for _ in range(15)]
    end = next(t for t, step in enumerate(steps) if step.ended[0])
    assert steps[end].terminated[0]
    assert abs(steps[end].final_obs[0, 2]) > 0.2  # The pole has fallen...
    assert np.abs(steps[end].obs).max() <= 0.05  # ...and stands again.
    assert [steps[t].episode_return[0] for t in (end, end + 1)] == [end + 1, 1]


def test_pendulum_is_truncated():
    pool = open_pool(envs.make("Pendulum-v1"), 1, 0)
    pool.reset()
    steps = [pool.step([[0.0]]) for _ in range(201)]
    assert [t for t, step in enumerate(steps) if step.truncated[0]] == [199]
    assert not any(step.terminated[0] for step in steps)


def test_resets_drawn_early_or_late_are_the_same(monkeypatch):
    batch, key = VectorEnv(envs.make("CartPole-v1"), 4), jax.random.key(0)

    def observations():
        def one_step(state, randomness):
            state, step = batch.step(randomness, state, np.ones(4, np.int32))
            return state, step.obs

        return jax.lax.scan(one_step, batch.reset(key), batch.randomness(key, 40))[1]

    early = observations()
    monkeypatch.setattr(batch_module, "EARLY_RESET_BYTES", 0)
    np.testing.assert_allclose(observations(), early, atol=1e-6)


@pytest.mark.parametrize("name", ["Pendulum-v1", "bigfish"])
def test_gymnasium_view_passes_gymnasiums_checker(name):
    env = envs.make_gymnasium(name)
    with warnings.catch_warnings(action="ignore"):
        check_env(env, skip_render_check=True)
    assert (env.reset(seed=1)[0] != env.reset(seed=2)[0]).any()


def test_gymnasium_view_shows_the_final_observation():
    env = GymnasiumView(Corridor(2, "truncated"))
    assert env.reset(seed=0)[0] == 0
    assert [env.step(0)[:4] for _ in range(2)] == [(1, 1, False, False), (2, 1, False, True)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    assert env.reset()[0] == 0


def test_a_postponed_import_loads_on_use_and_fools_no_one_else(tmp_path, monkeypatch):
    (tmp_path / "heavy.py").write_text("answer = 42")
    (tmp_path / "eager.py").write_text("import heavy")
    monkeypatch.syspath_prepend(tmp_path)
    eager = import_deferring("eager", ("heavy",))
    assert "heavy" not in sys.modules
    assert eager.heavy.answer == 42
    assert sys.modules["heavy"].__file__ == str(tmp_path / "heavy.py")


def test_compact_minatar_is_the_same_game():
    plain, compact = envs.make("Breakout-MinAtar"), envs.make("Breakout-MinAtar", compact=True)
    states, planes = jax.vmap(compact.reset)(jax.random.split(jax.random.key(0), 400))
    assert planes.dtype == compact.spec.observation.dtype == "bool"
    assert 160 < (states.ball_x == 0).sum() < 240  # A coin chooses the ball's side.
    steps = (jax.jit(jax.vmap(env.step, (None, 0, None))) for env in (plain, compact))
    ours, theirs = (step(jax.random.key(1), states, 1) for step in steps)
    np.testing.assert_equal(*(jax.device_get(jax.tree.leaves(x)) for x in (ours, theirs)))


def test_hashing_keys_give_even_and_unrelated_draws():
    def draws(key):
        key = hashing_key(key)
        keys = key, *jax.random.split(key), jax.random.fold_in(key, 0), jax.random.fold_in(key, 1)
        return jnp.concatenate([jax.random.uniform(k, (2,)) for k in keys])

    drawn = jax.jit(jax.vmap(draws))(jax.random.split(jax.random.key(0), 10_000))
    np.testing.assert_allclose(drawn.mean(0), 0.5, atol=0.012)
    np.testing.assert_allclose(np.corrcoef(drawn.T), np.eye(10), atol=0.04)


def test_a_missing_suite_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(suites.SUITES, "brax", suites.Suite("Brax", "not_installed"))
    with pytest.raises(UserError, match=r"Brax needs jaxrl's `brax` extra"):
        envs.make("brax/hopper")


@pytest.mark.parametrize(
    ("name", "remark"),
    [("CartPole-v1", "gymnax's CartPole-v1"), ("Craftax-Classic-Symbolic-v1", "EnvPool's port")],
)
def test_a_name_that_two_libraries_have_says_whose_it_is(name, remark):
    assert any(remark in sentence for sentence in envs.make(name).remarks)
