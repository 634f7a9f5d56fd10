import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import trainer_for

import envs
from envs.slither import arena as rules
from envs.slither import reflexes, stages
from envs.slither.curriculum import Promotions
from envs.slither.opponents import choose_actions
from envs.slither.options import SlitherOptions
from envs.slither.senses import EMPTY, Surroundings
from envs.slither.snakes import Arena
from jaxrl.config.factory import make_agent
from jaxrl.config.methods import default_config
from jaxrl.config.presets import preset_for
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.policy import init_policy

SMALL = {
    "opponents": 1,
    "hunters": 0,
    "pellets": 2,
    "remains": 8,
    "carelessness": 1,
    "wandering": 0,
}
KEY = jax.random.key(0)


def configured(env, **settings):
    config = default_config("dqn")
    return config.override(preset_for(config, env.preset) | settings)


@pytest.mark.parametrize(
    ("preset", "counts"),
    [("reference", (525_935, 1_312_367, 2_098_799)), ("plain", (1_151_663, 9_540_271, 16_880_303))],
)
def test_the_networks_have_the_references_parameters(preset, counts):
    for size, count in zip((64, 128, 160), counts, strict=True):
        env = envs.make("slither", preset=preset, matrix_size=size)
        network = make_agent(configured(env), env, Kernels()).network
        shapes = jax.eval_shape(functools.partial(init_policy, network, KEY, False))
        assert sum(x.size for x in jax.tree.leaves(shapes)) == count


@pytest.mark.usefixtures("compiled_on_use")
@pytest.mark.slow
def test_the_references_trainer_traces_and_its_replay_is_under_6_gb():
    env = envs.make("slither", preset="reference", tuner=True)
    replay = trainer_for(configured(env), env, Kernels()).state_shapes.replay
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay))
    assert 100_000 * 3 * 128**2 < size < 5e9


def plain_reflex(values, outward, encircle):
    o, t, p = values[24:48], values[48:72], values[72:96]

    def by(left_action, left, right):
        return left_action if left <= right else left_action + 1

    sides = np.mean(o[20:24]), np.mean(o[1:5])
    if (front := max(o[23], o[0], o[1])) > 0.55:
        return 0, by(9 if front > 0.85 else 7, *sides)
    if values[96] < 0.2 and outward:
        return 1, by(9, np.mean(o[18:24]), np.mean(o[0:6]))
    if any(t[i] == 1 and o[i] > 0.45 for i in (0, 23, 1, 22)):
        return 2, by(7, *sides)
    for i in (2, 3, 21, 22):
        if p[i] > 0.7 and o[i] > 0.45:
            return 3, 5 if i < 4 else 6
    around = [*range(7), *range(18, 24)]
    if encircle and sum(o[i] > 0.5 and t[i] >= 0 for i in around) >= 4:
        gap = min(around, key=lambda i: o[i])
        if o[gap] >= 0.3:
            return 4, by(9, sum(o[18:24]), sum(o[0:7]))
        ways = {0: (0, 1, 22, 23), 6: (2, 3), 8: (4, 5, 6), 5: (20, 21), 7: (18, 19)}
        return 4, next(action for action, sectors in ways.items() if gap in sectors)
    return None, 13


@pytest.mark.parametrize("encircle", [False, True])
def test_the_reflexes_agree_with_a_plain_reading(encircle):
    random, count = np.random.default_rng(0), 5000
    values = random.random((count, 99), np.float32)
    # Sixty-fourths add up exactly, and often tie.
    lowest, highest = (
        random.choice([0, 0, 20], (count, 1)),
        random.choice([30, 38, 45, 64], (count, 1)),
    )
    values[:, 24:48] = random.integers(lowest, highest, (count, 24)) / 64
    values[:, 48:72] = random.choice([-1, 0, 1], (count, 24), p=[0.2, 0.7, 0.1])
    values[:, 72:96] -= 0.2
    outward = random.random(count) < 0.5
    override = functools.partial(reflexes.override, 13, encircle=encircle)
    actions, used = jax.device_get(jax.jit(jax.vmap(override))(values, outward))
    found = [(row.argmax() if row.any() else None, a) for row, a in zip(used, actions, strict=True)]
    assert found == [plain_reflex(*row, encircle) for row in zip(values, outward, strict=True)]
    assert set(actions) == {5, 6, 7, 8, 9, 10, 13} | ({0} if encircle else set())
    assert (used.sum(axis=0) > 50).tolist() == [True] * 4 + [encircle]


def staged(agent=(0, 0, 0), other=(-3000, 0, 0), food=((0, -5000), (0, 5000)), mass=(10, 20)):
    """Straight snakes, each given as x, y and heading."""
    x, y, heading = np.float32([agent, other]).T
    behind = 22.8 * np.arange(64) * np.array([np.cos(heading), np.sin(heading)])[..., None]
    trail, places = (
        np.array([x, y])[..., None] - behind,
        np.pad(np.transpose(food), [(0, 0), (0, 8)]),
    )
    columns = trail, heading, mass, [5.7] * 2, places, [1, 1] + [0] * 8
    return Arena(*map(np.float32, columns), np.int32(0))


