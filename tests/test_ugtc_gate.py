"""Whether UGTC's σ is high where values are really uncertain."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.parts.estimators import UGTC
from jaxrl.parts.estimators.base import Transitions
from jaxrl.support.references import resolve

ROOT = Path(__file__).parents[1]
NOISE = np.repeat(np.float32([0.03, 0.3, 3]), 8)


class Slots(jaxrl.JaxEnv):
    """One step at one of 24 slot machines. Each is worth 0, and they differ in their noise."""

    spec = jaxrl.Spec(jaxrl.Discrete(len(NOISE)), jaxrl.Discrete(2))

    def reset(self, key):
        machine = jax.random.randint(key, (), 0, len(NOISE))
        return machine, machine

    def step(self, key, machine, action):
        reward = jnp.asarray(NOISE)[machine] * jax.random.normal(key)
        return machine, jaxrl.Outcome(machine, reward, True)


def sigma_and_error(**settings):
    """For the machines of each noise, σ and the root mean square error of the slow heads' mean."""
    sizes = {"num_envs": 32, "num_steps": 8, "total_steps": 256 * 300, "head_sizes": ()}
    plain = {"anneal_lr": False, "reward_norm": False, "learning_rate": 0.003}
    training = jaxrl.make_train(Slots(), "ugtc", **sizes, **plain, **settings)
    policy = jax.jit(training.run)(jax.random.key(0))[0].agent.policy
    slow = training.agent.forward(policy, jnp.arange(len(NOISE)), None).value[:, 1:]
    slow = np.reshape(slow, (3, 8, -1))
    return slow.std(-1, ddof=1).mean(-1), np.sqrt((slow.mean(-1) ** 2).mean(-1))


@pytest.mark.slow
def test_with_resampled_targets_sigma_is_about_the_true_error():
    sigma, error = sigma_and_error(resampled_targets=True)
    assert error[2] > 5 * error[0]
    assert sigma[2] > 5 * sigma[0]
    assert np.all((error / 2 < sigma) & (sigma < 2 * error))


@pytest.mark.slow
def test_as_published_sigma_is_far_below_the_error():
    sigma, error = sigma_and_error()
    assert np.all(sigma < error / 5)


def test_resampling_keeps_the_mean_target_and_the_advantage_and_is_new_each_time():
    random = np.random.default_rng(0)
    reward, *values = (random.normal(size=x).astype("float32") for x in [(5, 4), *[(5, 4, 4)] * 2])
    steps = Transitions(reward, 0 * reward + 0.9, reward > 1, *values, 0 * reward + 1)
    shared, resampled = UGTC(), UGTC(resampled_targets=True)
    expected = shared(shared.init(), steps)[1]
    state, first = resampled(resampled.init(), steps)
    np.testing.assert_array_equal(first.advantage, expected.advantage)
    np.testing.assert_array_equal(first.target[..., 0], expected.target[..., 0])
    np.testing.assert_allclose(first.target[..., 1:].mean(-1), expected.target[..., 1], atol=1e-5)
    assert not np.allclose(first.target, resampled(state, steps)[1].target)


def test_the_studys_control_gives_every_step_the_mean_of_the_gates():
    values = jax.random.normal(jax.random.key(0), (2, 6, 5, 4))
    ones = jnp.ones((6, 5))
    steps = Transitions(ones, 0.9 * ones, ones < 0, *values, ones)
    control = resolve(f"{ROOT}/studies/mean_gate.py:MeanGate")(uncertainty_momentum=0)
    gated, constant = (x(x.init(), steps)[1] for x in (UGTC(uncertainty_momentum=0), control))
    assert gated.metrics["gate_std"] > 0.1
    assert constant.metrics["gate_std"] < 1e-6
    np.testing.assert_allclose(constant.metrics["mean_gate"], gated.metrics["mean_gate"], 1e-5)
    np.testing.assert_array_equal(constant.target, gated.target)
