"""A policy acts rightly with any key, in its environment's spaces, and with 64-bit types on."""

import dataclasses

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import TINY
from test_export import run_onnx, untrained

import envs
import jaxrl
from envs.adapters.gymnasium_env import GymnasiumEnv
from envs.adapters.gymnasium_spaces import read_spaces
from envs.adapters.gymnasium_view import GymnasiumView
from jaxrl import Box, Discrete, MultiDiscrete, Spec
from jaxrl.export import formats
from jaxrl.kernels.paths import Kernels
from jaxrl.run.storage.loading import build_policy, describe_policy
from jaxrl.run.storage.named_arrays import flatten

LARGEST = np.finfo(np.float32).max


@pytest.mark.parametrize("action", [Discrete(2), MultiDiscrete((2, 2)), Box((2,))])
def test_a_legacy_key_samples_as_a_typed_one_does(action):
    policy, obs = untrained(Spec(Box((2,)), action)), np.zeros((32, 2), np.float32)

    def draws(key):
        each = jax.jit(jax.vmap(lambda obs, key: policy.pure_act(obs, key=key)))
        in_turn = policy.player(32, key=key).act(obs)
        return np.array([policy.act(obs, key=key), in_turn, each(obs, jax.random.split(key, 32))])

    legacy = draws(jax.random.PRNGKey(3))
    np.testing.assert_array_equal(legacy, draws(jax.random.key(3)))
    assert legacy.std(axis=1).all()


class Mirror(gym.Env):
    """Shows one observation, and pays the sum of an action that is in its space."""

    def __init__(self, observation, action):
        self.observation_space, self.action_space = observation, action
        observation.seed(1)
        self.shown = observation.sample()

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, float(np.sum(action)), False, False, {}


NESTED = spaces.Dict(
    {
        "pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        "inner": spaces.Dict({"action_mask": spaces.Box(1, 1, (3,), np.int8)}),
        "frames": spaces.Box(0, 9, (2, 3, 6, 5), np.uint8),
    }
)


@pytest.mark.parametrize(
    ("observation", "action"),
    [
        (spaces.Discrete(4, start=2), spaces.Discrete(3, start=-1)),
        (NESTED, spaces.Discrete(3, start=7)),
        (spaces.MultiDiscrete([3, 4], start=[-5, 2]), spaces.MultiBinary((2, 2))),
        (spaces.Box(0, 1, (32, 32, 1)), spaces.MultiDiscrete([[2], [3]], start=[[4], [-9]])),
        (spaces.Box(0, np.inf, (2,), np.int64), spaces.Box(-100, 100, (2,), np.int8)),
        (spaces.Box(0, 1, (2,), bool), spaces.Box(0.1, 0.3, (2,), np.float64)),
    ],
)
def test_the_gymnasium_view_and_a_policy_speak_the_same_spaces(observation, action):
    game, env = Mirror(observation, action), GymnasiumEnv("a", lambda: Mirror(observation, action))
    view, policy = GymnasiumView(env), untrained(env.spec, channels=[2], block_units=[0])
    obs, _ = view.reset(seed=0)
    assert view.action_space == action
    assert view.observation_space.contains(obs)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=0.5 / 255), obs, game.shown)
    chosen = policy.act(obs)
    np.testing.assert_array_equal(chosen, policy.act(game.shown))
    assert view.step(chosen)[1] == pytest.approx(np.sum(chosen))


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_actions_stay_inside_bounds_that_float32_would_round_outward(dtype):
    space = spaces.Box(*np.array([[-0.1, 0.7], [0.1, 1.1]], dtype), dtype=dtype)
    policy = untrained(read_spaces("fine", spaces.Box(-1, 1, (2,)), space))
    params = jax.tree.map(lambda x: 9 * x, policy.state.params)
    policy = dataclasses.replace(policy, state=policy.state._replace(params=params))
    obs = np.random.default_rng(0).normal(size=(64, 2)).astype("f") * 9
    exported = jax.export.deserialize(bytearray(formats.stablehlo(policy)))
    for actions in (
        policy.act(obs),
        jax.jit(policy.pure_act)(obs),
        run_onnx(policy, {"obs": obs})["action"],
        exported.call(obs=obs)["action"],
    ):
        assert all(map(space.contains, np.asarray(actions)))
        extremes = [np.min(actions, axis=0), np.max(actions, axis=0)]
        np.testing.assert_allclose(extremes, [space.low, space.high], rtol=1e-6)


