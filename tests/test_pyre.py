import functools
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import GOLDEN

import envs
from envs.pyre import frames, grid, procedural, rules
from envs.pyre.fire import ignition_chance
from envs.pyre.options import PyreOptions
from envs.pyre.oracle import shortest_path_action
from envs.pyre.plan_files import BUILT_IN, read_plans
from envs.pyre.plans import Building
from envs.pyre.world import Conditions, World, start
from jaxrl import UserError
from jaxrl.backend.hashed_random import uniform
from jaxrl.backend.program import Program

REFERENCE_PLANS = GOLDEN.parent / "specs" / "pyre_floorplans.json"
MOVE_NORTH, MOVE_SOUTH, MOVE_WEST, MOVE_EAST = range(4)


def recorded_world(data, when):
    exits = data["exits"][:, :, None, None]
    is_exit = ((exits[..., 0] == grid.X) & (exits[..., 1] == grid.Y)).any(axis=1)
    fuel, vent = np.float32(data["fuel"]), np.float32(data["vent"])
    conditions = ("difficulty", "max_steps", "n_sources", "p_spread", "humidity", "wind")
    state = {name: data[f"{when}_{name}"] for name in ("fire", "smoke", "health", "evacuated")}
    return World(
        Building(
            np.int32(data["size"]), fuel, vent, grid.pack(is_exit), np.int32(data["doors"][:, :16])
        ),
        Conditions(*(data[name] for name in conditions)),
        cell=np.int8(data[f"{when}_cell"]),
        timer=np.int32(data[f"{when}_timer"]),
        visited=grid.pack(data[f"{when}_visited"]),
        door_paid=data[f"{when}_door_paid"][:, :16],
        position=np.int32(data[f"{when}_pos"]),
        t=data[f"{when}_t"],
        least_distance=data[f"{when}_min_dist"],
        **state,
    )


def test_every_recorded_transition_is_reproduced(golden):
    data = golden("pyre.npz")

    def seen(world):
        return {
            "visible": grid.unpack(world.visible),
            "mask": rules.legal_actions(world, only_useful=False),
            "obs": frames.reference_frame(world, PyreOptions()),
            "obs_full": frames.reference_frame(world, PyreOptions(observation_mode="full")),
        }

    def transition(world, action, ignited):
        chances, world = [], world.surveyed()[0]
        after, result = rules.advance(
            world, action, lambda world: chances.append(ignition_chance(world)) or ignited, True
        )
        found = {"reward": result.reward, "done": result.ended, "exit_dist": after.distance}
        for when, state in {"before": world, "after": after}.items():
            found |= {f"{when}_{name}": value for name, value in seen(state).items()}
        return after, found | {"ignite_prob": chances[0], "after_alive": after.health > 0}

    inputs = recorded_world(data, "before"), np.int32(data["action"]), data["ignited"]
    after, found = jax.device_get(jax.jit(jax.vmap(transition))(*inputs))
    assert len(data["action"]) == 200
    close = functools.partial(np.testing.assert_allclose, atol=1e-6, rtol=1e-6)
    for name, value in found.items():
        close(np.float64(value), np.float64(data[name]), err_msg=name)
    for name, value in recorded_world(data, "after")._asdict().items():
        if name not in ("building", "conditions") and value is not None:
            close(np.float64(getattr(after, name)), np.float64(value), err_msg=name)


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    """Plays actions in a corridor, (1, 1) to (6, 1), with a door at 3 and the exit at 7."""
    path = tmp_path_factory.mktemp("plans") / "corridor.txt"
    path.write_text("########\n#cC+ccrE\n########\n")
    (plan,) = jax.tree.map(jnp.asarray, read_plans(path))
    first = jax.jit(start, static_argnums=3)(jax.random.key(0), plan, 0, None)

    @jax.jit
    def step(world, action):
        calm = functools.partial(rules.advance, world, action, lambda w: w.fire < 0)
        (world, even), (_, farmed) = calm(False), calm(True)
        frame = frames.centred_frame(world, PyreOptions(), jnp.zeros(2), even.closer)
        masks = [rules.legal_actions(world, useful) for useful in (True, False)]
        return world, (even.reward, farmed.reward, even.ended, *masks, frame)

    def play(actions, fire_at=None, **changes):
        fire = np.zeros((24, 24), np.float32)
        fire[1, fire_at or 0] = 0.1 * bool(fire_at)
        world, steps = first._replace(**{"cell": plan.cell, "fire": fire} | changes), []
        for action in actions:
            world, outputs = step(world, action)
            steps.append(outputs)
        return world, *jax.tree.map(lambda *rows: np.array(rows), *steps)

    return play


