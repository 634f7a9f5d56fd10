"""PPO on probe environments, through both collectors."""

import jax
import numpy as np
import pytest
from probes import KINDS, Corridor, Lottery, MaskedBandit, Target, configure, fit

from envs.procgen import SPEC
from envs.registry import find
from jaxrl import Policy
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.policy import init_policy
from jaxrl.run.storage.named_arrays import flatten
from jaxrl.runners.play.evaluation import Evaluator

both_kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def learnt_values(env, positions, algo="ppo", **settings):
    trainer, state, _ = fit(env, 120, algo, gamma=0.5, learning_rate=0.05, **settings)
    return np.asarray(trainer.agent.forward(state.agent.policy, np.array(positions)).value)


@pytest.mark.parametrize(("kind", "algo"), [("jax", "ppo"), ("jax", "ugtc"), ("host", "ugtc")])
@pytest.mark.slow
def test_a_true_end_is_worth_nothing(kind, algo):
    # Three steps do not divide the rollout's eight, so episodes also cross its boundary.
    values = learnt_values(KINDS[kind](Corridor(3, "terminated")), [0, 1, 2], algo)
    np.testing.assert_allclose(values.T, [[1.75, 1.5, 1]] * values.shape[1], atol=0.02)


@both_kinds
@pytest.mark.parametrize(
    ("ending", "bootstrap", "value"),
    [("truncated", True, 2), ("truncated", False, 1), ("both", True, 1)],
)
def test_a_time_limit_is_not_an_end(kind, ending, bootstrap, value):
    env = kind(Corridor(1, ending, blind=True))
    assert learnt_values(env, [0], bootstrap_time_limits=bootstrap)[0, 0] == pytest.approx(
        value, abs=0.02
    )


@both_kinds
@pytest.mark.slow
def test_a_time_limit_bootstraps_from_the_final_observation(kind):
    trainer, state, _ = fit(kind(Corridor(2, "truncated")), 150, gamma=0.5, learning_rate=0.05)
    values = trainer.agent.forward(state.agent.policy, np.arange(3)).value
    first, last, final = values[:, 0].tolist()
    assert abs(final - first) > 0.2, "the probe could not tell the two apart"
    assert last == pytest.approx(1 + 0.5 * final, abs=0.02)
    assert first == pytest.approx(1 + 0.5 * last, abs=0.02)


@both_kinds
def test_the_environment_can_set_the_discount(kind):
    env = kind(Corridor(2, "terminated", discount=0.25))
    np.testing.assert_allclose(learnt_values(env, [0, 1])[:, 0], [1.25, 1], atol=0.02)


@both_kinds
@pytest.mark.slow
def test_masks_and_dict_observations(kind):
    trainer, state, history = fit(kind(MaskedBandit()), 40, learning_rate=0.05, obs_norm=True)
    assert min(metrics["return_sum"] for metrics in history) > 0, "a forbidden arm was pulled"
    moments = state.agent.policy.observation_moments
    np.testing.assert_allclose(moments["noise"].mean, 50, atol=0.1)
    policy, obs = Policy(trainer.agent.network, state.agent.policy), {"noise": [50, 50], "flag": 1}
    assert policy.act(obs, mask=[False, True, True]) == 2
    assert policy.act(obs, mask=[True, True, False]) == 1


@both_kinds
@pytest.mark.slow
def test_gaussian_policy_learns_within_bounds(kind):
    trainer, state, history = fit(
        kind(Target()), 150, num_envs=32, learning_rate=0.02, entropy_coef=0
    )
    assert min(metrics["return_sum"] for metrics in history) > -1000, "an action was not clipped"
    goals = np.array([[-0.4], [0.3]])
    np.testing.assert_allclose(
        Policy(trainer.agent.network, state.agent.policy).act(goals), goals, atol=0.08
    )


def test_ratio_is_one_before_any_step_even_with_normalisers():
    *_, history = fit(
        MaskedBandit(), 3, epochs=1, obs_norm=True, reward_norm=True, learning_rate=0.05
    )
    assert max(metrics["approx_kl"] for metrics in history) < 1e-7


@pytest.mark.slow
def test_kl_stop_leaves_the_weights_of_the_last_epoch_run():
    _, stopped, history = fit(MaskedBandit(), 1, epochs=6, target_kl=1e-9)
    assert history[0]["epochs_run"] == 2  # The first epoch's one minibatch has a KL of 0.
    _, two_epochs, _ = fit(MaskedBandit(), 1, epochs=2)
    for name, array in flatten(stopped.agent.policy).items():
        np.testing.assert_allclose(array, flatten(two_epochs.agent.policy)[name], atol=1e-5)
    assert fit(MaskedBandit(), 1, epochs=6, target_kl=100.0)[2][0]["epochs_run"] == 6


def test_learning_rate_falls_by_update():
    rates = [m["learning_rate"] for m in fit(Lottery(), 4, learning_rate=0.04)[2]]
    np.testing.assert_allclose(rates, [0.04, 0.03, 0.02, 0.01], 1e-6)


@both_kinds
def test_episode_totals_cross_rollouts(kind):
    history = fit(kind(Corridor(11, "terminated")), 3)[2]
    assert [(m["episodes"], m["return_sum"]) for m in history] == [(0, 0), (8, 88), (8, 88)]


@both_kinds
def test_evaluation_does_not_favour_short_episodes(kind):
    trainer, state, _ = fit(Lottery(), 1)
    evaluator = Evaluator(trainer.agent.network, state.agent.policy, kind(Lottery()), 301, True)
    episodes = evaluator(state.agent.policy, 0)
    assert len(episodes.returns) == 301
    assert set(episodes.returns) == {1, 50}
    assert (episodes.returns == episodes.lengths).all()
    assert episodes.returns.mean() == pytest.approx(25.5, abs=4)


def test_reference_network_and_its_initialisation():
    network = ActorCritic(SPEC, configure(**find("bigfish").preset(None)).network, 4, Kernels())
    weights = flatten(
        jax.jit(lambda key: init_policy(network, key, False))(jax.random.key(0)).params
    )
    assert sum(array.size for array in weights.values()) == 705_619
    for layer, fan_in in {"encoder:trunk:block_1_conv_0": 144, "policy:hidden_0": 256}.items():
        for part in ("kernel", "bias"):
            assert 0.8 < np.abs(weights[f"{layer}:{part}"]).max() * fan_in**0.5 <= 1
    for layer, gain in {
        "value_2:hidden_0": 2**0.5,
        "value_0:output": 1,
        "policy:output": 0.01,
    }.items():
        np.testing.assert_allclose(np.linalg.svd(weights[f"{layer}:kernel"])[1], gain, 1e-4)
    assert not weights["value_1:hidden_0:bias"].any()
    assert not np.allclose(weights["value_1:output:kernel"], weights["value_2:output:kernel"])
