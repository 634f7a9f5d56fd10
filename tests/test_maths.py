"""Estimators, distributions, normalisers and the loss, against hand cases and plain loops."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxrl import Batch, Discrete, Outputs
from jaxrl.agents.ppo import PPO
from jaxrl.core.distributions import Categorical, Gaussian, action_noise
from jaxrl.core.normalisers import Moments, RewardScale, standardise
from jaxrl.parts import packing
from jaxrl.parts.estimators import GAE, UGTC
from jaxrl.parts.estimators.base import Transitions
from jaxrl.parts.minibatches import in_micro_batches, shuffled_indices


@given(st.integers(0, 10**6), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_its_defining_sum(seed, gamma, lam):
    rng = np.random.default_rng(seed)
    reward, value, next_value = rng.normal(size=(3, 7, 2))
    terminated, truncated = rng.random((2, 7, 2)) < 0.2
    ended, discount = terminated | truncated, gamma * ~terminated
    steps = Transitions(reward, discount, ended, value[..., None], next_value[..., None], None)
    _, estimate = jax.jit(GAE.__call__)(GAE(gae_lambda=lam), None, steps)
    error, expected = reward + discount * next_value - value, np.zeros((7, 2))
    for t, env in np.ndindex(7, 2):
        for later in range(t, 7):
            expected[t, env] += (gamma * lam) ** (later - t) * error[later, env]
            if ended[later, env]:
                break
    np.testing.assert_allclose(estimate.advantage, expected, atol=1e-5)
    np.testing.assert_allclose(estimate.target[..., 0], expected + value, atol=1e-5)


def two_steps():
    """Rewards 0 then 1; the fast head says 0, and the slow heads 0 with a σ of 1, then of 3."""
    value = jnp.array([[[0.0, -1, 0, 1]], [[0, -3, 0, 3]]])
    ones = jnp.ones((2, 1))
    return Transitions(jnp.array([[0.0], [1]]), ones, ones < 0, value, 0 * value, ones)


def test_ugtc_by_hand():
    estimator = UGTC(uncertainty_momentum=0.5)
    state, estimate = estimator(estimator.init(), two_steps())
    assert state.uncertainty == 1.5  # Half of the starting 1, and half of the mean σ of 2.
    gate = 1 / (1 + np.exp(5 * (1 / 1.5 - 1)))
    np.testing.assert_allclose(estimate.advantage[:, 0], [gate * 0.99 + (1 - gate) * 0.8, 1], 1e-6)
    np.testing.assert_allclose(estimate.target[0, 0], [0.8, 0.99, 0.99, 0.99], 1e-6)


def test_ugtc_can_start_u_at_the_first_rollout():
    estimator, steps = UGTC(uncertainty_start="first-rollout"), two_steps()
    state, _ = estimator(estimator.init(), steps)
    assert state.uncertainty == 2
    state, _ = estimator(state, steps._replace(value=2 * steps.value))
    assert state.uncertainty == pytest.approx(2.02)


def test_saturated_gate_is_remarked_on():
    assert "lambda = 0.99" in UGTC().remark({"mean_gate": 0.99})
    assert "lambda = 0.8" in UGTC().remark({"mean_gate": 0.01})
    assert UGTC().remark({"mean_gate": 0.6}) is None


def test_masked_categorical():
    policy = Categorical(jnp.log(jnp.array([1.0, 1e30, 3.0])), jnp.array([True, False, True]))
    draws = policy.sample(action_noise(Discrete(3), jax.random.key(0), (40_000,)))
    np.testing.assert_allclose(np.bincount(draws) / 40_000, [0.25, 0, 0.75], atol=0.01)
    assert not (draws == 1).any()
    assert policy.mode() == 2
    assert policy.log_prob(jnp.array(0)) == pytest.approx(np.log(0.25))
    assert policy.entropy() == pytest.approx(stats.entropy([1, 3]))


def test_one_legal_action_has_zero_gradients():
    def objective(logits):
        policy = Categorical(logits, jnp.array([False, True]))
        return policy.entropy() + policy.log_prob(jnp.array(1))

    assert jax.grad(objective)(jnp.array([1e4, -1e4])).tolist() == [0, 0]


def test_gaussian():
    mean, std, action = np.array([[1.0, -2]]), np.array([0.5, 3]), np.array([[0.3, 4]])
    policy, normal = Gaussian(mean, np.log(std)), stats.norm(mean, std)
    assert policy.log_prob(action)[0] == pytest.approx(normal.logpdf(action).sum(), rel=1e-6)
    assert policy.entropy()[0] == pytest.approx(normal.entropy().sum(), rel=1e-6)
    np.testing.assert_allclose(policy.sample(np.array([[2.0, -1]])), [[2, -5]], 1e-6)


@given(st.integers(0, 10**6))
def test_moments_merge_and_ignore_padding(seed):
    rng = np.random.default_rng(seed)
    batches, valid = rng.normal(5, 2, (3, 6, 2)), rng.random((3, 6)) < 0.7
    moments = Moments.start((2,))
    for batch, weight in zip(batches, valid, strict=True):
        moments = moments.add(jnp.asarray(batch), jnp.asarray(weight, float))
    np.testing.assert_allclose(moments.mean, batches[valid].mean(0), 1e-5)
    np.testing.assert_allclose(moments.variance, batches[valid].var(0), 1e-4)


def test_standardise_divides_by_n_minus_one():
    result = standardise(jnp.array([1.0, 2, 3, 99]), jnp.array([1.0, 1, 1, 0]))
    np.testing.assert_allclose(result[:3], [-1, 0, 1], atol=1e-6)


def test_reward_scale_follows_returns_within_episodes():
    ones, ended = jnp.ones((4, 1)), jnp.array([[False], [True], [False], [False]])
    scale, reward = RewardScale.start(1).apply(2 * ones, 0.5 * ones, ended, ones)
    np.testing.assert_allclose(reward, 4 * ones, 1e-6)  # Returns 2, 3, 2, 3 deviate by 0.5.
    assert scale.returns[0] == 3


@pytest.mark.parametrize(("value_clip", "value_loss"), [(None, 0.5), (0.5, 0.5 * 2.5**2)])
def test_loss_by_hand(value_clip, value_loss):
    # Both ratios are 2. The gain is clipped to 1.2, and the loss is not.
    samples = Batch(
        action=jnp.array([0, 1]),
        log_prob=jnp.log(jnp.full(2, 0.25)),
        value=jnp.zeros((2, 1)),
        advantage=jnp.array([1.0, -1.0]),
        target=jnp.full((2, 1), 3.0),
        weight=jnp.full(2, 0.5),
    )
    agent = PPO(None, PPO.Settings(value_clip=value_clip), GAE())
    outputs = Outputs(Categorical(jnp.zeros((2, 2))), jnp.full((2, 1), 2.0))
    loss, metrics = jax.tree.map(jnp.mean, agent.loss(None, outputs, samples, None))
    assert loss == pytest.approx(0.4 + 0.5 * value_loss - 0.01 * np.log(2))
    assert metrics["approx_kl"] == pytest.approx(1 - np.log(2))
    as_torchrl = PPO(None, PPO.Settings(kl_estimate="k1"), GAE()).loss(None, outputs, samples, None)
    assert as_torchrl[1]["approx_kl"].mean() == pytest.approx(-np.log(2))
    assert metrics["clip_fraction"] == 1


@pytest.mark.parametrize("size", [1, 7, 2048])
@pytest.mark.parametrize("platform", ["cpu", "accelerator"])
def test_each_epoch_holds_every_sample_once(size, platform, monkeypatch):
    monkeypatch.setattr("jaxrl.parts.minibatches.by_platform", lambda x, **f: f[platform](x))
    order = shuffled_indices(jax.random.key(size), size, 3, 1)
    assert (np.sort(order[:, 0]) == np.arange(size)).all()


def test_shuffle_is_uniform():
    small = np.asarray(shuffled_indices(jax.random.key(0), 5, 24_000, 1))[:, 0]
    counts = np.unique(small, axis=0, return_counts=True)[1]
    assert len(counts) == 120
    assert stats.chisquare(counts).pvalue > 0.001
    large = np.asarray(shuffled_indices(jax.random.key(0), 16_384, 1, 8))[0]
    minibatch_of = np.argsort(large.ravel()) // 2048
    for gap in (1, 64):  # The next environment, and the next step of the same one.
        assert (minibatch_of[gap:] == minibatch_of[:-gap]).mean() == pytest.approx(1 / 8, abs=0.01)


@pytest.mark.parametrize("piece", [None, 1, 4, 5, 13, 50])
def test_pieces_add_up_to_the_whole(piece):
    batch = jnp.arange(13.0), jnp.ones(13)
    total, doubled = in_micro_batches(lambda x: (((x[0] + 1) * x[1]).sum(), 2 * x[0]), batch, piece)
    assert (total, doubled.tolist()) == (91, list(range(0, 26, 2)))


def test_packing_changes_nothing_in_an_optimisers_steps(monkeypatch):
    monkeypatch.setattr(packing, "LARGE", 6)
    random, adam = np.random.default_rng(0), optax.scale_by_adam()
    tree = [np.float32(random.normal(size=s)) for s in ((2,), (1, 3), (2, 3), (7,), (2, 2))]
    packed = packing.packed(adam)
    state, plain = packed.init(tree), adam.init(tree)
    assert [len(x) for x in state.mu] == [5, 6, 7, 4]
    for gradient in ([x**2 for x in tree], tree):
        (ours, state), (theirs, plain) = (
            packed.update(gradient, state),
            adam.update(gradient, plain),
        )
        chex.assert_trees_all_close(ours, theirs)


def test_reward_scale_by_step_is_vec_normalizes():
    rng = np.random.default_rng(0)
    reward, ended = rng.exponential(size=(9, 4)), rng.random((9, 4)) < 0.3
    returns, seen, expected = np.zeros(4), [], []
    for reward_t, ended_t in zip(reward, ended, strict=True):
        seen.append(returns := 0.9 * returns + reward_t)
        expected.append(np.clip(reward_t / np.std(seen), -10, 10))
        returns = returns * ~ended_t
    ones = jnp.ones((9, 4))
    scale, scaled = RewardScale.start(4).apply_by_step(reward, 0.9 * ones, ended, ones)
    np.testing.assert_allclose(scaled, expected, 1e-5)
    np.testing.assert_allclose(scale.returns, returns, 1e-5)


def test_tensorflows_adam_follows_its_documented_rule():
    optimiser = PPO(None, PPO.Settings(adam_form="tensorflow"), GAE()).make_optimiser()
    state, m, v = optimiser.init(jnp.zeros(3)), 0, 0
    for t, gradient in enumerate(np.random.default_rng(0).normal(0, 1e-4, (4, 3)), 1):
        direction, state = optimiser.update(jnp.array(gradient), state)
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        expected = np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-5)
        np.testing.assert_allclose(direction, expected, 1e-4)
