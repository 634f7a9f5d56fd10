"""Checks that need a process of their own: `JAX_NUM_CPU_DEVICES=4 pytest` and this file."""

import contextlib
import re

import jax
import numpy as np
import pytest
from helpers import TINY, assert_same_state, final_state, logged
from own_agents import Tabular
from probes import Counter, Cue, Ladder, Locks, Lottery, MaskedBandit, OnHost, configure

import envs
import jaxrl
from jaxrl.config.factory import make_agent, make_trainer, on_fastest_path
from jaxrl.parts import minibatches
from jaxrl.run.storage.named_arrays import flatten
from jaxrl.runners.devices.plan import plan

NORMALISED = {"obs_norm": True, "reward_norm": True, "num_minibatches": 2, "epochs": 2}
PIXELS = {"channels": (16,), "image_features": 8, "precision": "float32", "num_steps": 4}


def trainer_for(env, config):
    run = config.run
    agent, _ = on_fastest_path(config, make_agent(config, env), plan(run, env)[0])
    return make_trainer(config, env, agent)


def advanced(env, updates, algo="ugtc", **settings):
    with contextlib.closing(trainer_for(env, configure(algo, **settings))) as trainer:
        state = trainer.start(3)
        for _ in range(updates):
            state, metrics = jax.block_until_ready(trainer.advance(state))
    return trainer, state, flatten({k: v for k, v in metrics.items() if "_sec" not in k})


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        np.testing.assert_allclose(array, theirs[name], rtol=2e-4, atol=5e-6, err_msg=name)


