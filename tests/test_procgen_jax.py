"""Procgen on the device, against the original's episodes, EnvPool and known answers."""

import contextlib
import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, logged, rewound, slow, slow_except
from jaxprs import read_by_the_host
from probes import Lottery, configure, trainer_for

import envs
import jaxrl
from envs.procgen import options
from envs.procgen.engine import art, movement, painter
from envs.procgen.games import GAMES, miner
from jaxrl.backend.program import Program
from jaxrl.kernels.native.build import BuildError
from jaxrl.kernels.paths import Kernels
from jaxrl.runners.compiled.vector_env import VectorEnv

IDLE, RIGHT_AND_UP = 4, 8
SAME_SCENE = 14  # Of 255, on average. EnvPool places sprites a little differently.


class Played:
    """One game's functions, compiled once for all the tests."""

    def __init__(self, game, mode):
        self.env = env = envs.make(game, engine="jax", distribution_mode=mode)
        self.start, self.advance = jax.jit(env.start), jax.jit(env.advance)
        self._frame = Program(env.frame, jax.eval_shape(env.start, 0))

    def frame(self, state):
        return np.asarray(self._frame(state))


played = functools.cache(Played)
QUICK_GAMES = "bigfish", "coinrun", "jumper", "maze"  # Other tests compile these anyway.


@pytest.mark.parametrize("game", slow_except(QUICK_GAMES, GAMES))
def test_the_originals_episodes_to_the_last_pixel(golden, game):
    data, ours = golden("procgen.npz"), played(game, "hard")
    cases = np.flatnonzero(data["game"] == game)
    assert len(cases) == 4
    for case in cases:
        length, states, results = data["length"][case], [ours.start(data["level"][case])], []
        for action in data["actions"][case, :length]:
            state, result = ours.advance(states[-1], np.int32(action))
            states.append(state)
            results.append(result)
        assert [r.reward for r in results] == list(data["rewards"][case, :length])
        assert [r.over for r in results] == [False] * (length - 1) + [data["ended"][case]]
        frames = [ours.frame(states[t]) for t in data["frame_steps"][case]]
        pixels_that_differ = (np.stack(frames) != data["frames"][case]).any(-1).sum()
        assert pixels_that_differ <= (game == "bossfight")  # Of a rotated shot.


@pytest.mark.parametrize(
    ("game", "mode"),
    [
        *((game, "hard") if game in QUICK_GAMES else slow(game, "hard") for game in GAMES),
        ("coinrun", "easy"),
        ("maze", "memory"),
    ],
)
def test_envpool_has_the_same_outcomes_and_nearly_the_same_frames(game, mode):
    ours, count, rng = played(game, mode), 8, np.random.default_rng(0)
    pool = envs.make(game, distribution_mode=mode, num_levels=0).open(count, 0)
    frames = pool.reset()[0]
    states = [ours.start(level) for level in pool.info["level_seed"]]
    assert np.abs(np.array([ours.frame(s) for s in states], int) - frames).mean() < SAME_SCENE
    playing = set(range(count))
    for _ in range(150):
        actions = np.where(rng.random(count) < 0.3, RIGHT_AND_UP, rng.integers(15, size=count))
        step = pool.step(actions)
        for i in list(playing):
            states[i], result = ours.advance(states[i], np.int32(actions[i]))
            assert (result.reward, result.over) == (step.reward[i], step.terminated[i])
            assert not result.overflow
            playing -= {i} if result.over else set()
    # The games that go on must still show the same scene.
    for i in playing:
        assert np.abs(ours.frame(states[i]).astype(int) - step.obs[i]).mean() < SAME_SCENE


def test_a_time_limit_truncates_and_all_levels_are_drawn_from():
    ours = played("coinrun", "easy")
    state = ours.start(np.int32(0))._replace(time=jnp.int32(998))
    step = jax.jit(lambda s: (x := ours.env.step(None, s, IDLE), (x[0], x[1][1:4]))[1])
    state, before = step(state)
    assert (before, step(state)[1]) == ((0, False, False), (0, False, True))

    def levels(**options):
        env, keys = (
            envs.make("bigfish", engine="jax", **options),
            jax.random.split(jax.random.key(0), 50),
        )
        return set(jax.jit(jax.vmap(lambda key: env.reset(key)[0].level))(keys).tolist())

    assert levels(start_level=7, num_levels=3) == {7, 8, 9}
    assert levels(split="test", test_num_levels=2) == {10_000, 10_001}
    assert max(levels(num_levels=0)) > 2**30


