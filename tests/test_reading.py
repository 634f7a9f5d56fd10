"""How other libraries' spaces, masks and wrappers are read, and that a stored run keeps its way."""

import json
import random

import gymnasium as gym
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnax.wrappers import purerl
from helpers import TINY, assert_same_run, rewound
from probes import Counter, MaskedBandit, OnHost

import envs
import jaxrl
from envs.adapters.gymnasium_env import GymnasiumEnv
from envs.adapters.gymnasium_spaces import read_spaces
from jaxrl import Box, Discrete, MultiCategorical, MultiDiscrete, Spec
from jaxrl.networks.own_modules import with_full_range
from jaxrl.runners.pools import open_pool
from train import evaluate


class Echo(gym.Env):
    """Shows what it is told to, and notes its actions."""

    def __init__(self, observation=None, action=None, show=None, info=lambda t: {}):
        self.observation_space = observation or spaces.Box(0, 1, (2,), np.float32)
        self.action_space, self.info, self.taken = action or spaces.Discrete(3), info, []
        self.observation_space.seed(0)
        first = self.observation_space.sample()
        self.show = show or (lambda: first)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.show(), self.info(0)

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        return self.show(), 0.1, False, self.t == 5, self.info(self.t)


def adapted(*args, wrap=lambda env: env, **kwargs):
    return GymnasiumEnv("echo", lambda: wrap(Echo(*args, **kwargs)))


def started(env):
    pool = env.open(1, 0)
    return pool, *pool.reset()


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "as_ours"),
    [
        ((20, 24, 3), np.uint8, 255, lambda x: x),
        ((20, 24), np.uint8, 255, lambda x: x[..., None]),
        ((3, 20, 24), np.uint8, 255, lambda x: np.dstack(x)),
        ((3, 7, 7), np.uint8, 9, lambda x: np.dstack(x)),
        ((4, 20, 24, 3), np.uint8, 255, lambda x: np.concatenate(x, -1)),
        ((4, 3, 20, 24), np.uint8, 255, lambda x: np.dstack(np.concatenate(x))),
        ((4, 32, 32), np.float32, 1, lambda x: np.rint(255 * np.dstack(x))),
    ],
)
def test_images_become_height_width_and_channels_oldest_first(shape, dtype, high, as_ours):
    space = spaces.Box(0, high, shape, dtype, seed=0)
    spec, theirs = read_spaces("echo", space, spaces.Discrete(2)), space.sample()
    assert spec.images
    saved = Spec.from_json(json.loads(json.dumps(spec.to_json()))).translation
    np.testing.assert_array_equal(saved.observation(theirs), as_ours(theirs))
    np.testing.assert_array_equal(saved.observation(theirs[None])[0], as_ours(theirs))


def test_an_image_is_stretched_from_its_bounds_unless_the_run_began_without():
    env = adapted(spaces.Box(0, 2, (3, 3, 1), np.uint8))
    grid = jnp.arange(3, dtype=jnp.uint8)
    assert with_full_range(grid, env.spec).tolist() == [0, 128, 255]
    assert with_full_range(grid, env.with_reading(1).spec).tolist() == [0, 1, 2]


def test_integers_stay_integers_and_text_is_left_out():
    parts = {"ids": spaces.Box(0, 99, (2,), np.int64), "pair": spaces.MultiDiscrete([3, 4])}
    env = adapted(spaces.Dict(parts | {"mission": spaces.Text(9)}))
    assert env.spec.observation == {
        "ids": Box((2,), "int32", 0, 99),
        "pair": Box((2,), "int32", 0, (2, 3)),
    }
    assert env.with_reading(1).spec.observation["ids"].dtype == "float32"
    with pytest.raises(jaxrl.UserError, match="Sequence observations in 'list'"):
        adapted(spaces.Dict(parts | {"list": spaces.Sequence(spaces.Discrete(2))}))


@pytest.mark.parametrize(
    ("low", "high", "scale"),
    [(16, 28, (22, 6)), (-100, 100, (0, 100)), (5, np.inf, (6, 1)), (-2, 2, None), (0, 1, None)],
)
def test_box_actions_are_scaled_only_where_a_standard_normal_would_miss(low, high, scale):
    found = Spec(Discrete(2), Box((1,), low=low, high=high)).action_scale()
    assert (found and tuple(x.item() for x in found)) == scale