def assert_replicas_agree(state):
    for leaf in jax.tree.leaves(state.agent):
        first, *others = (np.asarray(shard.data) for shard in leaf.addressable_shards)
        assert len(others) == 3
        assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    ("name", "algo", "settings"),
    [
        ("Pendulum-v1", "ppo", {"head_sizes": (8,), "target_kl": 1.0}),
        ("CartPole-v1", "ugtc", {"advantage_norm": "rollout", "num_steps": 32}),
        ("bigfish", "ugtc", PIXELS | {"adam_eps": 1e-3}),
    ],
)
def test_an_update_on_four_equals_it_on_one(name, algo, settings, monkeypatch):
    """The gradient's norm is among the metrics: Adam alone would hide one four times too large."""
    env, settings = envs.make(name), NORMALISED | settings
    size = 2 * configure(**settings).run.num_steps  # Two of the eight environments each.
    own = np.stack([np.random.default_rng(e).permutation(size).reshape(2, -1) for e in range(2)])
    union = np.concatenate([own // 2 * 8 + 2 * device + own % 2 for device in range(4)], axis=-1)
    monkeypatch.setattr(
        minibatches, "shuffled_indices", lambda _, n, *__: own if n == size else union
    )
    trainer, four, four_metrics = advanced(env, 1, algo, **settings)
    _, one, one_metrics = advanced(env, 1, algo, **settings, num_devices=1)
    assert trainer.layout.env_shards == 4
    assert_close(flatten(four), flatten(one))
    assert_close(four_metrics, one_metrics)
    assert_replicas_agree(four)
    for program in trainer.programs:
        moved = re.findall(
            r"= (.*?) (?:all-gather|all-to-all|collective-permute)\(", program.wait().as_text()
        )
        assert not [shape for shape in moved if re.match(r"(u8|f32)\[\d+,", shape)], (
            "a rollout moved"
        )


def test_replicas_agree_after_a_run_whose_minibatches_do_not_divide_a_device():
    """Each device has two steps for four minibatches, so half of its rows are padding."""
    settings = NORMALISED | {
        "num_envs": 4,
        "num_steps": 2,
        "num_minibatches": 4,
        "total_steps": 3200,
    }
    trainer, state, metrics = advanced(MaskedBandit(), 200, **settings, learning_rate=0.05)
    assert metrics["finite"]
    assert_replicas_agree(state)
    policy = jaxrl.Policy(trainer.agent.network, trainer.policies(state)[0])
    assert policy.act({"noise": [50, 50], "flag": 1}, mask=[True, True, True]) == 2


def test_whole_episodes_of_pyre_on_four_equal_them_on_one():
    """Devices hold unequal numbers of real steps, and reset different numbers of buildings."""
    env = envs.make("pyre", difficulty_schedule=["easy", "medium"], max_steps=6)
    settings = {"whole_episodes": True, "minibatch_size": 64, "adam_eps": 1e-3}
    _, four, four_metrics = advanced(env, 2, "a2c", **settings)
    _, one, one_metrics = advanced(env, 2, "a2c", **settings, num_devices=1)
    assert_close(flatten(four), flatten(one))
    assert_close(four_metrics, one_metrics)


def test_recurrent_actors_on_four_remember_as_on_one():
    env, settings = OnHost(Cue()), {"lstm_size": 4, "epochs": 1, "adam_eps": 1e-3}
    _, four, _ = advanced(env, 2, "ppo-rnn", **settings)
    _, one, _ = advanced(env, 2, "ppo-rnn", **settings, num_devices=1)
    assert np.any(one.memory)
    assert_close(flatten(four), flatten(one))


def test_dqn_keeps_one_network_over_four_replays():
    settings = {"batch_size": 8, "learning_starts": 0, "replay_size": 128, "prioritised": True}
    settings |= {"obs_norm": True, "learning_rate": 0.05}
    trainer, state, _ = advanced(MaskedBandit(), 30, "dqn", **settings)
    assert_replicas_agree(state)
    assert state.replay.priority.addressable_shards[0].data.shape == (2, 16)
    policy = jaxrl.Policy(trainer.agent.network, trainer.policies(state)[0])
    assert policy.act({"noise": [50, 50], "flag": 1}, mask=[True, True, True]) == 2


def test_seeds_spread_over_devices():
    """Each with a curriculum of its own, whose first trial follows the second update."""
    env, settings = Ladder(), {"num_seeds": 2, "target_kl": 1.0}
    trainer, spread, metrics = advanced(env, 2, **settings)
    assert (trainer.layout.seed_shards, trainer.layout.env_shards) == (2, 2)
    assert spread.env.obs.addressable_shards[0].data.shape == (1, 4)
    assert metrics["reviewed"].all()
    _, together, expected = advanced(env, 2, **settings, num_devices=1)
    assert_close(flatten(spread), flatten(together))
    assert_close(metrics, expected)


def test_a_run_resumes_on_other_device_counts(tmp_path, capsys):
    """With one minibatch there is nothing to draw, so every count learns the same."""
    env, settings = envs.make("CartPole-v1"), TINY | {"num_minibatches": 1, "anneal_lr": False}
    settings |= {"eval_episodes": 0}
    jaxrl.train(env, run_dir=tmp_path / "whole", **settings)
    assert "on 4 x cpu" in capsys.readouterr().err
    jaxrl.train(env, run_dir=tmp_path / "moved", **settings | {"total_steps": 256})
    jaxrl.train(env, resume=tmp_path / "moved", total_steps=768, num_devices=2)
    assert "were on 4 devices and are now on 2" in capsys.readouterr().err
    assert_close(*final_state(tmp_path / "moved"), *final_state(tmp_path / "whole"))
    assert jaxrl.load(tmp_path / "whole").act(np.zeros(4)) in (0, 1)


def test_devices_that_only_act_change_nothing(tmp_path):
    env, settings = envs.make("bigfish"), TINY | PIXELS | {"overlap": True, "total_steps": 64}
    settings |= {"eval_episodes": 0, "split_pool": "on"}
    summary = jaxrl.train(env, run_dir=tmp_path / "apart", acting_devices=2, **settings)
    assert summary["layout"] == "2 x cpu and 2 that only act"
    jaxrl.train(env, run_dir=tmp_path / "shared", num_devices=2, **settings)
    assert logged(tmp_path / "apart") == logged(tmp_path / "shared") != []
    assert_same_state(tmp_path / "apart", tmp_path / "shared")


def test_idle_devices_are_named_and_impossible_layouts_refused():
    layout, notice = plan(configure(num_envs=6).run, Lottery())
    assert len(layout.devices) == 3
    assert "1 will idle. --num-envs 8 uses them all" in notice
    assert plan(configure(num_envs=7, num_seeds=8).run, Lottery())[0].seed_shards == 4
    for settings, message in [
        ({"num_envs": 6, "num_devices": 4}, "Try --num-envs 8"),
        ({"num_devices": 5}, "JAX sees 4"),
        ({"acting_devices": 1}, "needs --overlap"),
        ({"acting_devices": 4, "overlap": True}, "none to learn"),
        ({"acting_devices": 3, "overlap": True}, "3 acting devices cannot share"),
    ]:
        with pytest.raises(jaxrl.UserError, match=message):
            plan(configure(**settings).run, envs.make("bigfish"))


def test_a_users_agent_needs_to_know_nothing_of_devices():
    _, four, four_metrics = advanced(Counter(), 2, Tabular)
    _, one, one_metrics = advanced(Counter(), 2, Tabular, num_devices=1)
    assert four.env.obs.addressable_shards[0].data.shape == (2,)
    assert_replicas_agree(four)
    assert_close(flatten(four), flatten(one))
    assert_close(four_metrics, one_metrics)


def test_pqn_keeps_one_network_on_a_host_environment():
    trainer, state, _ = advanced(OnHost(Counter()), 30, "pqn", learning_rate=0.05, gamma=0)
    assert_replicas_agree(state)
    assert jaxrl.Policy(trainer.agent.network, trainer.policies(state)[0]).act(2) == 1


def test_chosen_levels_of_a_mix_are_the_same_on_four_as_on_one():
    env, settings = envs.mix([Locks(), Locks()]), {"learning_rate": 0, "reward_norm": True}
    trainer, four, _ = advanced(env, 3, "plr", **settings)
    one = advanced(env, 3, "plr", **settings, num_devices=1)[1]
    assert trainer.layout.env_shards == 4
    assert (four.agent.extra.score >= 0).sum() > 10
    for part in ("extra", "reward_scale"):
        assert_close(*(flatten(getattr(state.agent, part)) for state in (four, one)))
    assert_close(flatten(four.env), flatten(one.env))