def test_without_a_compiler_the_frame_is_the_same(monkeypatch):
    ours = played("coinrun", "hard")
    state = ours.start(np.int32(11))
    for action in [RIGHT_AND_UP, 9, 7, 10] * 12:
        state, _ = ours.advance(state, np.int32(action))
    monkeypatch.setattr(painter.native, "load", mock.Mock(side_effect=BuildError))
    with pytest.warns(UserWarning, match="painted slowly"):
        plain = Program(lambda s: ours.env.frame(s), state)
    np.testing.assert_array_equal(plain(state), ours.frame(state))


def test_numpy_states_are_taken_and_bad_actions_and_levels_are_not():
    maze = played("maze", "hard")
    env, state = maze.env, jax.device_get(maze.start(np.int32(1)))
    assert jax.eval_shape(lambda: env.step(None, state, 1))[1].obs.shape == (64, 64, 3)
    for call, message in [
        (lambda: env.advance(state, 15), "from 0 to 14, and is 15"),
        (lambda: maze.advance(state, 7.9), r"one integer, and is float32\[\]"),
        (lambda: env.start(2**32 + 3), "from 0 to 2,147,483,647"),
        (lambda: env.start(np.arange(3)), "use vmap"),
        (lambda: env.frame(jax.tree.map(lambda x: x[None], state)), "Use vmap"),
    ]:
        with pytest.raises(jaxrl.UserError, match=message):
            call()
    controls = movement.Controls.of(jnp.array([-5, -1, 15, 99]), jnp.int32(0))
    assert not np.any(controls[:3])


def test_a_sprite_takes_the_originals_texel_where_two_are_a_hair_apart():
    bigfish = played("bigfish", "easy")
    state = bigfish.start(1154275101)
    place = {"x": jnp.float32(11.188657), "y": jnp.float32(1.0472083), "mirrored": jnp.array(True)}
    pond = state.game._replace(agent=state.game.agent._replace(**place))
    column = bigfish.frame(state._replace(game=pond))[:, 34]
    assert column[[57, 61]].tolist() == [[16, 77, 49], [43, 196, 107]]


def test_a_speed_of_float32s_twentieth_is_over_a_twentieth_and_leaves_a_puff():
    jumper = played("jumper", "hard")
    state = jumper.start(np.int32(1))
    for _ in range(30):
        state, _ = jumper.advance(state, np.int32(IDLE))

    def puffs(vx):  # A step halves it.
        game = state.game._replace(agent=state.game.agent._replace(vx=jnp.float32(vx)))
        return jumper.advance(state._replace(game=game), np.int32(IDLE))[0].game.puffs.alive.sum()

    assert (puffs(0.1), puffs(np.nextafter(np.float32(0.1), 0))) == (1, 0)


def test_videos_are_drawn_large_from_the_same_state():
    ours = played("bigfish", "hard")
    state = ours.start(np.int32(1))
    large = ours.env.render(jax.device_get(state))
    assert large.shape == (512, 512, 3)
    assert np.abs(large[4::8, 4::8].astype(int) - ours.frame(state)).mean() < 3
    assert (large[::8, ::8] != large[7::8, 7::8]).any(-1).mean() > 0.1


@pytest.mark.usefixtures("compiled_on_use")
@pytest.mark.slow
def test_training_lowers_for_accelerators_with_no_callback_and_no_float64_on_a_tpu():
    env = envs.make("caveflyer", engine="jax", distribution_mode="easy")
    config = configure(num_envs=2, num_steps=4, channels=(16,), bootstrap_time_limits=False)
    with mock.patch.object(VectorEnv, "_replace_ended", lambda _, state, *rest: state):
        # The one branch in a step is whether an environment has run out of spare levels.
        assert read_by_the_host(trainer_for(config, env, Kernels())) == []
    trainer = trainer_for(config, env, Kernels())
    traced = trainer.programs[-1].traced
    cuda, tpu = (traced.lower(lowering_platforms=(p,)).as_text() for p in ("cuda", "tpu"))
    assert "f64" in cuda
    assert "f64" not in tpu
    assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)", cuda + tpu)
    assert len(cuda) < 5e6, "the art is inside the program"
    assert not jax.config.jax_enable_x64


