"""PPO's loss that has the features foretell rewards and endings."""

import jax
import numpy as np
import pytest
from probes import Corridor, configure, fit

from jaxrl.agents.ppo import FORECAST, FORECAST_DISCOUNT
from jaxrl.config.factory import make_agent
from jaxrl.config.yaml_file import format_settings
from jaxrl.kernels.paths import Kernels


def test_targets_sum_signs_and_true_ends_within_an_episode():
    config = configure(num_envs=1, num_steps=6, forecast_coef=1.0)
    agent = make_agent(config, Corridor(3, "terminated"), Kernels())
    state = agent.init(jax.random.key(0), 1)
    rollout = agent.blank_rollout(state, agent.act)._replace(
        reward=np.float32([0, 10, -3, 0, 2, 0])[:, None],
        terminated=np.arange(6)[:, None] == 2,
        truncated=np.arange(6)[:, None] == 4,
        valid=np.ones((6, 1), np.float32),
    )
    rewards, ends = np.reshape(agent.batch(state, rollout)[1].forecast, (6, 2)).T
    kept = FORECAST_DISCOUNT
    np.testing.assert_allclose(rewards, [kept - kept**2, 1 - kept, -1, kept, 1, 0], atol=1e-6)
    np.testing.assert_allclose(ends, [kept**2, kept, 1, 0, 0, 0], atol=1e-6)


def test_it_trains_the_shared_layers():
    def trained(**settings):
        silent = {"value_coef": 0.0, "entropy_coef": 0.0, "learning_rate": 0.03}
        _, state, history = fit(
            Corridor(4, "terminated"), 12, encoder_sizes=(8,), **silent, **settings
        )
        return state.agent.policy.params, history

    (plain, _), (params, history) = trained(), trained(forecast_coef=1.0)
    assert history[-1]["forecast_loss"] < 0.2 * history[0]["forecast_loss"]
    assert params.keys() - plain.keys() == {FORECAST}
    shared = (jax.tree.leaves(each["encoder"])[-1] for each in (plain, params))
    assert not np.allclose(*shared, atol=0.01)


@pytest.mark.parametrize("algo", ["ppo", "ugtc"])
def test_a_config_from_before_it_keeps_its_method(resolved, tmp_path, algo):
    today = resolved("--preset", "fast", algo=algo)
    added = {"forecast_coef": None, "position_features": 0}
    added |= {"resampled_targets": False} if algo == "ugtc" else {}
    assert all(today[name] for name in added)
    earlier = {name: x for name, x in today.items() if name not in added}
    (path := tmp_path / "config.yaml").write_text(format_settings(earlier | {"preset": "fast"}))
    assert resolved("--config", path, algo=algo).items() >= added.items()
