"""The original's options on both engines, against episodes recorded from it."""

import contextlib
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_run, logged, rewound

import envs
import jaxrl
from envs.procgen import GAMES, Procgen, ProcgenOptions
from envs.procgen.engine import sequel
from envs.procgen.jax_env import JaxProcgen, State
from envs.procgen.options import VARIATIONS, unused_options
from jaxrl.backend.program import Program

CHANGED = {name: not getattr(ProcgenOptions, name) for name in VARIATIONS}
CASES = [(game, kind) for game in GAMES for kind in ("whole", "flat")]
QUICK = [("bigfish", "whole"), ("climber", "whole"), ("fruitbot", "flat")]
SAME_SCENE = 14  # Of 255, on average. EnvPool places sprites a little differently.


@pytest.fixture(scope="module")
def data(golden):
    return golden("procgen_options.npz")


def recorded(data, game, kind):
    row = CASES.index((game, kind))
    assert data["game"][row] == game
    options = json.loads(str(data["options"][row]))
    return options, *(data[name][row] for name in ("level", "actions", "rewards", "frame"))


@pytest.mark.parametrize(
    ("game", "kind"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES],
)
@pytest.mark.slow
def test_the_jax_engine_plays_and_draws_as_the_original(data, game, kind):
    options, level, actions, rewards, frame = recorded(data, game, kind)
    env = JaxProcgen(game, ProcgenOptions(**options))

    def play(level, actions):
        state, results = jax.lax.scan(env.advance, env.start(level), actions)
        return results, env.frame(state)

    inputs = np.int32(level), actions.astype(np.int32)
    results, ours = Program(play, *inputs)(*inputs)
    np.testing.assert_array_equal(results.reward, rewards)
    assert not results.over.any()
    np.testing.assert_array_equal(ours, frame)


@pytest.mark.parametrize("kind", ["whole", "flat"])
def test_envpool_has_the_same_rewards_and_nearly_the_same_frames(data, kind):
    for game in GAMES:
        options, level, actions, rewards, frame = recorded(data, game, kind)
        levels = {"start_level": int(level), "num_levels": 1, "test_num_levels": 0}
        env = Procgen(game, ProcgenOptions(**options, **levels))
        with contextlib.closing(env.open(1, 0)) as pool:
            pool.reset()
            steps = [pool.step(action[None]) for action in actions]
        assert [step.reward[0] for step in steps] == list(rewards)
        assert not any(step.ended[0] for step in steps)
        error = np.abs(steps[-1].obs[0].astype(int) - frame).mean()
        assert error <= (0 if kind == "flat" else SAME_SCENE), game


@functools.cache
def sequential(game):
    return envs.make(game, engine="jax", distribution_mode="easy", use_sequential_levels=True)


def test_a_win_leads_to_another_level_with_a_new_clock(data):
    env, levels = sequential("maze"), data["sequence_levels"]
    state, played, outcomes = jax.jit(env.start)(levels[0]), [], []
    step = Program(env.step, None, state, np.int32(0))
    for action in data["sequence_actions"].astype(np.int32):
        played.append(int(state.level))
        state, outcome = step(None, state, action)
        outcomes.append(outcome)
    outcomes = jax.tree.map(lambda *x: np.stack(x), *outcomes)
    np.testing.assert_array_equal(played, levels)
    np.testing.assert_array_equal(outcomes.reward, data["sequence_rewards"])
    np.testing.assert_array_equal(outcomes.obs[outcomes.reward > 0], data["sequence_frames"])
    assert not outcomes.terminated.any()
    assert np.flatnonzero(outcomes.truncated).tolist() == [len(levels) - 1]
    assert len(levels) > env.steps_between_time_limits
    stats = {name: x[-1] for name, x in outcomes.episode_stats.items()}
    assert stats == {"won": True, "levels_won": len(set(levels)) - 1, "overflow": 0}


