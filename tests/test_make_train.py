"""Training as pure functions."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, final_state, logged, slow_except
from probes import Corridor, Counter, Ladder, MaskedBandit, OnHost, playable

import envs
import jaxrl
from jaxrl.config.methods import ALGORITHMS
from jaxrl.run.storage.named_arrays import flatten
from jaxrl.support.settings import option_types

ONLINE = [name for name in ALGORITHMS if name not in ("bc", "dt")]


@pytest.mark.slow
def test_it_gives_the_commands_numbers_under_their_names(tmp_path):
    env, settings = envs.make("CartPole-v1"), TINY | {"log_interval": 0, "eval_episodes": 0}
    jaxrl.train(env, "ugtc", run_dir=tmp_path, seed=5, **settings)
    training = jaxrl.make_train(env, "ugtc", **settings)
    state, metrics = jax.jit(training.run)(jax.random.key(5))

    rows = logged(tmp_path)
    assert metrics.keys() == rows[0].keys() - {"seed"} | {"finite"}
    for name in metrics.keys() - {"finite"}:
        column = [float(row[name] or "nan") for row in rows]
        np.testing.assert_allclose(metrics[name], column, rtol=1e-3, atol=1e-5, err_msg=name)
    (saved,) = final_state(tmp_path)
    for name, array in flatten(state).items():
        np.testing.assert_allclose(array, saved[name], rtol=1e-3, atol=1e-5, err_msg=name)
    obs = np.random.default_rng(0).normal(size=(50, 4))
    assert (training.policy(state).act(obs) == jaxrl.load(tmp_path).act(obs)).all()


def test_a_diverging_rate_leaves_the_others_alone():
    def run(key, rate):
        return jaxrl.make_train(Counter(), learning_rate=rate, **TINY).run(key)

    sweep, keys = jax.jit(jax.vmap(run)), jax.random.split(jax.random.PRNGKey(0), 3)
    calm, wild = (sweep(keys, jnp.array([0.0, rate, 0.05])) for rate in (0.01, 1e38))
    for name, array in flatten(calm).items():
        np.testing.assert_array_equal(array[::2], flatten(wild)[name][::2], err_msg=name)
    state, metrics = wild
    assert metrics["finite"].all(axis=1).tolist() == [True, False, True]
    assert np.isnan(metrics["episode_return"][1]).all()
    assert metrics["episode_return"][0, -1] < 4 < 5.5 < metrics["episode_return"][2, -1]
    with pytest.raises(jaxrl.UserError, match="Pick one"):
        jaxrl.make_train(Counter(), **TINY).policy(state)


def test_an_update_in_which_no_episode_ends_has_no_return():
    training = jaxrl.make_train(Corridor(20, "terminated"), **TINY)
    step = jax.jit(training.step)
    state, first = step(jax.jit(training.init)(jax.random.key(0)))
    _, second = step(state)
    assert np.isnan(first["episode_return"])
    assert (second["episode_return"], second["episodes"], second["timesteps"]) == (20, 4, 128)


@pytest.mark.parametrize("algo", slow_except({"ppo", "ugtc", "a2c", "pqn"}, ONLINE))
def test_every_float_setting_may_be_traced(algo, monkeypatch):
    monkeypatch.setattr("jaxrl.config.pure.refuse_without_effect", lambda *_: None)  # All at once.
    agent, estimator = ALGORITHMS[algo]
    estimator = estimator or agent.default_estimator
    groups = [agent.Settings, estimator] if estimator else [agent.Settings]
    floats = [
        name for g in groups for name, kind in option_types(g).items() if "float" in str(kind)
    ]

    def run(x):
        settings = dict.fromkeys([*floats, "start_log_std", "embedding_balance"], x)
        training = jaxrl.make_train(playable(algo, Ladder()), algo, total_steps=4000, **settings)
        return training.run(jax.random.key(0))

    assert "learning_rate" in floats
    assert jax.eval_shape(jax.vmap(run), jnp.ones(3))[1]["episode_return"].shape[0] == 3


@pytest.mark.parametrize(
    ("env", "algo", "settings", "message"),
    [
        (OnHost(Counter()), "ppo", {}, "is stepped from the host. jaxrl.train takes either"),
        (Counter(), "bc", {}, "needs jaxrl.train"),
        (Counter(), "ppo", {"num_seeds": 4}, "Use jax.vmap over keys"),
        (Counter(), "ppo", {"device": "cuda"}, "Your own jit"),
        (Counter(), "ppo", {"deterministic": True}, "Your own jit"),
        (Counter(), "ppo", {"learning_rat": 1}, "Did you mean learning_rate"),
        (Counter(), "ppo", {"gamma": jnp.float32(2)}, "must be at most 1"),
        (MaskedBandit(), "pqn", {"num_minibatches": 7}, "does not divide"),
    ],
)
def test_refusals(env, algo, settings, message):
    with pytest.raises(jaxrl.UserError, match=message):
        jaxrl.make_train(env, algo, **settings)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("num_envs", 4, "only float settings can be"), ("gamma", np.ones(2), "one number")],
)
def test_what_cannot_be_traced_is_named(name, value, message):
    with pytest.raises(jaxrl.UserError, match=f"{name} is traced, but .*{message}"):
        jax.eval_shape(lambda x: jaxrl.make_train(Counter(), **{name: x}), value)


@pytest.mark.parametrize("name", ["Pendulum-v1", "pyre"])
@pytest.mark.slow
def test_an_environment_may_be_made_inside_jit_too(name, request):
    gc.freeze()  # The check for leaks collects the whole heap after each trace.
    request.addfinalizer(gc.unfreeze)

    def first_state(key):
        return jaxrl.make_train(envs.make(name), num_envs=8).init(key)

    with jax.checking_leaks():
        assert jax.eval_shape(first_state, jax.random.key(0)).env.episode_length.shape == (8,)


@pytest.mark.usefixtures("compiler")
def test_only_the_training_of_a_small_dense_network_needs_its_kernel():
    def training(**settings):
        return jaxrl.make_train(envs.make("CartPole-v1"), **settings)

    others = {"head_sizes": [256]}, {"layer_norm": True}, {"kernels": "portable"}
    assert not any(training(**each).agent.network.kernels.native_mlp for each in others)
    small = training()
    state = jax.jit(small.init)(jax.random.key(0))
    assert "jaxrl_mlp_backward" in str(jax.make_jaxpr(small.step)(state))
    assert not small.policy(state).network.kernels.native_mlp