def test_walking_out_pays_for_progress_new_cells_health_and_time(walk):
    world, even, farmed, ended, *_ = walk([MOVE_EAST] * 5)
    leaving = 5 + 1.5 + 0.05 * 195
    np.testing.assert_allclose(even, [0.26] * 4 + [0.26 + leaving], rtol=1e-6)
    np.testing.assert_allclose(farmed, even + 0.05, rtol=1e-6)
    assert ended.tolist() == [False] * 4 + [True]
    assert world.evacuated


def test_dithering_pays_only_with_the_references_rewards(walk):
    _, even, farmed, *_ = walk([MOVE_WEST, MOVE_EAST] * 2)
    assert even[2:].sum() == pytest.approx(-0.02)
    assert farmed[2:].sum() == pytest.approx(0.13)


def test_a_closed_door_blocks_the_way_but_not_the_view_and_the_mask_says_so(walk):
    world, *_, useful, offered, frame = walk([rules.CLOSE, MOVE_EAST])
    assert world.position.tolist() == [2, 1]
    assert np.flatnonzero(useful[-1]).tolist() == [MOVE_WEST, rules.WAIT, rules.OPEN]
    assert np.flatnonzero(offered[-1] & ~useful[-1]).tolist() == [6, 7]
    row = frame["window"][-1, 5]
    assert [np.flatnonzero(row[:, plane]).tolist() for plane in (0, 1, 2, 6)] == [
        [4, 5, 7, 8, 9, 10],
        [6],
        [10],
        [5],
    ]
    *_, useful, offered, _ = walk([MOVE_EAST] * 4)
    assert (useful[-2:, rules.CLOSE].tolist(), offered[-1, rules.CLOSE]) == ([True, False], True)


@pytest.mark.parametrize(("x", "steps", "remains"), [(6, 6, 5), (5, 7, 5), (7, 11, 5), (3, 7, 0)])
def test_a_cell_burns_out_on_the_step_that_its_fuel_sets(walk, x, steps, remains):
    assert walk([rules.WAIT] * (steps - 1), fire_at=x)[0].fire[1, x] > 0.99
    world, *_, frame = walk([rules.WAIT] * steps, fire_at=x)
    assert (world.fire[1, x], world.cell[1, x]) == (0, remains)
    distance, no_path = frame["scalars"][-1, 7:9]
    assert (distance, no_path) == ((0, 1) if remains else (5 / 16, 0))


def test_fire_kills_and_a_time_out_costs_by_the_health_left(walk):
    world, reward, _, ended, *_ = walk([rules.WAIT] * 2, fire_at=2, health=np.float32(5))
    assert (world.health, ended.tolist()) == (0, [False, True])
    assert reward[1] == pytest.approx(-0.01 - 0.02 * 10.5 - 10 + (3 - 0.5 * 5))
    _, reward, _, ended, *_ = walk([rules.WAIT], t=np.int32(199))
    assert (reward[0], ended[0]) == (pytest.approx(-8.01), True)


