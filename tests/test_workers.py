"""Gymnasium's copies in worker processes."""

import contextlib
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import jax
import numpy as np
import psutil
import pytest

import envs
import jaxrl
from envs.adapters import gymnasium_env, gymnasium_workers, worker_process
from envs.adapters.gymnasium_state import OwnGenerators
from envs.adapters.gymnasium_workers import PoolOfWorkers
from jaxrl.run.storage.folder import RunFolder

PRIZE = 0


def dice(fault=None, offset=lambda: 0, late=lambda: 0, made=lambda env: None):
    """It draws from NumPy's global generator. `late` comes after the steps of the trial."""

    class Dice(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        action_space = gymnasium.spaces.Discrete(2)

        def __init__(self):
            made(self)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.t = 0
            return np.zeros(1), {}

        def step(self, action):
            self.t += 1
            if fault and self.t == 5:
                raise fault
            obs = np.random.rand(1) + self.np_random.random() + offset()
            obs += late() if self.t == 5 else 0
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
def test_one_whose_copies_share_a_generator_stays_here(capsys):
    pool = dice(offset=np.random.default_rng(0).random).with_workers(None).open(3, 7)
    assert not isinstance(pool, PoolOfWorkers)
    assert "gave other steps" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "seen", "message"),
    [(KeyError("lost"), KeyError, "lost"), (SystemExit(3), jaxrl.RunFailed, "with status 3")],
)
def test_a_workers_fault_is_named(fault, seen, message):
    with pytest.raises(seen, match=message):
        played(dice(fault).with_workers(1).open(3, 7))