@pytest.mark.slow
def test_seeds_train_together_and_resume_exactly(tmp_path, monkeypatch):
    env = envs.make("bigfish", engine="jax", num_levels=0)
    monkeypatch.setattr(type(env.game), "time_limit", 40)  # Or an evaluation takes 6,000 steps.
    settings = {"num_envs": 2, "num_steps": 32, "total_steps": 256, "num_seeds": 2, "epochs": 1}
    settings |= {"channels": [16], "image_features": 8, "num_minibatches": 1, "eval_episodes": 1}
    jaxrl.train(env, "ugtc", run_dir=tmp_path / "run", checkpoint_interval=64, **settings)
    jaxrl.train(env, "ugtc", resume=rewound(tmp_path / "run", tmp_path / "again", 128))
    assert_same_run(tmp_path / "again", tmp_path / "run")
    overflows = [
        row["episode_overflow"] for row in logged(tmp_path / "run") if row["episodes"] != "0"
    ]
    assert set(overflows) == {"0"}


class Numbered(Lottery):
    """Its episodes are made ahead, as the games' levels are."""

    costly_reset, steps_for_each_reset = True, 4

    def reset(self, key):
        return jnp.int32(1), jax.random.uniform(key, (1,))


@pytest.mark.slow
def test_a_run_with_episodes_made_ahead_resumes_exactly(tmp_path):
    jaxrl.train(Numbered(), run_dir=tmp_path / "run", **TINY)
    jaxrl.train(Numbered(), resume=rewound(tmp_path / "run", tmp_path / "again", 384))
    assert_same_run(tmp_path / "again", tmp_path / "run")


@pytest.mark.parametrize("num_steps", [3, 12])
def test_every_episode_is_new_however_few_were_made_ahead(num_steps):
    training = jaxrl.make_train(Numbered(), num_envs=4, num_steps=num_steps)
    state, key = training.init(jax.random.key(0)), jax.random.key(1)
    first_obs = training.runner.collect(training.agent, state, key, key)[1].obs
    assert len(np.unique(first_obs)) == 4 * num_steps


def test_exploration_is_envpools_one_level():
    for game, modes in options.GAMES.items():
        if "exploration" in modes:
            with contextlib.closing(
                envs.make(game, distribution_mode="exploration").open(1, 0)
            ) as pool:
                pool.reset()
                assert pool.info["level_seed"].tolist() == [GAMES[game].exploration_level]
    env = envs.make("maze", engine="jax", distribution_mode="exploration")
    assert (
        jax.jit(lambda: env.reset(jax.random.key(0))[0].level)() == GAMES["maze"].exploration_level
    )


def test_stones_fall_roll_and_crush():
    """Drawn from the top down: boulders at rest and falling, dirt, and the agent."""
    before = ["o o o  O", "o o o  @", "########"]
    after = ["       O", "oOoOoO @", "########"]
    kinds = {" ": "EMPTY", "@": "EMPTY", "#": "DIRT", "o": "BOULDER", "O": "FALLING_BOULDER"}
    cells, expected = (
        np.int8([[miner.Cell[kinds[c]] for c in row] for row in x[::-1]]) for x in (before, after)
    )
    agent = np.array([[c == "@" for c in row] for row in before[::-1]])
    settled, crushed = jax.jit(miner._settled)(cells, agent)
    np.testing.assert_array_equal(settled, expected)
    assert crushed


def test_missing_art_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(art, "_folder", lambda: tmp_path)
    with pytest.raises(jaxrl.UserError, match=r"water1.png is missing.*envpool-assets"):
        envs.make("bigfish", engine="jax")
