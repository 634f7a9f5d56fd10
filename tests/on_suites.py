"""The adapters of other JAX suites. They need the `suites` extra; scripts/test-suites runs them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
import suite_references as theirs
from helpers import TINY, assert_same_run, rewound

import envs
import jaxrl
from envs.adapters import suites
from envs.registry import as_environment
from jaxrl import Box, UserError
from jaxrl.runners.checks.environment import check_declarations
from jaxrl.runners.compiled.vector_env import StepRandomness, VectorEnv, pregenerated_resets
from jaxrl.runners.pools import open_pool

COUNT = 12


class Case(NamedTuple):
    ours: Callable[[], Any]
    theirs: Callable[[], theirs.Reference]
    steps: int
    ends: tuple[str, ...] = ("terminated", "truncated")


def named(suite, name, steps, ends=("terminated", "truncated"), **options):
    ours = functools.partial(envs.make, f"{suite}/{name}", **options)
    return Case(ours, functools.partial(getattr(theirs, suite), name, **options), steps, ends)


def given(make, reference, steps):
    return Case(lambda: as_environment(make()), reference, steps)


CASES = {
    "brax": named("brax", "inverted_pendulum", 20, episode_length=5),
    "craftax": named("craftax", "Craftax-Symbolic-v1", 260, max_timesteps=250),
    "craftax-pixels": named("craftax", "Craftax-Classic-Pixels-v1", 160, max_timesteps=150),
    "jumanji-team": given(theirs.small_foraging, theirs.foraging, 90),
    "jumanji-pairs": Case(
        lambda: envs.make("jumanji/Minesweeper-v0"), theirs.minesweeper, 30, ("terminated",)
    ),
    "navix": named("navix", "Navix-LavaGapS5-v0", 50, max_steps=15),
    "pgx": named("pgx", "minatar-breakout", 30, ("terminated",)),
    "pgx-masked": given(theirs.short_2048, theirs.pgx, 120),
    "playground": given(theirs.falling_pole, theirs.playground, 70),
    "xminigrid": named("xminigrid", "MiniGrid-EmptyRandom-5x5", 90, max_steps=40),
}


def random_actions(rng, space, mask):
    if isinstance(space, Box):
        return rng.uniform(*space.bounds, (COUNT, *space.shape)).astype(np.float32)
    luck = rng.random((COUNT, len(space.sizes), space.sizes[0]))
    legal = 1 if mask is None else np.reshape(mask, luck.shape)
    return (luck * legal).argmax(-1).reshape(COUNT, *space.shape).astype(np.int32)


def assert_same(ours, expected, rows=slice(None)):
    if isinstance(expected, dict):
        ours = {name: ours[name] for name in expected}
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.float32(one)[rows], np.float32(other)[rows], 1e-4, 1e-4)


def where(chosen, new, old):
    return jax.tree.map(
        lambda x, y: np.where(np.reshape(chosen, (-1, *[1] * (x.ndim - 1))), x, y), new, old
    )


@pytest.mark.parametrize("name", CASES)
def test_random_episodes_are_the_librarys_own(name):
    case, rng = CASES[name], np.random.default_rng(0)
    check_declarations(env := case.ours())
    batch, (reset, step) = VectorEnv(env, COUNT), (jax.jit(jax.vmap(f)) for f in case.theirs())
    our_step, keys = (
        jax.jit(batch.step),
        jax.random.split(jax.random.key(0), (case.steps, 2, COUNT)),
    )

    first = jax.random.split(jax.random.key(1), COUNT)
    state, (their_state, seen) = jax.jit(batch.reset_each)(first), reset(jax.random.key_data(first))
    ends, length = set(), np.zeros(COUNT, int)
    for step_keys, reset_keys in keys:
        assert_same(state.obs, seen.obs)
        assert_same(state.action_mask, seen.mask)
        action = random_actions(rng, env.spec.action, state.action_mask)
        state, ours = our_step(StepRandomness(step_keys, reset_keys), state, action)
        their_state, seen = step(jax.random.key_data(step_keys), their_state, action)

        ended, length = np.asarray(seen.terminated | seen.truncated), length + 1
        assert_same(ours.final_obs, seen.obs)
        assert_same((ours.reward, ours.terminated, ours.truncated), seen[1:4])
        assert_same(ours.episode_length, length)
        if seen.stats:
            assert_same(ours.episode_stats, seen.stats, ended)
        assert (length[np.asarray(seen.truncated)] >= env.steps_between_time_limits).all()
        ends |= {end for end in ("terminated", "truncated") if getattr(seen, end).any()}
        if ended.any():
            new = reset(jax.random.key_data(reset_keys))
            (their_state, seen), length = (
                where(ended, (new[0], new[1]._replace(stats=seen.stats)), (their_state, seen)),
                length * ~ended,
            )
    assert ends == set(case.ends)


@pytest.mark.parametrize("name", ["brax/hopper", "navix/Navix-Empty-5x5-v0", "jumanji/TSP-v1"])
def test_costly_resets_are_made_ahead(name):
    assert pregenerated_resets(envs.make(name), num_steps=32, num_envs=64)


def test_a_librarys_own_resets_are_taken_out():
    import brax.envs

    wrapped = brax.envs.create("fast", episode_length=3, batch_size=7, auto_reset=True)
    pool = open_pool(as_environment(wrapped), 1, 0)
    first, _ = pool.reset()
    *_, last, after = (pool.step([[1.0]]) for _ in range(4))
    assert last.truncated[0]
    assert (last.final_obs != first).all()  # Brax's would have put the first in its place.
    assert after.episode_length[0] == 1


@pytest.mark.parametrize("suite", ["jumanji", "pgx"])
def test_every_id_for_one_player_fits_its_spec(suite):
    refused = set()
    for name in set(suites.ids(suite)) - {"Sokoban-v0", "bridge_bidding"}:  # These download.
        try:
            check_declarations(envs.make(f"{suite}/{name}"))
        except UserError as error:
            refused.add(str(error).partition(" has ")[2][2:])
    assert refused <= {"players, and an agent is one."}


def test_jumanjis_place_for_none_is_inside_its_space():
    env = envs.make("jumanji/TSP-v1")
    assert (env.reset(jax.random.key(0))[1]["position"], env.spec.parts["position"].n) == (0, 21)


def test_a_ruleset_is_a_task(tmp_path, monkeypatch):
    monkeypatch.setattr("xminigrid.benchmarks.DATA_PATH", str(tmp_path))
    balls = theirs.write_benchmark(tmp_path / "trivial_21k")
    env = envs.make("xminigrid/XLand-MiniGrid-R1-9x9", benchmark="trivial-21k")
    state = jax.jit(VectorEnv(env, 3).reset_in_turn)(jax.random.key(0))
    assert state.task.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(state.env.state.goal_encoding[:, 1:3], balls)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("brax/hoper", {}, "Did you mean hopper"),
        ("brax/hopper", {"episode_length": 0}, "episode_length must be a whole number"),
        ("brax/hopper", {"backend": "sprig"}, "cannot be made with backend"),
        ("navix/Navix-Empty-5x5-v0", {"max_step": 3}, "max_steps"),
        ("pgx/go_9x9", {}, "2 players"),
        ("playground/CartpoleBalance", {"impl": "warp"}, "impl"),
        ("xminigrid/XLand-MiniGrid-R1-9x9", {}, "no goal until it is given rules"),
    ],
)
def test_a_mistake_is_named(name, options, message):
    with pytest.raises(UserError, match=message):
        envs.make(name, **options)


def test_an_object_has_the_defaults_of_its_name():
    import xminigrid

    name = "MiniGrid-Empty-5x5"
    assert as_environment(xminigrid.make(name)).preset == envs.make(f"xminigrid/{name}").preset


@pytest.mark.parametrize("name", ["jumanji/Minesweeper-v0", "xminigrid/MiniGrid-Empty-5x5"])
def test_a_run_resumes_and_its_policy_plays_in_the_librarys_terms(name, tmp_path):
    small = TINY | {"total_steps": 384, "merge_sizes": []}
    jaxrl.train(name, run_dir=(run := tmp_path / "run"), **small)
    jaxrl.train(name, resume=(resumed := rewound(run, tmp_path / "resumed", 192)))
    assert_same_run(run, resumed)

    env, policy = envs.make_gymnasium(name), jaxrl.load(run)
    obs, _ = env.reset(seed=0)
    assert obs in env.observation_space
    assert (action := policy.act(obs)) in env.action_space
    assert env.step(action)[0] in env.observation_space