@pytest.mark.usefixtures("optimised")
def test_generated_plans_are_connected_and_have_the_references_averages():
    def measure(key):
        plan_key, key = jax.random.split(key)
        world = start(key, plan := procedural.generate(plan_key), 2, None)
        cells = grid.is_door(plan.cell), plan.cell == grid.FLOOR, plan.building.fuel == 1.5
        counts = jnp.array([*(kind.sum() for kind in cells), world.distance])
        return counts, plan.cell, world.conditions, (world.fire > 0).sum()

    keys = jax.random.split(jax.random.key(0), 1500)
    counts, cells, conditions, sparks = jax.device_get(Program(jax.vmap(measure), keys)(keys))
    recorded, error = np.array([10.63, 109.2, 101.0, 12.36]), np.array([0.05, 0.4, 0.4, 0.13])
    assert (abs(counts.mean(axis=0) - recorded) < 4 * np.sqrt(2) * error).all()
    from scipy.ndimage import label

    assert {label(cell != grid.WALL)[1] for cell in cells} == {1}
    assert ((cells == grid.EXIT).sum(axis=1)[:, [0, 19]] == 1).all()
    assert set(sparks) == {3, 4, 5}
    assert (sparks == conditions.sources).all()
    assert len(set(map(tuple, conditions.wind)) - {(0, 0)}) == 8


def test_hashed_numbers_are_uniform_and_unrelated_between_cells_and_keys():
    keys = jax.vmap(jax.random.key)(np.arange(4000))
    draws = np.array(jax.jit(jax.vmap(lambda key: uniform(key, (64,))))(keys))
    assert 0 < draws.min() < draws.max() < 1
    np.testing.assert_allclose(np.histogram(draws, 10, (0, 1))[0], draws.size / 10, rtol=0.025)
    assert abs(np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(128)).max() < 0.075


def test_the_shortest_path_opens_a_closed_door(walk):
    assert jax.jit(shortest_path_action)(walk([rules.CLOSE])[0]) == rules.OPEN


def test_the_built_in_plans_and_the_references_load():
    assert [plan.building.size.tolist() for plan in read_plans(BUILT_IN)] == [[16, 16]] * 3
    if not REFERENCE_PLANS.exists():
        pytest.skip("the reference's plans are not beside this checkout")
    *_, corridor = read_plans(REFERENCE_PLANS)
    assert (corridor.spawns[7, 7], corridor.spawns.sum()) == (2, 18)


GOOD = {"cells": ["1111", "4021", "1111"]}


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("####\nE.x#\n####", r"plan 1: cell \(2, 1\) is 'x'"),
        ("hall:\n####\nE..\n####", r"plan hall: at cell \(3, 1\), a row of 3"),
        ("####\n#..#\n####", "no exit"),
        ("#####\nE.#C#\n#####", r"may start at cell \(3, 1\), with no way"),
        ("E" + "." * 24 + "\n" + "#" * 25, r"cell \(24, 0\) lies beyond"),
        ("E." + "+" * 17 + "\n" + "#" * 19, r"cell \(18, 0\) is a 17th door"),
        ("", "holds no plan"),
        ("{", "not valid JSON"),
        (GOOD | {"exits": [[0, 0]]}, r"cell \(0, 0\) is in `exits`, but is not an exit"),
        (GOOD | {"doors": []}, r"cell \(2, 1\) is a door, and is in `doors` 0 times"),
        (GOOD | {"spawns": [[9, 9]]}, r"cell \(9, 9\) is in `spawns`"),
        (GOOD | {"spawns": [[1.5, 1]]}, "list of .x, y. points"),
        (GOOD | {"zones": ["####", "e?d#", "####"]}, r"cell \(1, 1\) is '\?'"),
        (GOOD | {"width": 5}, "says it is 5 x 3"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cell(tmp_path, plan, message):
    path = tmp_path / "plan"
    path.write_text(plan if isinstance(plan, str) else json.dumps({"templates": [plan]}))
    with pytest.raises(UserError, match=f"{re.escape(str(path))}.*{message}"):
        envs.make("pyre", floor_plans=str(path))
