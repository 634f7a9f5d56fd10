"""A preset that names a source matches it, and a default is the best that was measured."""

import jax
import numpy as np
import pytest
from probes import Target

import jaxrl
from envs import registry
from jaxrl.config.resolve import Sources, choose_method, resolve


def settings(env, algo, preset=None, **options):
    sources = Sources(registry.find(env).preset(preset, **options))
    plan = resolve(choose_method(algo, sources), sources)
    return plan.values | plan.config.values()


@pytest.mark.parametrize(
    ("env", "algo", "preset", "published"),
    [
        ("maze", "ppg", "easy", {"pool_padding": "both", "reward_norm_every": "rollout"}),
        ("maze", "ppo", "easy", {"pool_padding": "after", "reward_norm_every": "step"}),
        ("Pendulum-v1", "ppo", "mujoco", {"bootstrap_time_limits": False}),
        ("Pendulum-v1", "sac", "mujoco", {"sac_form": "cleanrl", "density_units": "actions"}),
        ("Pong-v5", "dqn", "atari", {"td_loss": "squared", "max_grad_norm": 1e9}),
        ("Pong-v5", "ppo", "atari", {"bootstrap_time_limits": False}),
    ],
)
def test_a_preset_has_its_sources_settings(env, algo, preset, published):
    assert settings(env, algo, preset).items() >= published.items()


@pytest.mark.parametrize(
    ("env", "measured", "earlier"),
    [("racer", "any-track", "curriculum"), ("minihack", "narrow", None)],
)
def test_a_default_is_what_was_measured_and_an_earlier_study_keeps_its_own(env, measured, earlier):
    assert settings(env, "ppo") == settings(env, "ppo", measured)
    expected = settings(env, "ppo", earlier) | ({} if earlier else {"view_size": 13})
    assert settings(env, "ppo", reading=2) == expected
    assert settings(env, "ppo", measured, reading=2) == settings(env, "ppo", measured)


def test_an_earlier_study_keeps_the_presets_that_were_mended():
    assert settings("maze", "ppg", "easy", reading=2)["pool_padding"] == "after"
    assert settings("Pong-v5", "dqn", "atari", reading=2)["td_loss"] == "huber"
    sac = settings("Pendulum-v1", "sac", "mujoco", reading=2)
    assert (sac["sac_form"], sac["density_units"]) == ("stable-baselines3", "half-widths")


@pytest.mark.slow
def test_sac_has_cleanrls_deviation_temperature_and_density():
    class Narrow(Target):
        spec = jaxrl.Spec(jaxrl.Box((1,)), jaxrl.Box((1,), low=-0.4, high=0.4))

    log_stds = jaxrl.SAC.distribution(np.array([[0, -99], [0, 0], [0, 99.0]]), 0, 1).inner.log_std
    assert log_stds.ravel().tolist() == [-5, -1.5, 2]

    def first_step(**more):
        small = {"learning_starts": 1, "num_steps": 1, "replay_size": 300, "head_sizes": [4]}
        sac = jaxrl.make_train(
            Narrow(), "sac", critic_learning_rate=1e-3, kernels="xla", **small, **more
        )
        return jax.jit(lambda key: sac.step(sac.init(key)))(jax.random.key(0))

    (state, unit), (_, stretched) = first_step(), first_step(density_units="actions")
    assert abs(state.agent.own.logarithm) == pytest.approx(1e-3, rel=1e-3)
    assert stretched["entropy"] - unit["entropy"] == pytest.approx(np.log(0.4), abs=1e-4)
