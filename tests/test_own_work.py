"""A user's own environments and estimators, the manual's examples among them."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import TINY, assert_same_state
from probes import Corridor, MaskedBandit

import envs
import jaxrl
from envs.adapters.gymnasium_env import GymnasiumEnv
from jaxrl import Box, Discrete, Spec
from jaxrl.runners.checks.environment import play_randomly
from train import describe, evaluate


class Doors(gymnasium.Env):
    """Doors 5 to 7, one of them barred; the highest open one pays most. It reuses its buffer."""

    observation_space = spaces.Dict(
        {"room/id": spaces.Discrete(3, start=1), "rest": spaces.Tuple([spaces.Box(0, 9, (1,))])}
    )
    action_space = spaces.Discrete(3, start=5)

    def __init__(self):
        self.buffer = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.barred, self.buffer[0] = self.np_random.integers(3), 0
        return self.view(), {"action_mask": np.arange(3) != self.barred}

    def step(self, action):
        assert action in (5, 6, 7)
        assert action != 5 + self.barred
        self.buffer[0] = 9
        return self.view(), action, True, False, {}

    def view(self):
        return {"room/id": self.barred + 1, "rest": (self.buffer,)}


@pytest.mark.slow
def test_a_gymnasium_factory_with_dict_observations_and_masks(tmp_path):
    env = envs.make(f"{__file__}:Doors")
    assert env.spec == Spec(
        {"rest.0": Box((1,), low=0, high=9), "room.id": Discrete(3)}, Discrete(3), True
    )
    pool = env.open(5, 0)
    obs, mask = pool.reset()
    assert (mask.argmin(1) == obs["room.id"]).all()
    step = pool.step(mask.argmax(1))
    assert (step.final_obs["rest.0"] - step.obs["rest.0"] == 9).all()
    jaxrl.train(env, run_dir=tmp_path, **TINY | {"learning_rate": 0.05})
    assert set(evaluate.main([str(tmp_path)])["policies"][0]["returns"]) == {6, 7}


@pytest.mark.parametrize("name", ["gymnasium/Pendulum-v1", "FrozenLake-v1"])
@pytest.mark.slow
def test_other_libraries_ids_train_and_resume_exactly(name, tmp_path):
    env, settings = envs.make(name), TINY | {"anneal_lr": False}
    jaxrl.train(env, run_dir=tmp_path / "whole", **settings | {"total_steps": 1024})
    jaxrl.train(env, run_dir=tmp_path / "parts", **settings)
    jaxrl.train(envs.make(env.name), resume=tmp_path / "parts", total_steps=1024)
    assert_same_state(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"reset": lambda self: self.view()}, "reset takes `seed`"),
        ({"step": lambda self, action: (self.view(), 0, True, {})}, "step returns"),
        (
            {"view": lambda self: {"room/id": 1, "rest": ([1, 2],)}},
            r"shape \(1,\), and has \(2,\)",
        ),
    ],
)
def test_gymnasium_mistakes(method, message):
    with pytest.raises(jaxrl.UserError, match=message):
        play_randomly(GymnasiumEnv("doors", type("Faulty", (Doors,), method)), 2, 2)


def test_names():
    assert envs.make("pong-v5").spec.observation == Box((84, 84, 4), "uint8", 0, 255)
    assert str(envs.make("MazeMemory-v0")) == "maze (memory, levels 0-499)"
    assert isinstance(envs.make("CartPole-v1"), jaxrl.JaxEnv)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("HalfCheeta-v4", "Did you mean HalfCheetah-v4?"),
        ("Go9x9-v1", "several players"),
        ("nowhere:make", "no module nowhere"),
        ("nowhere.py:make", "no file"),
        ("nowhere:Game-v0", "Gymnasium cannot make"),
        ("probes:Loterry", "Did you mean Lottery?"),
        ("probes:Corridor", "callable with no arguments"),
        ("probes:configure", "returned a Config"),
        ("jaxrl:JaxEnv", "lacks reset and step"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(jaxrl.UserError) as refusal:
        envs.make(name)
    assert message in str(refusal.value)


def test_describe(capsys):
    describe.main(["--env", "maze", "--distribution-mode", "easy", "--num-steps", "500"])
    said = capsys.readouterr().out
    for part in (
        "maze (easy",
        "Box((64, 64, 3), uint8), an image",
        "Discrete(15)",
        "The contract holds",
    ):
        assert part in said
    assert "Warning" not in said


def broken(change):
    class Broken(Corridor):
        def step(self, key, position, action):
            return change(*super().step(key, position, action))

    return Broken(3, "terminated")


class NothingLegal(MaskedBandit):
    def action_mask(self, state):
        return jnp.zeros(3, bool)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (broken(lambda s, o: (s, *o)), "step must return"),
        (broken(lambda s, o: (s, o._replace(obs=jnp.zeros(2)))), r"shape \(\), and is \(2,\)"),
        (broken(lambda s, o: (s, o._replace(reward=jnp.ones(1)))), "reward should be"),
        (broken(lambda s, o: (s + 0.5, o)), "Start it as a float"),
        (broken(lambda s, o: ((s, s), o)), "same structure"),
        (broken(lambda s, o: (s, o._replace(reward=jnp.inf))), "reward was not finite"),
        (broken(lambda s, o: (s, o._replace(obs=o.obs + 9))), "outside Discrete"),
        (NothingLegal(), "no action legal"),
    ],
)
def test_the_checker_names_what_is_wrong(env, message):
    with pytest.raises(jaxrl.UserError, match=message):
        play_randomly(env, 2, 5)
