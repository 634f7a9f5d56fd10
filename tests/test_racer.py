"""The racer's world: against the reference's recordings, and against answers worked out by hand."""

from pathlib import Path

import jax
import numpy as np
import pytest

import envs
from envs.racer.new_tracks import curvature, generate
from envs.racer.raster import DRIVABLE, PAINT_BITS, ground
from envs.racer.senses import COLOURS
from envs.racer.tracks import LEVELS
from jaxrl import UserError
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.options import NetworkSettings
from jaxrl.networks.policy import init_policy
from jaxrl.runners.checks.environment import play_randomly
from jaxrl.support.settings import override

KEY = 0
SQUARE = "width: 60\nwaypoints: [[100, 100], [100, 500], [800, 500], [800, 100]]\n"


def drive(env, tasks, driver, steps):
    """[task, step] cars and outcomes, with no resets. `driver` takes the task, time and scalars."""

    def episode(task):
        def step(carry, t):
            car, scalars = carry
            car, outcome = env.step(KEY, car, driver(task, t, scalars).clip(-1, 1))
            scalars = outcome.obs["scalars"]
            return (car, scalars), (car, outcome._replace(obs=scalars))

        car, obs = env.reset_task(KEY, task)
        return jax.lax.scan(step, (car, obs["scalars"]), np.arange(steps))[1]

    optimised = {"xla_backend_optimization_level": 1}
    return jax.device_get(jax.jit(jax.vmap(episode), compiler_options=optimised)(np.array(tasks)))


def scripted(_, t, scalars):
    """Aims at the bearing, keeps off the walls, and slows for bends."""
    steer = 2 * scalars[7] + 3 * (scalars[5] - scalars[3]) + 2 * (scalars[6] - scalars[2])
    return jax.numpy.array([4 * (0.55 - scalars[0]), steer])


def ending(outcomes):
    return (outcomes.terminated | outcomes.truncated).argmax(axis=1)


def at_the_end(outcomes, name):
    return outcomes.episode_stats[name][np.arange(len(outcomes.reward)), ending(outcomes)]


@pytest.fixture(scope="module")
def data(golden):
    return golden("racer.npz")


def test_rasters_are_the_references(data):
    grounds = np.array([ground(track)[1:-1, 1:-1] for track in LEVELS])
    assert ((grounds >= DRIVABLE) == data["track_mask"]).all()
    assert ((grounds & PAINT_BITS) == data["track_paint"]).all()


def test_the_references_episodes_replay(data):
    env, starts = envs.make("racer", preset="reference"), data["ep_start"]
    rows = np.minimum(starts[:-1, None] + 1 + np.arange(3000), len(data["x"]) - 1)
    actions, tasks = jax.numpy.array(data["action"][rows]), data["ep_level"] - 1
    assert (tasks == np.arange(10)).all()
    cars, outcomes = drive(env, tasks, lambda task, t, _: actions[task, t], 3000)
    assert (ending(outcomes) == np.diff(starts) - 2).all()
    assert not (outcomes.truncated & ~outcomes.terminated).any()
    assert (at_the_end(outcomes, "laps") == (data["ep_outcome"] == 0)).all()
    assert (at_the_end(outcomes, "crashes") == (data["ep_outcome"] == 1)).all()

    played = np.arange(3000) <= ending(outcomes)[:, None]
    first_cars, first = jax.vmap(env.reset_task, (None, 0))(KEY, tasks)

    def in_rows(stepped, at_reset):
        whole = np.empty((len(data["x"]), *stepped.shape[2:]), stepped.dtype)
        whole[rows[played]], whole[starts[:-1]] = stepped[played], at_reset
        return whole

    errors = {
        name: np.abs(ours[played] - data[name][rows[played]]).max()
        for name, ours in {**cars._asdict(), "reward": outcomes.reward}.items()
        if name in ("x", "y", "angle", "speed", "reward")
    }
    scalars = np.abs(in_rows(outcomes.obs, first["scalars"]) - data["scalars"])
    shown = jax.tree.map(lambda *parts: in_rows(*parts)[data["image_row"]], cars, first_cars)
    images = jax.jit(jax.vmap(lambda car: env._view(jax.numpy, car).reference_image()))(shown)
    assert (images[np.isin(data["image_row"], starts)] == first["image"]).mean() > 0.999
    pixels = (images != data["image"]).any(axis=-1).mean(axis=(1, 2))
    errors |= {"scalars": scalars[:, [0, 1, 7, 8]].max(), "rays": (scalars[:, 2:7] > 1e-5).mean()}
    errors |= {"mean pixels": pixels.mean(), "worst pixels": pixels.max()}
    print(errors)
    limits = {"x": 0.004, "y": 0.004, "angle": 0.001, "speed": 1e-4, "reward": 1e-5}
    limits |= {"scalars": 3e-5, "rays": 3e-4, "mean pixels": 0.007, "worst pixels": 0.016}
    assert not {name: error for name, error in errors.items() if error > limits[name]}


