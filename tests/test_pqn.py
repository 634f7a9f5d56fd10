import jax.numpy as jnp
import numpy as np
import probes
import pytest

import jaxrl
from jaxrl.agents import pqn
from jaxrl.config.factory import make_agent
from jaxrl.kernels.paths import Kernels


def test_lambda_returns_by_hand():
    """A step, a time limit whose final value is 8, a step, and a true end."""
    config = probes.configure("pqn", gamma=0.5, q_lambda=0.25)
    rollout = jaxrl.Rollout(
        obs=None,
        action_mask=None,
        decision=pqn.Decision(None, jnp.array([9.0, 4, 9, 2])),
        reward=jnp.array([1.0, 2, 3, 6]),
        terminated=jnp.array([False, False, False, True]),
        truncated=jnp.array([False, True, False, False]),
        discount=None,
        next_value=jnp.array([4.0, 8, 2, 0]),
        valid=None,
    )
    targets = make_agent(config, probes.Counter(), Kernels()).targets(rollout)
    expected = [1 + 0.5 * (0.75 * 4 + 0.25 * 6), 2 + 0.5 * 8, 3 + 0.5 * (0.75 * 2 + 0.25 * 6), 6]
    np.testing.assert_allclose(targets, expected)


def test_it_bootstraps_at_a_host_environments_time_limit():
    env = probes.OnHost(probes.Corridor(2, "truncated", blind=True))
    trainer, state, _ = probes.fit(env, 100, "pqn", gamma=0.5, learning_rate=0.1, epsilon_end=1)
    q = trainer.agent.forward(state.agent.policy, jnp.zeros(1, int)).policy.logits
    np.testing.assert_allclose(q, 2, atol=0.05)


def test_masks_hold_while_exploring_and_the_best_legal_arm_is_learnt():
    settings = {"obs_norm": True, "learning_rate": 0.05, "exploration_fraction": 0.5}
    trainer, state, history = probes.fit(probes.MaskedBandit(), 60, "pqn", **settings)
    assert min(metrics["return_sum"] for metrics in history) > 0
    assert [history[i]["epsilon"] for i in (0, 15, 40)] == pytest.approx([1, 0.525, 0.05])
    policy, obs = (
        jaxrl.Policy(trainer.agent.network, state.agent.policy),
        {"noise": [50, 50], "flag": 1},
    )
    assert [policy.act(obs, mask=mask) for mask in ([1, 1, 1], [1, 1, 0])] == [2, 1]