@pytest.fixture(scope="module")
def game():
    env = envs.make("slither", preset="v1", matrix_size=128, frame_stack=2, **SMALL)
    first, sense, step = jax.jit(env.reset)(KEY)[0], jax.jit(env._sense), jax.jit(env.step)

    def play(arena, action=None, reflexes=False):
        around, sectors, frame = jax.device_get(sense(arena, first.stage))
        if action is None:
            return sectors, frame
        state = first._replace(
            arena=arena,
            around=around,
            sectors=sectors if reflexes else EMPTY + (np.arange(99) == 96).astype("f"),
        )
        return jax.device_get(step(KEY, state, action))

    return env, play


def test_the_senses_put_things_where_they_are(game):
    """The agent faces down the screen, so its right is the screen's left."""
    arena = staged((0, 4500, math.pi / 2), (-500, 4600, 0), [(-100, 4800), (490, 4490)])
    sectors, frame = game[1](arena)
    assert np.flatnonzero(sectors[:24]).tolist() == [1, 17]
    assert sectors[1] == pytest.approx(0.5 * (1 - math.hypot(100, 300) / 2000), abs=1e-4)
    head = math.hypot(500, 100)
    assert sectors[24 + 5] == pytest.approx(1 - (head - 29 * 1.05 / 2) / 2000, abs=1e-4)
    assert sectors[48:72].tolist() == [0, 0, 0, -1, -1, 1, *[-1] * 15, 0, 0, 0]
    assert sectors[72:96].tolist() == [0] * 5 + [1] + [0] * 18
    ray = math.radians(7.5)
    to_wall = math.sqrt(6000**2 - (4500 * math.sin(ray)) ** 2) - 4500 * math.cos(ray)
    np.testing.assert_allclose(
        sectors[[24, 96, 97, 98]], [1 - to_wall / 2000, 0.75, 0.02, 0.285], atol=1e-4
    )

    food, danger, own = frame.transpose(2, 0, 1)
    assert (food[44, 70], food[64, 32], (food > 0).sum()) == (255, 255, 12 + 1)
    assert (danger[57, 95], set(danger[57, 98:123]), danger[57, 126]) == (255, {127}, 0)
    assert (danger[0, 10], danger[2, 64], danger[30, 64]) == (255, int(255 * (0.3 + 0.7 / 4)), 0)
    assert (set(own[63:65, 63:65].ravel()), set(own[66:77, 64]), own[:62].any()) == (
        {255},
        {127},
        False,
    )


def test_eating_grows_and_pays_and_frames_stack_oldest_first(game):
    state, outcome = game[1](staged(food=[(60, 10), (0, 5000)]), 0)
    assert (state.arena.mass[0], outcome.reward) == (11, pytest.approx(0.1 + 3))
    assert (outcome.discount, outcome.episode_stats["food"]) == (pytest.approx(0.85), 1)
    assert tuple(state.arena.food[:, 0]) != (60, 10)
    assert (outcome.obs["matrix"][..., 3:] == state.earlier_frames).all()
    assert game[0].render(state).shape == (480, 480, 3)
    assert game[1](staged(food=[(600, 0), (0, 5000)]), 0)[1].reward == pytest.approx(0.1 + 2)


@pytest.mark.parametrize(("mass", "distance", "after"), [(10, 22.8, 10), (12, 44, 11.75)])
def test_a_boost_needs_mass_and_uses_it(game, mass, distance, after):
    arena = game[1](staged(mass=(mass, 20)), 13)[0].arena
    np.testing.assert_allclose(
        arena.trail[:, 0, 0], distance * np.array([np.cos(0.09), np.sin(0.09)]), rtol=1e-5
    )
    assert arena.mass[0] == after


@pytest.mark.parametrize(
    ("arena", "cause"),
    [(staged((5965, 0, 0)), "wall_death"), (staged(other=(50, 200, math.pi / 2)), "snake_death")],
)
def test_death_ends_the_episode_in_the_dark_unless_a_reflex_turns_away(game, arena, cause):
    outcome = game[1](arena, 0)[1]
    assert (outcome.terminated, outcome.reward, outcome.episode_stats[cause]) == (True, -15, True)
    assert (outcome.obs["matrix"][..., 3:].any(), outcome.obs["sectors"].tolist()) == (
        False,
        EMPTY.tolist(),
    )
    outcome = game[1](arena, 0, reflexes=True)[1]
    assert outcome.executed_action in (9, 10)
    assert (outcome.episode_stats["reflex_front"], outcome.episode_stats["forced_share"]) == (1, 1)


