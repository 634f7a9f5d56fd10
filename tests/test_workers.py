"""Gymnasium's copies in worker processes."""

import contextlib
import os

import gymnasium
import numpy as np
import psutil
import pytest

import envs
import jaxrl
from envs.adapters import gymnasium_env
from envs.adapters.gymnasium_workers import PoolOfWorkers


def dice(fault=None, offset=lambda: 0):
    """It draws from NumPy's global generator. The class is local, as a script's would be."""

    class Dice(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.t = 0
            return np.zeros(1), {}

        def step(self, action):
            self.t += 1
            if fault and self.t == 5:
                raise fault
            obs = np.random.rand(1) + self.np_random.random() + offset()
            return obs, action, False, self.t == 5, {}

    return gymnasium_env.GymnasiumEnv("dice", Dice)


def played(pool):
    with contextlib.closing(pool):
        return [pool.reset(), *(pool.step(np.arange(3) % 2) for _ in range(7))]


@pytest.fixture
def _all_slow(monkeypatch):
    monkeypatch.setattr(gymnasium_env, "SLOW_STEP_SECONDS", 0)
    monkeypatch.setattr(gymnasium_env, "cpu_count", lambda: 2)


def test_a_quick_environment_stays_in_this_process():
    with contextlib.closing(envs.make("gymnasium/CartPole-v1").with_workers(None).open(4, 0)) as p:
        assert not isinstance(p, PoolOfWorkers)


@pytest.mark.usefixtures("_all_slow")
def test_a_slow_one_takes_the_same_steps_in_workers_and_leaves_none_behind():
    before, pool = psutil.Process().children(), dice().with_workers(None).open(3, 7)
    assert len(pool.workers) == 2
    np.testing.assert_equal(played(pool), played(dice().open(3, 7)))
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.usefixtures("_all_slow")
def test_one_that_would_play_otherwise_there_stays_here(capsys):
    pool = dice(offset=os.getpid).with_workers(None).open(3, 7)
    assert not isinstance(pool, PoolOfWorkers)
    assert "gave other steps" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "seen", "message"),
    [(KeyError("lost"), KeyError, "lost"), (SystemExit(3), jaxrl.RunFailed, "with status 3")],
)
def test_a_workers_fault_is_named(fault, seen, message):
    with pytest.raises(seen, match=message):
        played(dice(fault).with_workers(1).open(3, 7))
