"""Several environments in one batch."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, logged, rewound
from probes import Counter, Lottery, OnHost, Patch, PatchLevels

import jaxrl
from jaxrl import envs
from jaxrl.runners.checks.environment import play_randomly
from jaxrl.runners.pools import open_pool
from jaxrl.support.settings import values_of
from train import evaluate, trainer
from train.reporting.runs import task_options


class Rich(Counter):
    """Pays 1,000 a step, for three steps."""

    score_range = (1000, 5000)

    def step(self, key, t, action):
        return t + 1, jaxrl.Outcome(t + 1, 1000.0, t == 2, episode_stats={"rich": 1})


def pair(kind):
    return envs.mix([Counter(), Rich() if kind == "jax" else OnHost(Rich())])


@pytest.mark.parametrize("kind", ["jax", "host"])
def test_members_are_dealt_in_turn_and_keep_their_own_rules(kind):
    with contextlib.closing(open_pool(pair(kind), 5, 0)) as pool:
        pool.reset()
        *_, step = (pool.step(np.array([1, 0, 0, 1, 1])) for _ in range(3))
    assert step.task.tolist() == [0, 1, 0, 1, 0]
    assert step.episode_return.tolist() == [3, 3000, 0, 3000, 3]
    assert step.obs.tolist() == [3, 0, 3, 0, 3]
    np.testing.assert_array_equal(step.episode_stats["counter_return"], [3, np.nan, 0, np.nan, 3])


def test_a_member_steps_only_its_own_share():
    rows = []

    class Counted(Counter):
        def step(self, key, t, action):
            jax.debug.callback(rows.append, t)
            return super().step(key, t, action)

    pool = open_pool(envs.mix([Counted(), Counter(), Rich()]), 12, 0)
    pool.reset()
    pool.step(np.zeros(12, int))
    jax.effects_barrier()
    assert len(rows) == 4


def test_each_member_has_its_own_reward_scale():
    reward = jax.random.normal(jax.random.key(0), (16, 4)) * jnp.array([1, 1000, 1, 1000])
    rest = 0.9, reward > 1e9, jnp.ones((16, 4))
    scaled = jaxrl.RewardScale.start(4, 2).apply(reward, *rest)[1]
    for member in (0, 1):
        own = [x[:, member::2] for x in (reward, *rest[1:])]
        alone = jaxrl.RewardScale.start(2).apply(own[0], 0.9, *own[1:])[1]
        np.testing.assert_allclose(scaled[:, member::2], alone, rtol=1e-5)


@pytest.mark.parametrize("kind", ["jax", "host"])
@pytest.mark.slow
def test_a_run_learns_beside_a_far_richer_member_logs_each_and_resumes_exactly(kind, tmp_path):
    whole = tmp_path / "whole"
    jaxrl.train(pair(kind), run_dir=whole, learning_rate=0.05, **TINY)
    rich = pair(kind).labels[1]
    row, scores = logged(whole)[-1], logged(whole, "evals.csv")[-1]
    assert float(row[f"episode_{rich}_return"]) == float(scores[f"eval_{rich}_return"]) == 3000
    assert float(scores["eval_counter_return"]) >= 5
    assert float(scores["eval_mean"]) == (3000 + float(scores["eval_counter_return"])) / 2
    assert kind == "host" or float(scores["eval_rich_score"]) == 0.5
    jaxrl.train(pair(kind), resume=(cut := rewound(whole, tmp_path / "cut", 384)))
    assert_same_run(whole, cut)
    with pytest.raises(jaxrl.UserError, match="as env= in Python"):
        evaluate.main([str(whole)])


@pytest.mark.slow
def test_games_by_name_share_their_options_and_have_normalised_scores(tmp_path):
    words = "--env Bigfish,starpilot --preset fast --num-levels 5 --eval-levels both --num-envs 4"
    words += f" --total-steps 512 --eval-episodes 2 --kernels portable --run-dir {tmp_path}"
    trainer.main(words.split(), "ppo", "", "")
    (row,) = ({k: float(x) for k, x in row.items()} for row in logged(tmp_path, "evals.csv"))
    for split in ("eval", "eval_train"):
        scores = (
            (row[f"{split}_bigfish_return"] - 1) / 39,
            (row[f"{split}_starpilot_return"] - 2.5) / 61.5,
        )
        assert row[f"{split}_score"] == pytest.approx(np.mean(scores), abs=1e-6)
    played = evaluate.main([str(tmp_path), "--episodes", "1", "--levels", "train"])
    assert played["env"] == "bigfish,starpilot (easy, levels 0-4)"


def made_by_a_function():
    return envs.wrap(pair("jax"), Halved)


class Halved(jaxrl.Wrapper):
    def reward(self, reward):
        return reward / 2


def test_the_commands_make_a_mix_again_from_its_function(tmp_path):
    jaxrl.train("test_mixes:made_by_a_function", run_dir=tmp_path, **TINY | {"total_steps": 64})
    stats = evaluate.main([str(tmp_path), "--episodes", "2"])["policies"][0]["stats"]
    assert stats["rich_return"] == 3000
    assert not play_randomly(made_by_a_function(), 2, 8).warnings


def test_mixes_with_other_levels_are_other_tasks_and_none_may_leak():
    def options(levels):
        env = envs.mix([envs.make("maze", num_levels=levels), "miner"])
        return task_options({"env": env.name, **values_of(env.options)})

    assert options(10) == options(10) != options(20)
    with pytest.raises(jaxrl.UserError, match="trains on the test levels"):
        envs.mix(["maze", envs.make("maze", start_level=10_000, test_start_level=0)])


def test_a_mix_that_cannot_all_be_tested_plays_its_training_levels():
    env = envs.mix([Patch(), PatchLevels()])
    assert not env.has_test_levels
    assert not env.with_split("test").members[0].lies


def test_names():
    assert len(envs.make("procgen", center_agent=False).members) == 16
    games = [envs.make(name, preset="generalisation") for name in ("maze", "miner")]
    by_name, mixed = envs.make("maze, miner", preset="generalisation"), envs.mix(games)
    assert (mixed.name, mixed.options, mixed.preset) == (
        "maze,miner",
        by_name.options,
        by_name.preset,
    )
    assert mixed.task_range == range(200) != mixed.with_split("test").task_range


def test_mistakes():
    with pytest.raises(jaxrl.UserError, match="same spaces"):
        envs.mix([Counter(), Lottery()])
    with pytest.raises(jaxrl.UserError, match="Did you mean starpilot"):
        envs.make("bigfish,starpilto")
    with pytest.raises(jaxrl.UserError, match="center_agent would change nothing"):
        envs.make("bigfish,maze", center_agent=False)
    with pytest.raises(jaxrl.UserError, match="take other options"):
        envs.make("bigfish,racer")
    with pytest.raises(jaxrl.UserError, match="Name one member"):
        envs.make_gymnasium("maze,miner")
    with pytest.raises(jaxrl.UserError, match="too few for a mix of 2"):
        jaxrl.make_train(pair("jax"), num_envs=1)
