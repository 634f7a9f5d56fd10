import contextlib

import numpy as np
import pytest
from probes import configure, trainer_for

import envs
from envs.procgen import GAMES
from jaxrl import UserError
from jaxrl.kernels.paths import Kernels

IDLE = 4


def play(pool, steps, seed=0):
    rng = np.random.default_rng(seed)
    return [pool.step(rng.integers(15, size=pool.num_envs)) for _ in range(steps)]


def opened(game, num_envs=4, seed=0, **options):
    pool = envs.make(game, **options).open(num_envs, seed)
    return pool, pool.reset()[0]


def test_matches_the_original_procgen(golden):
    data, errors = golden("procgen.npz"), []
    for case, length in enumerate(data["length"]):
        pool, first = opened(
            str(data["game"][case]),
            1,
            start_level=int(data["level"][case]),
            num_levels=1,
            test_num_levels=0,
        )
        steps = [pool.step(action[None]) for action in data["actions"][case, :length]]
        assert [step.reward[0] for step in steps] == list(data["rewards"][case, :length])
        assert [step.terminated[0] for step in steps] == [False] * (length - 1) + [
            data["ended"][case]
        ]
        assert steps[-1].episode_return[0] == pytest.approx(data["rewards"][case].sum())
        frames = np.concatenate([first, *(step.obs for step in steps)])[data["frame_steps"][case]]
        errors.append(np.abs(frames.astype(int) - data["frames"][case]).mean())
    assert max(errors) < 16
    assert np.mean(errors) < 8


@pytest.mark.parametrize("game", GAMES)
def test_every_mode_runs(game):
    import envpool

    ids = {
        task
        for task in envpool.list_all_envs()
        if task.lower().removesuffix("-v0").removeprefix(game) in GAMES["maze"] + ("extreme",)
    }
    assert {f"{game.capitalize()}{mode.capitalize()}-v0" for mode in GAMES[game]} == ids
    for mode in GAMES[game]:
        levels = {} if mode == "exploration" else {"start_level": 7}
        pool, first = opened(game, 2, distribution_mode=mode, **levels)
        assert (first.shape, first.dtype) == ((2, 64, 64, 3), np.uint8)
        assert play(pool, 3)[-1].obs.std() > 0


@pytest.mark.usefixtures("compiled_on_use", "optimised")
def test_no_stored_transition_leads_into_the_next_episode():
    """With one level, each episode starts on one known frame; the raw pool counts the steps."""
    env = envs.make("bigfish", num_levels=1)
    config = configure(
        num_envs=4, num_steps=256, channels=(16,), image_features=8, bootstrap_time_limits=False
    )
    with contextlib.closing(trainer_for(config, env, Kernels())) as trainer:
        state = trainer.start(0)
        records, steps, *_ = trainer.collect(state.agent, state.key).columns
        frames, actions = np.asarray(records.obs), np.asarray(records.decision.action)
    first = frames[0, 0]
    ends = np.argwhere(steps.ended[:-1])
    assert len(ends) >= 4
    pool, _ = opened("bigfish", num_levels=1)
    for t in range(255):
        step = pool.step(actions[t])
        assert (pool.info["elapsed_step"] == steps.episode_length[t]).all(), "a step was a reset"
        assert (step.obs == frames[t + 1]).all()
        assert (step.obs[step.ended] == first).all()
        assert (step.final_obs != step.obs).any(axis=(1, 2, 3)).tolist() == step.ended.tolist()


def test_time_limit_is_truncation():
    pool, _ = opened("maze", 1)
    *before, last = (pool.step(np.array([IDLE])) for _ in range(500))
    assert not any(step.ended[0] for step in before)
    assert (last.truncated[0], last.terminated[0], last.episode_length[0]) == (True, False, 500)


@pytest.mark.parametrize(
    ("split", "levels"), [("train", range(500)), ("test", range(10_000, 10_500))]
)
def test_splits_have_their_own_levels(split, levels):
    seen = opened("maze", 32, split=split)[0].info["level_seed"]
    assert set(seen) <= set(levels)
    assert len(set(seen)) > 20


def test_seeds_fix_the_stream():
    one, same, other = (play(opened("starpilot", seed=seed)[0], 100)[-1].obs for seed in (1, 1, 2))
    assert (one == same).all()
    assert not any((a == b).all() for a in one for b in other)


@pytest.mark.parametrize(
    "actions",
    [
        [0],
        [0, 0, 0],
        [0, 15],
        [0, -1],
        [0.5, 1.0],
        [np.nan, 0],
        [[0], [0]],
        ["a", "b"],
        3,
        [0, 2**32],
    ],
)
def test_bad_actions_never_reach_envpool(actions):
    pool, _ = opened("maze", 2)
    with pytest.raises(UserError, match="Actions must"):
        pool.step(actions)
    assert pool.step([0, 14]).episode_length.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distribution_mode": "memory"}, "bigfish has no memory mode"),
        ({"distribution_mode": 2}, "must be one of"),
        ({"num_levels": -1}, "at least 0"),
        ({"start_level": 2**31 - 10}, "Levels must stay below"),
        ({"num_levels": 0, "start_level": 5}, "start_level must be 0"),
        ({"num_levels": 20_000}, "overlap test levels 10000-10499"),
        ({"num_level": 5}, "Did you mean num_levels"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UserError, match=message):
        envs.make("bigfish", **options)


def test_a_pool_steps_only_between_reset_and_close():
    pool = envs.make("maze").open(1, 0)
    with pytest.raises(UserError, match="reset"):
        pool.step([0])
    with pytest.raises(UserError, match="num_envs"):
        envs.make("maze").open(0, 0)


def test_missing_system_libraries_are_named(monkeypatch):
    def fail(name):
        raise ImportError("libEGL.so.1: cannot open shared object file")

    make = envs.make  # Itself imported on first use.
    monkeypatch.setattr("envs.adapters.envpool_batch.importlib.import_module", fail)
    with pytest.raises(UserError, match="libegl1 libopengl0"):
        make("maze")


@pytest.mark.slow
def test_an_ending_in_the_second_half_of_jumpers_memory_mode_is_a_true_one():
    random, late = np.random.default_rng(0), []
    with contextlib.closing(envs.make("jumper", distribution_mode="memory").open(32, 0)) as pool:
        pool.reset()
        for t in range(1999):
            step = pool.step(np.full(32, 4) if t < 1000 else random.integers(9, size=32))
            late += step.terminated[step.ended & (step.episode_length > 1000)].tolist()
    assert late
    assert all(late)
