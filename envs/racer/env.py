"""The racer's physics, reward and observations. Each car carries the number of its track."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.racer.curriculum import TrackCurriculum
from envs.racer.new_tracks import choose_tracks, track_files
from envs.racer.options import RacerOptions
from envs.racer.picture import from_above
from envs.racer.raster import ground
from envs.racer.senses import SIDE, View, cos_sin
from envs.racer.tracks import FRICTION, MAX_STEPS, Track
from jaxrl.core.environment import JaxEnv, Observation, Outcome, Split
from jaxrl.core.spaces import Box, Spec
from jaxrl.support.errors import UserError

TURN, ACCELERATION, BRAKING, TOP_REVERSE = 2.7, 0.13, 0.22, 0.4
CRASH_REWARD, LAP_REWARD, WAYPOINT_REWARD, SPEED_REWARD, STEP_REWARD = -15, 10, 0.25, 0.1, -0.005
EVEN_WAYPOINTS, LOOK_AHEAD = 100, 10
FAR_AWAY = 1e6


class Course(NamedTuple):
    """A track as arrays."""

    waypoints: Any
    count: Any
    max_speed: Any
    start: Any
    heading: Any
    direction: Any
    length: Any


class Car(NamedTuple):
    track: Any
    x: Any
    y: Any
    angle: Any
    speed: Any
    steps: Any
    waypoint: Any
    place: Any
    """The waypoint, and with even progress the fraction of the way to the next."""
    covered: Any
    """Waypoints passed, less those passed backward."""
    distance: Any
    gate: Any
    """How far it is past the start line, taken as endless."""
    armed: Any


class Racer(JaxEnv):
    video_stride, video_fps = 2, 20
    steps_between_time_limits = MAX_STEPS

    def __init__(self, name: str, options: RacerOptions, split: Split = "train") -> None:
        self.name, self.options = name, options
        self._unseen = split == "test" and options.track is None
        self.tracks = choose_tracks(options, self._unseen)
        self.num_tasks, self.task_files = len(self.tracks), track_files(options)
        if options.curriculum:
            self.curriculum = TrackCurriculum(self.tracks, options)
        parts: dict[str, Any] = {}
        if options.camera != "off":
            parts["image"] = Box((SIDE, SIDE, 3), "uint8", 0, 255)
        if options.scalars:
            parts["scalars"] = Box((9,), low=-1, high=1)
        if not parts:
            raise UserError(
                "With the camera off and no scalars, the car would observe nothing. "
                "Give --camera heading-up, or --scalars."
            )
        self.spec = Spec(parts, Box((2,), low=-1, high=1))

    def with_split(self, split: Split) -> "Racer":
        other = Racer(self.name, self.options, split)
        other.preset, other.remake = self.preset, self.remake
        return other

    @property
    def has_test_levels(self) -> bool:
        return self.options.track is None

    def reset(self, key: jax.Array) -> tuple[Car, Observation]:
        return self.reset_task(key, jax.random.randint(key, (), 0, len(self.tracks)))

    def reset_task(self, key: jax.Array, task: jax.Array) -> tuple[Car, Observation]:
        return _row(self._starts, task)

    def task_of(self, car: Car) -> jax.Array:
        return car.track

    def step(self, key: jax.Array, car: Car, action: jax.Array) -> tuple[Car, Outcome]:
        course, before = _row(self._courses, car.track), car
        car, turn = _drive(car, action, course.max_speed)
        crashed = ~self._view(jnp, car).on_track(car.x, car.y)

        waypoint, place = self._locate(jnp, course, car.x, car.y)
        moved, half = place - car.place, course.count / 2
        moved += course.count * (1.0 * (moved < -jnp.ceil(half)) - (moved > jnp.floor(half)))
        gate = (jnp.array([car.x, car.y]) - course.start) @ course.direction
        onward = car._replace(
            waypoint=waypoint,
            place=place,
            covered=car.covered + moved,
            gate=gate,
            armed=car.armed | (gate > 50),
        )
        car = jax.tree.map(functools.partial(jnp.where, crashed), car, onward)
        lap = car.covered >= course.count
        if self.options.lap_rule == "distance":
            crossing = car.armed & (before.gate < 0) & (gate >= 0) & (car.speed > 0.3)
            lap = crossing & (car.distance >= 0.8 * course.length)
        lap &= ~crashed

        reward = STEP_REWARD + SPEED_REWARD * car.speed / course.max_speed
        reward = jnp.where(
            crashed, CRASH_REWARD, reward + WAYPOINT_REWARD * moved + LAP_REWARD * lap
        )
        late = car.steps >= MAX_STEPS
        ended = crashed | lap | (late & (self.options.time_limit == "terminates"))
        stats = {"laps": lap, "crashes": crashed, "on_track_pct": 100 - 100 * crashed / car.steps}
        obs = self._observe(jnp, course, car, turn)
        return car, Outcome(obs, reward, ended, late, episode_stats=stats)

    def render(self, car: Car) -> np.ndarray:
        return from_above(self.tracks[car.track], car.x, car.y, car.angle)

    def __str__(self) -> str:
        if len(self.tracks) == 1:
            return f"{self.name} ({self.tracks[0].name})"
        return f"{self.name} ({len(self.tracks)} {'unseen ' * self._unseen}tracks)"

    def _locate(self, xp: Any, course: Course, x: Any, y: Any) -> tuple[Any, Any]:
        offsets = xp.array([x, y]) - course.waypoints
        nearest = (offsets[:, 0] ** 2 + offsets[:, 1] ** 2).argmin()
        if self.options.progress == "waypoints":
            return nearest, nearest.astype(np.float32)
        behind, ahead = (course.waypoints[(nearest + k) % course.count] for k in (-1, 1))
        along = (ahead - behind) / 2
        offset = xp.array([x, y]) - course.waypoints[nearest]
        return nearest, nearest + xp.clip((offset * along).sum() / (along**2).sum(), -0.5, 0.5)

    def _observe(self, xp: Any, course: Course, car: Car, turn: Any) -> Observation:
        view, obs = self._view(xp, car), {}
        if self.options.scalars:
            target = course.waypoints[(car.waypoint + LOOK_AHEAD) % course.count]
            bearing = xp.degrees(xp.arctan2(target[1] - car.y, target[0] - car.x)) - car.angle
            motion = xp.array([car.speed / course.max_speed, turn / TURN])
            scalars = xp.concatenate([motion, view.rays(), xp.array(cos_sin(xp, bearing)[::-1])])
            obs["scalars"] = scalars.astype(np.float32)
        cameras = {
            "heading-up": view.heading_up_image,
            "reference": view.reference_image,
            "blank": lambda: xp.zeros((SIDE, SIDE, 3), np.uint8),
        }
        if camera := cameras.get(self.options.camera):
            obs["image"] = camera()
        return obs

    def _view(self, xp: Any, car: Car) -> View:
        return View(xp, self._grounds, car.track, car.x, car.y, car.angle)

    @functools.cached_property
    def _grounds(self) -> np.ndarray:
        return np.ravel([ground(track) for track in self.tracks])

    @functools.cached_property
    def _courses(self) -> Course:
        even = self.options.progress == "even"
        lines = [t.evenly_spaced(EVEN_WAYPOINTS) if even else t.waypoints for t in self.tracks]

        def course(track: Track, line: np.ndarray) -> Course:
            padding = [(0, max(map(len, lines)) - len(line)), (0, 0)]
            padded = np.pad(line, padding, constant_values=FAR_AWAY)
            start = np.array(track.start, float), track.heading, track.direction
            return Course(padded, len(line), track.max_speed, *start, track.length)

        return _stack(list(map(course, self.tracks, lines)))

    @functools.cached_property
    def _starts(self) -> tuple[Car, Observation]:
        """Nothing in a start is random, so a reset is a look-up."""

        def start(track: int) -> tuple[Car, Observation]:
            course = Course(*(column[track] for column in self._courses))
            (x, y), speed = course.start, 0.2 * course.max_speed
            located = self._locate(np, course, x, y)
            car = Car(track, x, y, course.heading, speed, 0, *located, 0.0, 0.0, 0.0, False)
            return car, self._observe(np, course, car, 0.0)

        return _stack([start(track) for track in range(len(self.tracks))])


def _drive(car: Car, action: jax.Array, max_speed: jax.Array) -> tuple[Car, jax.Array]:
    throttle, steer = action
    turn = TURN * steer * jnp.clip(abs(car.speed) / max_speed, 0.3, 1)
    speed = car.speed + throttle * jnp.where(throttle > 0, ACCELERATION, BRAKING)
    speed = jnp.clip(speed, -TOP_REVERSE * max_speed, max_speed)
    speed = jnp.sign(speed) * jnp.maximum(abs(speed) - FRICTION, 0)
    cos, sin = cos_sin(jnp, car.angle + turn)
    moved = car._replace(x=car.x + speed * cos, y=car.y + speed * sin, angle=car.angle + turn)
    return moved._replace(
        speed=speed, steps=car.steps + 1, distance=car.distance + abs(speed)
    ), turn


def _stack(rows: list[Any]) -> Any:
    def column(*values: Any) -> np.ndarray:
        array = np.array(values)
        return array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))

    return jax.tree.map(column, *rows)


def _row(table: Any, index: jax.Array) -> Any:
    return jax.tree.map(lambda column: jnp.asarray(column)[index], table)
