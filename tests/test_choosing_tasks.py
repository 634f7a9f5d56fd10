"""Rollouts name their tasks, and an agent may choose the next."""

import contextlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, logged, rewound, slow
from probes import Counter, Ladder, Locks, OnHost

import jaxrl
from jaxrl import envs
from jaxrl.support.references import resolve
from train import report

SMALL = {"num_envs": 4, "num_steps": 9, "num_minibatches": 1, "head_sizes": []}
LOWEST_FIRST = Path(__file__).parents[1] / "examples" / "lowest_return_first.py"


class Noting(jaxrl.PPO):
    """Keeps the last rollout's tasks, and the observations that go with them."""

    def init_extra(self, key):
        return jnp.zeros((2, self.num_steps, self.num_envs), jnp.int32)

    def update(self, state, rollout, key):
        return super().update(
            state._replace(extra=jnp.stack([rollout.task, rollout.obs])), rollout, key
        )


class InTurn(Noting):
    def choose_tasks(self, state, key, count):
        return (state.updates + jnp.arange(count)) % len(self.tasks)


class Pregenerated(Locks):
    """Two of a rollout's three resets are made before it."""

    costly_reset, steps_for_each_reset = True, 9


def after_one_update(env, agent, key=0, **settings):
    training = jaxrl.make_train(env, agent, **SMALL | settings)
    return training.step(training.init(jax.random.key(key)))[0].agent.extra


@pytest.mark.parametrize("env", [Locks(), Pregenerated(), envs.mix([Locks(), Pregenerated()])])
@pytest.mark.slow
def test_chosen_tasks_are_dealt_in_turn_and_played(env):
    task, obs = jax.jit(lambda: after_one_update(env, InTurn))()
    first, second = [0, 1, 2, 3], [4, 5, 6, 7]
    assert task.tolist() == [first] * 3 + [first] * 3 + [second] * 3
    np.testing.assert_array_equal(obs // 3, task)


@pytest.mark.slow
def test_without_a_choice_each_seed_under_vmap_draws_all_tasks_and_names_them():
    def tasks(seed):
        return after_one_update(Locks(), Noting, seed, num_envs=64)

    task, obs = jax.jit(jax.vmap(tasks))(jnp.arange(2)).swapaxes(0, 1)
    np.testing.assert_array_equal(obs // 3, task)
    assert [len(np.unique(own)) for own in task] == [8, 8]
    assert (task[0] != task[1]).any()


def test_a_curriculums_tasks_come_through_the_same_column():
    task, obs = jax.jit(lambda: after_one_update(Ladder(), Noting))()
    np.testing.assert_array_equal(obs, task)


@pytest.mark.slow
def test_a_task_outside_the_training_set_is_refused(tmp_path):
    class Astray(jaxrl.PPO):
        def choose_tasks(self, state, key, count):
            return jnp.full(count, len(self.tasks))

    with pytest.raises(jaxrl.UserError, match=r"outside self.tasks, which is range\(0, 8\)"):
        jaxrl.train(Locks(), Astray, run_dir=tmp_path / "run", **TINY)


class OwnReset(Locks):
    def reset(self, key):
        return super().reset_task(key, jnp.int32(0))


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (Counter(), "needs a `num_tasks`"),
        (OwnReset(), "needs a `num_tasks`"),
        (OnHost(Locks()), "stepped from the host"),
        (Ladder(), "so does the curriculum"),
    ],
)
def test_an_environment_that_cannot_take_the_choice_is_refused(env, reason, tmp_path):
    with pytest.raises(jaxrl.UserError, match=reason):
        jaxrl.train(env, "plr", run_dir=tmp_path / "run")


def test_procgen_takes_the_jax_engine_for_a_chooser_unless_another_is_asked_for(resolved, tmp_path):
    assert resolved("--env", "maze", algo="plr")["engine"] == "jax"
    assert resolved("--preset", "fast", "--num-levels", "9", algo="plr")["engine"] == "jax"
    assert resolved("--env", "maze", algo="drac")["engine"] == "envpool"
    training = jaxrl.make_train(envs.make("maze", start_level=7, num_levels=3), "plr")
    assert training.agent.tasks == range(7, 10)
    with pytest.raises(jaxrl.UserError, match="Set engine to jax"):
        jaxrl.train(envs.make("maze", engine="envpool"), "plr", run_dir=tmp_path / "run")
    with pytest.raises(jaxrl.UserError, match="--num-levels 200"):
        jaxrl.make_train(envs.make("maze", preset="fast"), "plr")


def test_envpools_steps_name_the_level_that_they_were_taken_on():
    env, first_frames = envs.make("bigfish", num_levels=5), {}
    with contextlib.closing(env.open(8, 0)) as pool:
        obs, fresh = pool.reset()[0], np.ones(8, bool)
        for _ in range(300):
            step = pool.step(np.full(8, 7))
            for level, frame in zip(step.task[fresh], obs[fresh], strict=True):
                first_frames.setdefault(int(level), []).append(frame.tobytes())
            obs, fresh = step.obs, step.ended
    assert sum(map(len, first_frames.values())) > 16
    assert {level: len(set(x)) for level, x in first_frames.items()} == dict.fromkeys(range(5), 1)


@pytest.mark.parametrize("engine", ["envpool", slow("jax")])
def test_gymnasium_resets_to_a_level_and_names_it(engine):
    env = envs.make_gymnasium("maze", engine=engine, distribution_mode="easy", num_levels=3)
    frame, info = env.reset(seed=0, options={"level": 12_345})
    assert info == env.step(4)[-1] == {"level": 12_345}
    assert env.reset()[1]["level"] in range(3)
    np.testing.assert_array_equal(env.reset(options={"level": 12_345})[0], frame)
    for options in ({"level": -1}, {"levle": 1}):
        with pytest.raises(jaxrl.UserError, match="level"):
            env.reset(options=options)


@pytest.mark.slow
def test_a_users_rule_is_short_resumes_exactly_and_is_reported(tmp_path):
    assert LOWEST_FIRST.read_text(encoding="utf-8").count("\n") <= 30
    agent, whole = resolve(f"{LOWEST_FIRST}:LowestFirst"), tmp_path / "whole"
    jaxrl.train(Locks(), agent, run_dir=whole, greed=20, num_seeds=2, **TINY)
    # Task 5 is the only one with a return, and so is shunned.
    assert np.mean([float(row["episode_on_lock"]) for row in logged(whole)[-6:]]) < 0.02
    jaxrl.train(Locks(), agent, resume=(cut := rewound(whole, tmp_path / "cut", 384)))
    assert_same_run(whole, cut)
    report.main([str(whole), "--out", str(tmp_path / "report")])
    assert "lowestfirst" in (tmp_path / "report" / "report.md").read_text(encoding="utf-8")


def test_no_level_can_be_chosen_in_envpools_exploration_mode():
    with pytest.raises(jaxrl.UserError, match="one fixed level"):
        envs.make_gymnasium("maze", distribution_mode="exploration").reset(options={"level": 3})
