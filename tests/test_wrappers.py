"""Changed observations and rewards, and stacked frames, on both kinds of environment."""

import contextlib

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, logged, rewound
from probes import Counter, OnHost

import jaxrl
from jaxrl import envs
from jaxrl.run.training import make_request
from jaxrl.runners.pools import open_pool
from train import evaluate, trainer


class Clock(jaxrl.Wrapper):
    def observation(self, obs):
        return jnp.full((2, 2, 1), obs, jnp.uint8)

    def reward(self, reward):
        return -reward


class Grey(jaxrl.Wrapper):
    def observation(self, obs):
        return obs.mean(axis=-1, keepdims=True).astype(jnp.uint8)


@pytest.mark.parametrize("inner", [Counter(), OnHost(Counter())])
def test_frames_stack_oldest_first_and_returns_stay_the_environments_own(inner):
    env = envs.wrap(inner, Clock, frame_stack=3)
    assert (env.spec.observation.shape, env.frame_stack) == ((2, 2, 3), 3)
    with contextlib.closing(open_pool(env, 1, 0)) as pool:
        first, steps = pool.reset()[0], [pool.step(np.ones(1, int)) for _ in range(7)]
    frames = [obs[0, 0, 0].tolist() for obs in (first, *(step.obs for step in steps))]
    assert frames[:4] == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert frames[6:] == [[0, 0, 0], [0, 0, 1]]
    last = steps[5]
    assert last.final_obs[0, 0, 0].tolist() == [4, 5, 6]
    assert (last.reward, last.episode_return) == (-1, 6)


def test_the_agent_learns_from_the_changed_reward_and_resumes_only_with_it(tmp_path):
    class Opposite(jaxrl.Wrapper):
        def reward(self, reward):
            return -reward

    env, whole = envs.wrap(Counter(), Opposite), tmp_path / "whole"
    assert jaxrl.train(env, run_dir=whole, learning_rate=0.05, **TINY)["final_eval"] == 0
    jaxrl.train(env, resume=(cut := rewound(whole, tmp_path / "cut", 384)))
    assert_same_run(whole, cut)
    with pytest.raises(jaxrl.UserError, match="cannot resume"):
        jaxrl.train(Counter(), resume=cut)
    with pytest.raises(jaxrl.UserError, match="as env= in Python"):
        evaluate.main([str(whole)])


@pytest.mark.parametrize("engine", ["envpool", "jax"])
def test_procgen_keeps_its_preset_its_split_and_its_band(engine):
    plain = envs.make("maze", preset="generalisation", engine=engine)
    by_option = envs.make(
        "maze", preset="generalisation", engine=engine, wrapper=Grey, frame_stack=2
    )
    for env in (by_option, envs.wrap(plain, Grey, frame_stack=2)):
        assert env.spec.observation.shape == (64, 64, 2)
        assert (env.name, env.preset, env.options) == ("maze", plain.preset, by_option.options)
        assert env.has_test_levels
        assert env.task_range == range(200) != env.with_split("test").task_range
        np.testing.assert_equal(env.published_returns(), plain.published_returns())


def test_a_chooser_gets_the_jax_engine_behind_a_wrapper_and_in_a_mix():
    env = envs.wrap(envs.mix(["maze", "miner"]), Grey)
    played = make_request(env, "plr", {}).env
    assert isinstance(played, jaxrl.JaxEnv)
    assert (played.options.engine, played.spec) == ("jax", env.spec)
    assert played.options.wrapper == env.options.wrapper == "test_wrappers:Grey"


@pytest.mark.slow
def test_the_commands_make_a_wrapped_run_again(tmp_path):
    words = "--env bigfish --preset fast --wrapper test_wrappers:Grey --frame-stack 2 --num-envs 4"
    words += f" --total-steps 256 --eval-episodes 1 --kernels portable --run-dir {tmp_path}"
    trainer.main(words.split(), "ppo", "", "")
    trainer.main(["--resume", str(tmp_path), "--total-steps", "512"], "ppo", "", "")
    assert logged(tmp_path)[-1]["timesteps"] == "512"
    assert evaluate.main([str(tmp_path), "--episodes", "1"])["env"].endswith("Grey and 2 frames")
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("test_wrappers:Grey", "os:abort"))
    for again in (
        lambda: evaluate.main([str(tmp_path)]),
        lambda: trainer.main(["--resume", str(tmp_path)], "ppo", "", ""),
        lambda: jaxrl.train("bigfish", resume=tmp_path),
    ):
        with pytest.raises(jaxrl.UserError, match="part of Python"):
            again()


def test_instances_that_hold_other_arguments_are_other_tasks():
    class Scale(jaxrl.Wrapper):
        def __init__(self, factor):
            self.factor = factor

        def reward(self, reward):
            return self.factor * reward

    first, same, other = (envs.wrap(Counter(), Scale(x)).name for x in (2, 2, -5))
    assert first == same != other
    for given in (Grey(), "test_wrappers:Grey"):
        assert envs.wrap("maze", given).options.wrapper == "test_wrappers:Grey"


def test_mistakes():
    class Misspelt(jaxrl.Wrapper):
        def observe(self, obs):
            return obs

    for wrapper, frames, reason in [
        (Misspelt, 1, "needs an `observation` or a `reward`"),
        (abs, 1, "subclass of jaxrl.Wrapper"),
        (None, 2, "for uint8 images"),
        (None, 0, "at least 1"),
    ]:
        with pytest.raises(jaxrl.UserError, match=reason):
            envs.wrap(Counter(), wrapper, frame_stack=frames)