def test_under_vmap_only_the_winners_levels_are_made():
    made = []

    def start(level):
        jax.debug.callback(lambda level: made.append(int(level)), level)
        zero = jnp.int32(0)
        return sequel.SequentialState(State(*[zero] * 5), zero, level, zero, zero + 1, zero)

    levels = np.array([[1, 2, 3], [4, 5, 2**31 - 1]], np.int32)
    ones = np.ones_like(levels)
    states = sequel.SequentialState(State(*[ones] * 5), ones, levels, ones, ones, ones)
    after = jax.jit(jax.vmap(jax.vmap(lambda s, won: sequel.after(s, won, start, ("time",)))))
    jax.block_until_ready(after(states, ones == 0))
    assert made == []
    won = np.array([[False, True, False], [False, False, True]])
    new = jax.block_until_ready(after(states, won))
    assert made == [999, 996 - 2**31] == new.level[won].tolist()
    np.testing.assert_array_equal(new.level[~won], levels[~won])
    np.testing.assert_array_equal([new.levels_won, new.overflow], [1 + won] * 2)
    np.testing.assert_array_equal([new.time, new.game.level, new.game.time], [~won, ~won, ones])


@pytest.mark.slow
def test_seeds_train_on_sequential_levels_and_resume_exactly(tmp_path, monkeypatch):
    env = sequential("maze")
    monkeypatch.setattr(type(env.game), "time_limit", 30)
    settings = {"num_envs": 8, "num_steps": 32, "total_steps": 1024, "num_seeds": 2, "epochs": 1}
    settings |= {"channels": [16], "image_features": 8, "num_minibatches": 1, "eval_episodes": 1}
    settings |= {"bootstrap_time_limits": True}
    jaxrl.train(env, "ppo", run_dir=tmp_path / "run", checkpoint_interval=256, **settings)
    jaxrl.train(env, "ppo", resume=rewound(tmp_path / "run", tmp_path / "again", 512))
    assert_same_run(tmp_path / "again", tmp_path / "run")
    rows = [row for row in logged(tmp_path / "run") if row["episodes"] != "0"]
    assert any(float(row["episode_won"]) > 0 for row in rows)
    for row in rows:
        wins = float(row["episode_levels_won"])
        assert float(row["episode_return"]) == pytest.approx(10 * wins, rel=1e-4)


def test_the_options_without_effect_are_those_that_left_the_originals_frames_alone(data):
    for game, names in zip(GAMES, data["without_effect"], strict=True):
        assert set(unused_options(game, ProcgenOptions(**CHANGED))) == set(names.split())
        assert unused_options(game, ProcgenOptions()) == {}
        assert (JaxProcgen(game, ProcgenOptions()).game.top_speeds is None) == ("paint" in names)


@pytest.mark.parametrize("engine", ["envpool", "jax"])
def test_an_option_without_effect_is_refused(engine):
    with pytest.raises(jaxrl.UserError, match="center_agent would change nothing, since maze"):
        envs.make("maze", engine=engine, center_agent=False)
    assert envs.make("maze", engine=engine, center_agent=True).options.is_benchmark


def test_sequential_levels_are_refused_for_as_long_as_envpool_ignores_them(data):
    import envpool

    with pytest.raises(jaxrl.UserError, match="--engine jax"):
        envs.make("maze", use_sequential_levels=True)
    level = {"start_level": int(data["sequence_levels"][0]), "num_levels": 1}
    pool = envpool.make("MazeEasy-v0", "gymnasium", use_sequential_levels=True, **level)
    pool.reset()
    for action in data["sequence_actions"][: 1 + data["sequence_rewards"].argmax()]:
        _, reward, terminated, *_ = pool.step(np.int32([action]))
    assert (reward[0], terminated[0]) == (10, True)


@pytest.mark.parametrize("name", VARIATIONS)
def test_a_changed_task_has_no_published_returns(name):
    env = envs.make("ninja", engine="jax", **{name: CHANGED[name]})
    assert (env.options.is_benchmark, env.published_returns()) == (False, None)


def test_the_usual_state_keeps_the_fields_that_checkpoints_name():
    state = jax.eval_shape(envs.make("bigfish", engine="jax").start, 0)
    assert state._fields == ("game", "generator", "level", "time", "overflow")
    assert sequel.SequentialState._fields[:-1] == state._fields
