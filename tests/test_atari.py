"""Atari's wrappers, and the options that go to other libraries."""

import contextlib
import zlib

import flax.linen as nn
import jax
import numpy as np
import pytest
from helpers import logged

import envs
import jaxrl
from benchmarks.agreement.atari import play
from jaxrl.config.factory import make_agent
from jaxrl.config.yaml_file import read_settings
from jaxrl.kernels.paths import Kernels
from jaxrl.run.training import make_request


class Brightness(nn.Module):
    def __call__(self, obs):
        return obs[:, 9, 9]


@pytest.mark.slow
def test_breakout_is_that_of_the_usual_wrappers():
    """The checksums are of ale-py 0.12.1 in Stable-Baselines3's wrappers, given these actions."""
    ours = play("Breakout", 600)
    assert ours["ended"].sum() == 14
    assert ours["score"][~np.isnan(ours["score"])].tolist() == [2.0, 1.0]
    assert zlib.crc32(ours["obs"].tobytes()) == 3005158167


@pytest.mark.slow
def test_logs_count_whole_games_with_raw_scores(tmp_path):
    env = envs.make("Seaquest-v5", preset="atari", img_height=36, img_width=36)
    sizes = {
        "num_envs": 1,
        "num_steps": 20,
        "log_interval": 900,
        "total_steps": 900,
        "epochs": 1,
        "eval_episodes": 1,
    }
    jaxrl.train(env, network=Brightness, run_dir=tmp_path, eval_actions="sampled", **sizes)
    (row,), (played,) = logged(tmp_path), logged(tmp_path, "evals.csv")
    # A random game has four lives of about 120 steps, and every reward is 20.
    assert min(float(row["episode_length"]), float(played["eval_length"])) > 250
    assert (score := round(float(row["episode_return"]) * int(row["episodes"]))) > 0
    assert score % 20 == 0
    assert read_settings(tmp_path / "config.yaml")["env_options"] == [
        "img_height=36",
        "img_width=36",
    ]


def test_the_replay_keeps_each_frame_once_and_gives_back_the_stacks():
    env = envs.make("Breakout-v5", preset="atari", sticky_actions=0.25)
    agent = make_agent(make_request(env, "dqn", {}).config, env, Kernels())
    shapes = jax.eval_shape(lambda: agent.replay.init(agent.num_envs))
    assert 7e9 < sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes)) < 7.1e9
    assert env.with_reading(1).frame_stack == 1

    ring, seen = type(agent.replay)(env.spec, 100, frame_stack=env.frame_stack), []
    replay, add, action = ring.init(1), jax.jit(ring.add), np.zeros(1, np.int32)
    with contextlib.closing(env.open(1, 0)) as pool:
        obs, _ = pool.reset()
        for _ in range(80):
            step = pool.step(action + 1)._replace(discount=np.ones(1))
            replay, seen, obs = add(replay, obs, None, action, step, 1.0), [*seen, obs], step.obs
    assert replay.ended.sum() > 1
    np.testing.assert_array_equal(jax.jit(ring.read)(replay, np.arange(80)).obs, np.vstack(seen))


@pytest.mark.slow
def test_options_reach_each_library():
    assert envs.make("DeepSea-bsuite", size=5).spec.observation.shape == (5, 5)
    assert envs.make("CartPole-v1", max_steps_in_episode=7).steps_between_time_limits == 7
    assert envs.make("gymnasium/FrozenLake-v1", map_name="8x8").spec.observation.n == 64
    lake = envs.make("gymnasium/FrozenLake-v1", env_options={"desc": ["SF", "FG"]})
    assert lake.spec.observation.n == 4
    heavy = envs.make("CartPole-v1", masscart=3, length=2)._params
    assert (heavy.total_mass, heavy.polemass_length) == pytest.approx((3.1, 0.2))
    hopper = envs.make("Hopper-v4", exclude_current_positions_from_observation=False)
    assert hopper.spec.observation.shape == (12,)


def test_options_in_a_file_are_those_of_the_flag(tmp_path, resolved):
    (file := tmp_path / "a.yaml").write_text("env_options: {map_name: 8x8, desc: [SF, FG]}")
    assert read_settings(file) == {"env_options": ["map_name=8x8", "desc=['SF', 'FG']"]}
    values = resolved(
        "--env", "CartPole-v1", "--env-options", "tau=1e-2", "--env-options=gravity=3", algo="ppo"
    )
    assert values["env_options"] == ("tau=1e-2", "gravity=3")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("PongNoFrameskip-v4", {}, r"use --env Pong-v5 --preset atari\.$"),
        ("ALE/Pong-v5", {}, "use --env Pong-v5 --preset atari --sticky-actions 0.25"),
        ("Pong-v5", {"reward_clip": True}, "set clip_rewards"),
        ("Pong-v5", {"num_envs": 3}, "Unknown setting 'num_envs'"),
        ("CartPole-v1", {"gravty": 3}, "Did you mean gravity"),
        ("CartPole-v1", {"gravity": "low"}, "gravity is low, but must be a finite number"),
        ("CartPole-v1", {"gravity": object()}, "a run cannot store"),
        ("CartPole-v1", {"env_options": ["gravity"]}, "looks like name=value"),
        ("gymnasium/FrozenLake-v1", {"is_slippery": "flase"}, "must be true or false"),
        ("Pong", {}, "Atari's game is Pong-v5"),
        ("gymnasium/CartPole-v1", {"mass": 3}, "unexpected keyword argument 'mass'"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(jaxrl.UserError, match=message):
        envs.make(name, **options)