def test_several_choices_have_the_distribution_of_their_product():
    logits, mask = jnp.log(jnp.array([[1.0, 3, 1, 1, 2]])), jnp.array([[1, 1, 1, 0, 1]], bool)
    policy = MultiCategorical.split(logits, mask, (2, 3))
    assert policy.mode().tolist() == [[1, 2]]
    assert jnp.exp(policy.log_prob(jnp.array([[0, 2]]))) == pytest.approx(1 / 4 * 2 / 3)
    chances = np.outer([1 / 4, 3 / 4], [1 / 3, 2 / 3])
    assert policy.entropy() == pytest.approx(-(chances * np.log(chances)).sum())


@pytest.mark.parametrize(
    "action",
    [
        spaces.MultiBinary((2, 2)),
        spaces.Box(-2, 3, (2,), np.int16),
        spaces.Box(0.1, 0.3, (2,), np.float64),
        spaces.Discrete(3, start=-1),
    ],
)
def test_actions_arrive_in_their_own_space(action):
    jaxrl.runners.checks.environment.play_randomly(
        adapted(action=action), 2, 12
    )  # `Echo` asserts it.
    pool, *_ = started(env := adapted(action=action))
    assert pool.step(np.zeros((1, *env.spec.action.shape), int)).episode_length == 1


def cue_in_their_spaces():
    observation = spaces.Dict(
        {"deep": spaces.Tuple([spaces.Discrete(3, start=4)]), "action_mask": spaces.MultiBinary(5)}
    )
    shown = {"deep": (6,), "action_mask": np.int8([0, 1, 0, 0, 1])}
    return Echo(observation, spaces.MultiDiscrete([2, 3], start=[10, -1]), lambda: shown)


@pytest.mark.slow
def test_a_policy_speaks_the_users_spaces_and_resumes(tmp_path, capsys):
    env = envs.make("test_reading:cue_in_their_spaces")
    jaxrl.train(env, run_dir=tmp_path / "a", **TINY)
    said, policy = capsys.readouterr().err, jaxrl.load(tmp_path / "a")
    assert "'deep.0' Discrete(3) as a category, counted from 4" in said
    assert "masked, counted from 10, -1" in said
    obs, _ = cue_in_their_spaces().reset()
    assert policy.act(obs).tolist() == [11, 1]
    for deep, cause in [((0,), "3 declared categories"), (([[6, 6]],), "'deep.0' is declared")]:
        with pytest.raises(jaxrl.UserError, match=cause):
            policy.act(obs | {"deep": deep})
    jaxrl.train(env, resume=rewound(tmp_path / "a", tmp_path / "b", 384))
    assert_same_run(tmp_path / "a", tmp_path / "b")


def counts():
    return Echo(spaces.Box(0, 9, (2,), np.int32), spaces.Box(16, 28, (1,)))


@pytest.mark.slow
def test_a_run_keeps_the_reading_that_it_began_with(tmp_path):
    env = envs.make("test_reading:counts")
    for name, reading in {"old": 1, "new": 2}.items():
        jaxrl.train(env.with_reading(reading), run_dir=tmp_path / name, **TINY)
    assert jaxrl.load(tmp_path / "old").act(counts().reset()[0]) == 16
    assert 17 < jaxrl.load(tmp_path / "new").act(counts().reset()[0]) < 27
    jaxrl.train(env, resume=rewound(tmp_path / "old", tmp_path / "again", 384))
    assert_same_run(tmp_path / "old", tmp_path / "again")
    assert evaluate.main([str(tmp_path / "old"), "--episodes", "2"])["mean"] == pytest.approx(0.5)


def with_attribute(name, value):
    return lambda env: setattr(env, name, value) or env


@pytest.mark.parametrize(
    "arrival",
    [
        {"info": lambda t: {"action_masks": [0, 1, 0]}},
        {"info": lambda t: {"action_mask": np.array([[0, 1, 0]])} if t else {}},
        {"wrap": with_attribute("action_mask", lambda: [False, True, False])},
        {"wrap": with_attribute("action_masks", np.array([0.0, 1.0, 0.0]))},
    ],
)
def test_masks_are_honoured_however_they_arrive(arrival):
    pool, *_ = started(adapted(**arrival))
    assert pool.step(np.array([1])).action_mask.tolist() == [[False, True, False]]