def test_known_lengths_and_network_size():
    lengths = [1869.750, 1676.284, 1614.562, 1822.184, 1896.668]
    lengths += [1753.444, 1888.334, 1368.861, 1720.500, 1705.036]
    np.testing.assert_allclose([track.length for track in LEVELS], lengths, atol=1e-3)
    env = envs.make("racer", preset="reference")
    network = ActorCritic(env.spec, override(NetworkSettings(), env.preset), 1, Kernels())
    shapes = jax.eval_shape(lambda: init_policy(network, jax.random.key(0), False))
    assert sum(x.size for x in jax.tree.leaves(shapes)) == 624_389


def test_one_car_by_hand_through_gymnasium():
    game = envs.make_gymnasium("racer", preset="reference", track=6)
    obs, _ = game.reset(seed=0)
    assert (obs["image"].shape, obs["image"].dtype) == ((64, 64, 3), np.uint8)
    # The road reaches 46 pixels to the left and 45 to the right, and runs straight ahead.
    np.testing.assert_allclose(obs["scalars"][[0, 1, 2, 4, 6]], [0.2, 0, 24 / 60, 1, 23 / 60])
    obs, reward, *ends, _ = game.step(np.float32([7, -1]))
    speed = 0.8 + 0.13 - 0.038
    np.testing.assert_allclose(obs["scalars"][:2], [speed / 4, -0.3], 1e-6)
    assert (reward, ends) == (pytest.approx(0.1 * speed / 4 - 0.005), [False, False])
    for _ in range(200):
        _, reward, crashed, _, _ = game.step(np.float32([1, -1]))
        if crashed:
            break
    assert (reward, crashed) == (-15, True)


def test_the_default_camera_is_heading_up_and_the_references_is_not():
    def lit_rows(preset, angle):
        env = envs.make("racer", preset=preset, track=1)
        car = env.reset_task(KEY, 0)[0]._replace(angle=np.float32(angle))
        image = np.asarray(jax.jit(env.step)(KEY, car, np.zeros(2, np.float32))[1].obs["image"])
        return np.nonzero((image[..., None, :] == COLOURS[1, :4]).all(-1).any(-1))[0], image

    assert lit_rows("reference", 180)[0].min() >= 32
    rows, towards_the_middle = lit_rows(None, 270)
    assert rows.max() < 32
    # Facing across the road, it runs from side to side; facing along it, from top to bottom.
    assert (towards_the_middle[40, [0, -1]] == COLOURS[0, 1]).all()
    assert (lit_rows(None, 180)[1][-1, 32] == COLOURS[0, 1]).all()


def test_shuttling_earns_a_lap_only_in_the_reference():
    def shuttle(_, t, scalars):
        return jax.numpy.array(
            [4 * (jax.numpy.where((t + 100) % 400 < 200, 0.35, -0.35) - scalars[0]), 0]
        )

    theirs, ours = (
        drive(envs.make("racer", preset=preset, camera="off"), [5], shuttle, 3000)[1]
        for preset in ("reference", None)
    )
    assert at_the_end(theirs, "laps") == 1
    assert (ending(ours), ours.truncated[0, -1], ours.terminated[0, -1]) == (2999, True, False)


