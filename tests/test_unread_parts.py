"""A network that leaves out a part of the observation, and a default that is not the first's."""

import json

import flax.linen as nn
import jax
import numpy as np
import pytest

import configs
import envs
import jaxrl
from jaxrl.config.factory import make_agent, reading_line, without_unread_parts
from jaxrl.config.yaml_file import format_settings
from jaxrl.kernels.paths import Kernels
from jaxrl.run import training
from jaxrl.run.storage.folder import RunFolder
from jaxrl.runners.play.policy import Policy
from train.studies.grid import StudyFile

KEY = jax.random.key(0)


class Flat(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return obs["matrix"].reshape(len(obs["matrix"]), -1)


def as_trained(env, algo="dqn", network=None, **settings):
    config = training.make_request(env, algo, settings, network=network).config
    return config, without_unread_parts(config, env)


def policy_of(config, env):
    agent = make_agent(config, env, Kernels())
    return Policy(agent.network, agent.init_policy(KEY))


def test_slithers_dqn_trains_without_the_matrix_and_plays_the_whole_game():
    config, env = as_trained(whole := envs.make("slither"))
    assert (list(env.spec.parts), list(whole.spec.parts)) == (["sectors"], ["matrix", "sectors"])
    assert list(jax.eval_shape(env.reset, KEY)[1]) == ["sectors"]
    assert "'matrix' is left out" in reading_line(config, env)

    policy, sectors = policy_of(config, env), np.random.default_rng(0).random((5, 99))
    policy.require_fit(whole)
    obs = {"sectors": sectors, "matrix": np.zeros((5, 64, 64, 12), np.uint8)}
    expected = policy.act({"sectors": sectors}).tolist()
    assert policy.act(obs).tolist() == policy.player(5).act(obs).tolist() == expected
    with pytest.raises(jaxrl.UserError, match="The policy takes"):
        policy.require_fit(envs.make("slither", sectors=False))


@pytest.mark.parametrize(
    ("options", "settings"),
    [({"sectors": False}, {}), ({}, {"conv_channels": [8, 8, 8, 8]}), ({}, {"network": Flat})],
)
def test_whoever_needs_the_matrix_gets_it(options, settings):
    config, env = as_trained(envs.make("slither", **options), **settings)
    assert "'matrix' Box" in reading_line(config, env)


def test_any_environments_part_can_go_unread():
    config, env = as_trained(envs.make("pyre"), "ppo", unread_parts=["window"])
    names = json.dumps(jax.tree.map(np.shape, policy_of(config, env).state.params))
    assert "encoder_scalars" in names
    assert "encoder_window" not in names
    with pytest.raises(jaxrl.UserError, match="Did you mean window"):
        as_trained(env, "ppo", unread_parts=["windo"])
    with pytest.raises(jaxrl.UserError, match="nothing would be read"):
        as_trained(env, "ppo", unread_parts=["window", "scalars"])


@pytest.mark.parametrize("name", ["slither", "pyre"])
def test_a_retuned_default_still_shows_all_that_the_first_releases_policies_read(name):
    first, now = (envs.make(name, preset=preset).spec for preset in ("v1", "default"))
    assert first.select(now.observation) == first.observation


@pytest.fixture
def first_release(tmp_path, resolved):
    """A run of a study on MiniHack, as that release stored it."""
    values = resolved("--env", "minihack", "--preset", "v1", algo="ppo")
    for later in ("trail_size", "unread_parts", "layer_norm", "pool_padding", "adam_form"):
        del values[later]
    for later in ("kl_estimate", "reward_norm_gamma", "reward_norm_every"):
        del values[later]
    (folder := RunFolder(tmp_path / "runs" / "minihack" / "PPO")).path.mkdir(parents=True)
    folder.initialise("ppo", format_settings(values), reading=1)
    return folder


def test_what_the_first_release_stored_keeps_its_default(
    first_release, resolved, monkeypatch, tmp_path
):
    assert resolved("--env", "minihack", algo="ppo")["trail_size"] > 0
    assert resolved("--config", first_release.config, algo="ppo")["trail_size"] == 0
    resumed = resolved("--resume", first_release.path, "--preset", "quick", algo="ppo")
    assert (resumed["trail_size"], resumed["final_episodes"]) == (0, 2)

    monkeypatch.setattr(training, "run_training", lambda request: request.env)
    env = jaxrl.train(envs.make("minihack", workers=1), resume=first_release.path)
    assert (list(env.spec.parts), env.options.workers) == (["local"], 1)

    (file := tmp_path / "study.yaml").write_text("envs: [minihack]\nmethods: {A2C: {algo: a2c}}")
    begun = StudyFile(file).grid(tmp_path).candidates[0][0].request.env
    assert begun.preset == configs.load(("minihack",), "v1", "minihack", reading=1)