class NothingLegal(MaskedBandit):
    def action_mask(self, state):
        return jnp.zeros_like(super().action_mask(state))


@pytest.mark.parametrize("env", [NothingLegal(), OnHost(NothingLegal())])
@pytest.mark.slow
def test_an_empty_mask_is_named_and_leaves_no_folder(env, tmp_path):
    with pytest.raises(jaxrl.UserError, match="mask left no action legal"):
        jaxrl.train(env, run_dir=tmp_path / "runs" / "a", **TINY)
    assert not list(tmp_path.iterdir())


def test_stray_axes_are_forgiven_and_other_shapes_named():
    assert started(adapted(show=lambda: np.ones((1, 2))))[1].shape == (1, 2)
    with pytest.raises(jaxrl.UserError, match=r"shape \(2,\), and has \(2, 2\)"):
        started(adapted(show=lambda: np.ones((2, 2))))


def test_a_shared_inner_environment_is_refused():
    game = Echo()
    with pytest.raises(jaxrl.UserError, match="new environment"):
        GymnasiumEnv("shared", lambda: wrappers.TimeLimit(game, 3))


def test_normalising_wrappers_change_neither_returns_nor_observations():
    def as_in_cleanrl(env):
        env = wrappers.NormalizeObservation(env)
        env = wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), env.observation_space)
        return wrappers.NormalizeReward(env)

    pool, obs, _ = started(adapted(show=lambda: np.float32([50, 60]), wrap=as_in_cleanrl))
    step = [pool.step(np.array([0])) for _ in range(5)][-1]
    assert obs.tolist() == [[50, 60]]
    assert step.episode_return == pytest.approx(0.5)
    assert step.reward != pytest.approx(0.1)


def test_global_generators_follow_the_seed_and_each_pool_has_its_own():
    env = adapted(show=lambda: np.float32([np.random.rand(), random.random()]))
    outside = np.random.get_state()[1].tolist(), random.getstate()
    (one, first, _), (twin, second, _) = started(env), started(env)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(*(pool.step(np.array([0])).obs for pool in (one, twin)))
    assert (env.open(1, 1).reset()[0] != first).all()
    assert outside == (np.random.get_state()[1].tolist(), random.getstate())


def test_long_episodes_add_up_without_drift():
    class Tenths(Counter):
        def step(self, key, state, action):
            return state, jaxrl.Outcome(self.reset(key)[1], 0.1, False)

    batch, key = jaxrl.runners.compiled.vector_env.VectorEnv(Tenths(), 1), jax.random.key(0)
    last = jax.lax.fori_loop(
        0, 20_000, lambda _, s: batch.step_with_key(key, s, jnp.zeros(1, int))[0], batch.reset(key)
    )
    totals, going = jaxrl.runners.pools.EpisodeTotals(1), np.zeros(1, bool)
    for _ in range(20_000):
        step = totals.step(None, np.array([0.1]), going, going, None)
    assert [last.episode_return[0], step.episode_return[0]] == pytest.approx([2000] * 2, abs=1e-3)


def wrapped_catch():
    env, params = gymnax.make("Catch-bsuite")
    return purerl.LogWrapper(purerl.FlattenObservationWrapper(env)), params


def test_gymnax_wrappers_are_stepped_and_keep_the_last_observation():
    pool = open_pool(envs.make("test_reading:wrapped_catch"), 1, 0)
    pool.reset()
    step = [pool.step(np.array([1])) for _ in range(9)][-1]
    assert step.terminated
    assert step.final_obs.shape == (1, 50)
    assert not step.final_obs[0, :5].any()  # The ball is at the bottom, and the next at the top.
    assert step.obs[0, :5].any()


def test_several_choices_are_refused_by_an_agent_that_needs_one():
    env = adapted(action=spaces.MultiDiscrete([2, 2]))
    assert env.spec.action == MultiDiscrete((2, 2))
    with pytest.raises(jaxrl.UserError, match=r"has MultiDiscrete\(\[2, 2\]\)"):
        jaxrl.train(env, "dqn")