def test_progress_is_even_and_a_lap_pays_the_same_on_every_track():
    cars, outcomes = drive(envs.make("racer", camera="off"), range(10), scripted, 1500)
    assert at_the_end(outcomes, "laps").all()
    for task, (track, end) in enumerate(zip(LEVELS, ending(outcomes), strict=True)):
        progress = outcomes.reward[task] + 0.005 - 0.1 * cars.speed[task] / track.max_speed
        assert progress[: end + 1].sum() == pytest.approx(25 + 10, abs=0.1)
        assert progress[:end].max() < 0.15


def test_unseen_tracks_are_seeded_bend_both_ways_and_can_be_driven():
    env = envs.make("racer", split="test", camera="off")
    assert len({track.length for track in [*env.tracks, *LEVELS]}) == 30
    assert (generate.__wrapped__(0, 3).waypoints == env.tracks[2].waypoints).all()
    assert generate(1, 3).length != env.tracks[2].length
    assert all(np.ptp(np.sign(curvature(track.waypoints))) == 2 for track in env.tracks)
    assert at_the_end(drive(env, range(20), scripted, 2000)[1], "laps").all()


def test_a_track_of_ones_own(tmp_path):
    (path := tmp_path / "my square.yaml").write_text(SQUARE)
    env = envs.make("racer", track=path, camera="blank")
    assert str(env) == "racer (my square)"
    assert (env.tracks[0].heading, env.tracks[0].start) == (90, (100, 100))
    assert not env.reset_task(KEY, 0)[1]["image"].any()
    assert not play_randomly(env, 2, 5).terminated


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[800, 500], [800, 100]", "[800, 100], [800, 500]", r"crosses or touches itself near \[4"),
        ("[800, 100]", "[880, 100]", r"Waypoint 4, \[880, 100\], puts the road outside"),
        ("[100, 500]", "[100, five]", "Waypoint 2 must be two numbers"),
        ("[100, 500]", "[100, 500, 3]", "Waypoint 2 must be two numbers"),
        (", [800, 500], [800, 100]", "", "at least three"),
        ("[100, 500], [800, 500], [800, 100]", "[100, 100], [101, 100]", "and needs 504"),
        ("width: 60", "width: 3", "width is 3, but must be at least 20"),
        ("width: 60", "widht: 60", "Did you mean width"),
        ("width: 60", "max_speed: 0.5", "too far for 3,000 steps"),
    ],
)
def test_a_track_that_cannot_be_driven_says_why(old, new, message, tmp_path):
    (path := tmp_path / "track.yaml").write_text(SQUARE.replace(old, new))
    with pytest.raises(UserError, match=f"track.yaml: .*{message}"):
        envs.make("racer", track=path)


def test_an_unknown_track():
    with pytest.raises(UserError, match="a level from 1 to 10"):
        envs.make("racer", track=11)


def test_the_manuals_track_can_be_driven(tmp_path):
    manual = (Path(__file__).parents[1] / "docs/reference/racer.md").read_text(encoding="utf-8")
    (path := tmp_path / "track.yaml").write_text(manual.split("```yaml")[1].split("```")[0])
    env = envs.make("racer", track=path, camera="off")
    assert at_the_end(drive(env, [0], scripted, 1500)[1], "laps").all()


def test_carracing_is_envpools_with_a_preset_that_fits():
    env = envs.make("carracing")
    assert (env.spec.observation.shape, env.spec.action.low) == ((96, 96, 3), (-1, 0, 0))
    assert len(env.preset["start_action"]) == 3


def test_any_track_trains_on_no_test_track_and_can_do_without_scalars():
    env = envs.make("racer", preset="any-track", scalars=False, generated_tracks=6)
    assert list(env.spec.parts) == list(env.reset_task(KEY, 12)[1]) == ["image"]
    assert env.curriculum is None
    tracks = [*env.tracks, *env.with_split("test").tracks]
    assert len({track.length for track in tracks}) == 10 + 6 + 20
    assert all(np.ptp(np.sign(curvature(track.waypoints))) == 2 for track in env.tracks[10:])
    with pytest.raises(UserError, match="would observe nothing"):
        envs.make("racer", camera="off", scalars=False)