def test_an_opponent_that_hits_the_agent_leaves_remains_and_returns(game):
    state, outcome = game[1](
        staged(other=(-100, -40, math.pi / 2), food=[(-100, 900), (0, 5000)]), 0
    )
    assert not outcome.terminated
    assert state.arena.food_size.tolist() == [1, 1] + [10] * 5 + [0] * 3
    np.testing.assert_allclose(np.diff(state.arena.food[1, 2:7]), -4 * 22.8, rtol=1e-4)
    assert np.hypot(*state.arena.trail[:, 1, 0]) > 1000


def test_opponents_avoid_the_wall_then_snakes_then_hunt_then_forage():
    options = SlitherOptions(**SMALL | {"hunters": 1, "carelessness": 0})
    arenas = [
        staged(other=(5700, 0, 0.5)),
        staged(other=(-60, -100, math.pi / 2 - 0.2), mass=(10, 10))._replace(
            heading=np.float32([0, 1.2])
        ),
        staged(other=(-600, 0, 0.1)),
        staged(other=(-3000, 0, 0), food=[(-2900, -36), (0, 5000)]),
    ]
    choose = jax.jit(jax.vmap(lambda arena: choose_actions(KEY, arena, options)[1]))
    assert choose(jax.tree.map(lambda *x: np.stack(x), *arenas)).tolist() == [10, 9, 12, 3]


def test_two_touching_heads_both_die():
    deaths = jax.jit(rules.collisions)(staged(other=(34, 0, math.pi)), SlitherOptions())
    assert deaths.by_snake.tolist() == [True, True]


def test_the_default_charges_for_burnt_mass_what_food_pays_and_looks_further_ahead():
    def boost(preset):
        env = envs.make("slither", preset=preset, reflexes=False, matrix_size=16, **SMALL)

        def outcome():
            state = env.reset(KEY)[0]._replace(arena=jax.tree.map(jnp.array, staged(mass=(20, 20))))
            return env.step(KEY, state, jnp.int32(11))[1][1:5]

        reward, _, _, discount = jax.jit(outcome)()
        return reward, discount

    (reward, discount), (first_reward, first_discount) = boost("default"), boost("v1")
    assert reward - first_reward == pytest.approx(-3, abs=1e-5)
    assert (discount, first_discount) == pytest.approx((0.98, 0.85))


def test_every_term_of_the_reward():
    before, now = Surroundings(300.0, 1030.0, 0, 10), Surroundings(290.0, 1000.0, 1250.0, 40)
    move = stages.Move(100, 120, 65, 2, np.False_, True, True)
    mastery = 0.12 * 1.02 + 12 + 0.3 + 0.975 - 0.4 - 0.7 * 0.6 - 0.2 * 30 / 2500 - 0.025 - 0.16
    mastery += 0.75 * 2 * 0.6 + 0.04 * 0.6 + 12 * 0.75
    mass = 0.2 * 1.1 + 2 - 2 + 1.3 - 0.05 - 0.5 * 0.375 - 0.6 - 0.8 * 30 / 2000 - 0.25 - 3
    for number, growth, expected in ((4, 2, mastery), (3, -1, mass)):
        stage = stages.column(stages.Stage(), number)
        assert stages.reward(stage, move._replace(growth=growth), before, now) == pytest.approx(
            expected, abs=1e-5
        )


def episodes(count, stage, **stats):
    usual = {"length": 400, "food": 20, "wall_death": 0, "snake_death": 0, "peak_length": 20}
    columns = {name: np.full(500, value, np.float32) for name, value in (usual | stats).items()}
    return columns | {"stage": np.full(500, stage), "ended": np.arange(500) < count}


def test_promotion_needs_a_full_window_of_the_stages_own_episodes():
    curriculum = Promotions(SlitherOptions())
    follow, state, stages_seen = jax.jit(curriculum.follow), curriculum.init()[0], []
    for rollout in (
        episodes(399, 1),
        episodes(400, 1, food=11),
        episodes(45, 1),
        episodes(500, 1),
        episodes(400, 2, wall_death=0.11),
        episodes(100, 2),
    ):
        state, frontier, *_ = follow(state, rollout, 0.0)
        stages_seen.append(int(frontier) + 1)
    assert stages_seen == [1, 1, 2, 2, 2, 3]
    assert (state.recent.held, state.stage.step_limit) == (0, 2000)


def test_the_tuner_raises_weights_to_their_caps_and_lowers_them_to_the_stages():
    curriculum = Promotions(SlitherOptions(stage=3, tuner=True, promotion=False))
    follow, state, seen = jax.jit(curriculum.follow), curriculum.init()[0], []
    for count, deaths, food in ((49, 1, 20), (2, 1, 20), (99, 1, 20), (99, 0, 200)):
        state = follow(state, episodes(count, 3, snake_death=deaths, food=food), 0.0).state
        seen.append((state.stage.enemy, state.stage.food, state.stage.wall))
    np.testing.assert_allclose(
        jnp.array(seen), [(1.5, 5, 0.5), (1.54, 6, 0.5), (2, 20, 0.5), (1.5, 5, 0.5)], rtol=1e-6
    )