def test_workers_have_the_scripts_ids_and_settings_as_they_are_when_the_pool_opens(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Prized-v0", dice(late=lambda: PRIZE)._factory)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    env = envs.make("gymnasium/Prized-v0")
    monkeypatch.setitem(globals(), "PRIZE", 100)
    jax.devices()  # From now on, JAX warns of a fork.
    with warnings.catch_warnings(record=True, action="always") as caught:
        pool = env.with_workers(2).open(3, 7)
    assert not caught
    assert (played(pool)[5].final_obs > 100).all()


@pytest.fixture(params=["JAX", "thread", "socket"])
def unfit(request):
    """What the message says, and a function that works in this process alone."""
    ours, theirs = socket.socketpair()
    with ours, theirs, ThreadPoolExecutor(1) as thread:
        double = jax.jit(lambda x: 2 * x)
        function = {
            "JAX": lambda: float(double(np.float32(1))),
            "thread": lambda: thread.submit(int, 2).result(),
            "socket": lambda: ours.send(b"ab"),
        }[request.param]
        function()
        yield request.param, function


@pytest.mark.usefixtures("_all_slow")
@pytest.mark.parametrize("when", ["offset", "late"])
def test_what_no_fork_can_do_is_played_here_or_refused(unfit, when, capsys, monkeypatch):
    monkeypatch.setattr(worker_process, "EXIT_SECONDS", 0.2)
    (reason, function), before = unfit, psutil.Process().children()
    env = dice(**{when: function})
    np.testing.assert_equal(played(env.with_workers(None).open(3, 7)), played(env.open(3, 7)))
    assert reason in capsys.readouterr().err
    with pytest.raises(jaxrl.UserError, match=f"--env-workers 0: .*{reason}"):
        played(env.with_workers(2).open(3, 7))
    assert set(psutil.Process().children()) <= set(before)


def test_a_worker_that_never_starts_is_refused(monkeypatch):
    monkeypatch.setattr(gymnasium_workers, "START_SECONDS", 0.2)
    monkeypatch.setattr(worker_process, "EXIT_SECONDS", 0.2)
    here = os.getpid()
    with pytest.raises(jaxrl.UserError, match="waits for a thread"):
        dice(made=lambda _: os.getpid() == here or time.sleep(60)).with_workers(1).open(3, 7)


def test_a_worker_that_waits_for_its_own_thread_is_not_refused():
    def late():
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(time.sleep, 0.25).result() or 100

    assert (played(dice(late=late).with_workers(3).open(3, 7))[5].final_obs > 100).all()


def test_workers_start_while_another_seed_steps_and_computes():
    env, stop, rounds = dice(), threading.Event(), threading.Semaphore(0)
    matrix, qr = np.random.default_rng(0).random((400, 400)), jax.jit(jax.numpy.linalg.qr)

    def other_seed():
        while not stop.is_set():
            OwnGenerators([0]).map(time.sleep, [0.01])
            jax.block_until_ready(qr(matrix))
            rounds.release()

    threading.Thread(target=other_seed, daemon=True).start()
    try:
        for pause in (0, 0.015, 0.02):
            assert rounds.acquire(timeout=60)
            time.sleep(pause)
            np.testing.assert_equal(played(env.with_workers(2).open(3, 7)), played(env.open(3, 7)))
            while rounds.acquire(blocking=False):
                pass
        assert rounds.acquire(timeout=60), "the fork hung the other thread"
    finally:
        stop.set()


def test_workers_hold_no_lock_of_the_runs_and_share_no_place_in_a_file(tmp_path):
    (tmp_path / "data").write_bytes(bytes([10, 20, 30]))
    with (tmp_path / "data").open("rb", buffering=0) as data:
        with RunFolder(tmp_path).locked():
            pool = dice(late=lambda: data.read(1)[0]).with_workers(3).open(3, 7)
        with RunFolder(tmp_path).locked():
            assert (played(pool)[5].final_obs // 10 == 1).all()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_workers_outlast_a_schedulers_signals_and_their_children_do_not(number):
    """One at a time: four nested handlers would overflow the stack of pytest's faulthandler."""

    def statuses():
        program = subprocess.Popen(["sleep", "20"])
        (fork := multiprocessing.get_context("fork").Process(target=time.sleep, args=[20])).start()
        program.terminate()
        fork.terminate()
        fork.join()
        return 100 * (program.wait() == fork.exitcode == -signal.SIGTERM)

    pool = dice(late=statuses).with_workers(1).open(3, 7)
    for process in [keeper := pool.workers[0].process, *keeper.children()]:
        process.send_signal(number)
    assert (played(pool)[5].final_obs > 100).all()


def assert_all_end(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 60
    while (left := list(filter(runs, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in left:
        process.kill()
    assert not left


def start_simulator():
    """It is deaf to SIGTERM, in a session of its own, and has a child."""
    words = ["sh", "-c", "trap '' TERM; sleep 200 & echo; wait"]
    simulator = subprocess.Popen(words, stdout=subprocess.PIPE, start_new_session=True)
    simulator.stdout.readline()


@pytest.mark.parametrize("ending", ["closed", "stuck", "worker killed", "keeper killed"])
def test_an_environments_descendants_end_with_its_worker(ending, monkeypatch):
    monkeypatch.setattr(worker_process, "EXIT_SECONDS", 0.5)
    here = os.getpid()
    env = dice(made=lambda _: os.getpid() == here or start_simulator())
    with contextlib.closing(env.with_workers(1).open(1, 7)) as pool:
        (worker,) = (keeper := pool.workers[0].process).children()
        family = keeper.children(recursive=True)
        assert len(family) == 5  # The worker, and the simulators of its trial and its copy.
        if ending == "stuck":
            worker.suspend()
        elif ending != "closed":
            (worker if ending == "worker killed" else keeper).kill()
            assert_all_end([keeper])
            with pytest.raises(jaxrl.RunFailed, match="with status -9"):
                pool.reset()
    assert_all_end([keeper, *family])


KILLED = """
import atexit, os, sys, time
from test_workers import dice, start_simulator, worker_process

worker_process.EXIT_SECONDS = 0.2
atexit.register(os.write, 1, b"exit handler")
(unflushed := open(1, "w", closefd=False)).write("buffer")
dice().with_workers(1).open(1, 0).close()

def hang():
    start_simulator()
    os.write(1, b"stuck\\n")
    time.sleep(200)

(pool := dice(late=hang).with_workers(1).open(1, 0)).reset()
while True:
    pool.step([0])
"""


def test_a_killed_run_leaves_nothing_and_its_workers_never_act_for_it():
    words, folder = [sys.executable, "-c", KILLED], os.path.dirname(__file__)
    with psutil.Popen(words, cwd=folder, stdout=subprocess.PIPE) as run:
        first, family = run.stdout.readline(), run.children(recursive=True)
        run.kill()
        assert_all_end(family)
        assert (first + run.stdout.read(), len(family)) == (b"stuck\n", 4)


@pytest.mark.parametrize("failing", ["making", "closing"])
def test_one_copys_error_leaves_no_other_open(failing):
    made, closed = [], []

    def note(env):
        def close():
            closed.append(env)
            if failing == "closing" and env in made[3:4]:
                raise KeyError(failing)

        if failing == "making" and len(made) == 4:
            raise KeyError(failing)
        made.append(env)
        env.close = close

    env = dice(made=note)
    with pytest.raises(KeyError, match=failing):
        env.open(3, 7).close()
    assert set(closed) == set(made)