@pytest.mark.parametrize(
    ("low", "high", "bounded"),
    [(0, 1e6, True), (-1e30, 1e30, True), (0, 1e-9, True), (0, LARGEST, False), (1, 1, False)],
)
def test_only_bounds_near_infinity_count_as_none(low, high, bounded):
    space = Box((2,), low=(-1, low), high=(1, high))
    assert space.is_bounded == bounded
    scale = Spec(Discrete(2), space).action_scale()
    assert (scale is not None and scale[1][1] == np.float32((high - low) / 2)) == bounded


def test_a_run_of_reading_2_keeps_its_narrower_limit():
    assert Spec(Discrete(2), Box((1,), low=0, high=1e6), reading=2).action_scale() is None


def test_the_middle_and_half_width_do_not_overflow():
    space = Box((2,), low=(-LARGEST, LARGEST / 2), high=LARGEST)
    np.testing.assert_allclose(space.middle, [0, 0.75 * LARGEST], rtol=1e-6)
    np.testing.assert_allclose(space.half_width, [LARGEST, LARGEST / 4], rtol=1e-6)


class Dial(jaxrl.JaxEnv):
    """The best action is at four fifths of each range."""

    name, tops = "dial", np.float32([1e6, 1e-6])
    spec = Spec(Box((1,)), Box((2,), low=0, high=tops))

    def reset(self, key):
        return jnp.zeros(()), jnp.ones(1)

    def step(self, key, state, action):
        return state, jaxrl.Outcome(jnp.ones(1), -abs(action / self.tops - 0.8).sum(), True)


def test_ppo_learns_in_a_huge_range_and_a_tiny_one():
    settings = {"num_envs": 16, "num_steps": 8, "head_sizes": [], "learning_rate": 0.02}
    training = jaxrl.make_train(Dial(), "ppo", total_steps=8192, **settings)
    state, _ = jax.jit(training.run)(jax.random.key(0))
    action = training.policy(state).act(np.ones(1, np.float32))
    np.testing.assert_allclose(action / Dial.tops, 0.8, atol=0.08)


@pytest.mark.slow
def test_a_run_trained_without_64_bit_types_acts_and_exports_the_same_with_them(tmp_path):
    jaxrl.train(envs.make("CartPole-v1"), run_dir=tmp_path, **TINY)
    obs, key = np.random.default_rng(0).normal(size=(40, 4)), jax.random.key(0)

    def results():
        policy = jaxrl.load(tmp_path)
        sampled = policy.act(obs, key=key).tolist()
        return sampled, jax.jit(policy.pure_act)(obs).tolist(), formats.onnx(policy)

    expected = results()
    with jax.enable_x64(True):
        assert results() == expected


@pytest.mark.slow
def test_the_native_trunk_has_a_gradient_with_64_bit_types_on():
    spec = Spec(Box((8, 8, 3), "uint8"), Discrete(2))
    policy = untrained(spec, channels=[16], block_units=[0])
    network = policy.network.clone(kernels=Kernels("native"))
    with jax.enable_x64(True):
        weights = jax.eval_shape(network.init, jax.random.key(0), spec.observation_shapes(1))
        value = jax.grad(lambda weights, obs: network.apply(weights, obs).value.sum())
        assert jax.eval_shape(value, weights, spec.observation_shapes(1)) == weights


def test_weights_of_64_bits_load_without_64_bit_types():
    policy, obs = untrained(Spec(Box((2,)), Box((1,)))), np.ones(2, np.float32)
    arrays = {name: np.array(x, np.float64) for name, x in flatten(policy.state).items()}
    loaded = build_policy(describe_policy(policy.network, policy.state), arrays)
    np.testing.assert_allclose(loaded.act(obs), policy.act(obs), rtol=1e-5)
