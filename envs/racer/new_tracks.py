"""Tracks beyond the ten: generated ones, and a user's own from a file."""

import functools
import math
import re
from pathlib import Path
from typing import Annotated

import numpy as np

from envs.racer.options import RacerOptions
from envs.racer.tracks import (
    BORDER,
    FRICTION,
    HEIGHT,
    LEVELS,
    MAX_STEPS,
    WIDTH,
    Track,
    loop_length,
    resample,
)
from jaxrl.config.yaml_file import read_settings
from jaxrl.support.errors import UserError
from jaxrl.support.settings import Range, override, read_value, refuse_unknown, settings

SPACING = 8
LEAST_GRASS = 4
LEAST_RADIUS = 50


@settings
class TrackFile:
    name: str | None = None
    width: Annotated[int, Range(20, 200)] = 80
    max_speed: Annotated[float, Range(0.5, 10)] = 3.5


def from_waypoints(name: str, points: np.ndarray, width: int, max_speed: float) -> Track:
    """The car starts at the first point, facing the next. Says why if it could not get round."""
    road = width + 2 * BORDER
    inside = (points >= road / 2) & (points <= np.array([WIDTH, HEIGHT]) - road / 2)
    for index in np.flatnonzero(~inside.all(axis=1)):
        raise UserError(
            f"Waypoint {index + 1}, {_shown(points[index])}, puts the road outside the "
            f"{WIDTH} x {HEIGHT} world. Keep {math.ceil(road / 2)} pixels from its edges."
        )
    length = loop_length(points)
    if length < 7 * road:
        raise UserError(
            f"The loop is {length:.0f} pixels long, and needs {7 * road} at this width."
        )
    if length > 0.9 * MAX_STEPS * (max_speed - FRICTION):
        raise UserError(
            f"{length:,.0f} pixels is too far for {MAX_STEPS:,} steps at max_speed {max_speed:g}."
        )
    line = resample(points, math.ceil(length / SPACING))
    steps = np.abs(np.arange(len(line))[:, None] - np.arange(len(line)))
    far_by_road = np.minimum(steps, len(line) - steps) * length / len(line) > 3 * road
    gaps = np.where(far_by_road, np.linalg.norm(line[:, None] - line, axis=-1), np.inf)
    if gaps.min() < road + LEAST_GRASS:
        raise UserError(
            f"The road crosses or touches itself near {_shown(line[gaps.min(axis=1).argmin()])}. "
            f"Keep its parts {road + LEAST_GRASS} pixels apart, or make it narrower."
        )
    dx, dy = line[1] - line[0]
    return Track(name, line, width, max_speed, tuple(line[0]), math.degrees(math.atan2(dy, dx)))


def read_track(path: Path) -> Track:
    values = read_settings(path, tables=("waypoints",))
    try:
        rows = values.pop("waypoints", None)
        refuse_unknown(values, TrackFile)
        options = override(TrackFile(), values)
        if not isinstance(rows, list) or len(rows) < 3:
            raise UserError("It needs `waypoints`: a list of at least three [x, y] points.")
        points = np.array([_point(number, row) for number, row in enumerate(rows, 1)])
        return from_waypoints(options.name or path.stem, points, options.width, options.max_speed)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _point(number: int, row: object) -> tuple[float, float]:
    try:
        x, y = read_value(row, tuple[float, ...])
    except ValueError:
        raise UserError(f"Waypoint {number} must be two numbers, such as [450, 500].") from None
    return x, y


def _shown(point: np.ndarray) -> str:
    return f"[{point[0]:.0f}, {point[1]:.0f}]"


@functools.cache
def generate(seed: int, number: int) -> Track:
    """A test track."""
    return _wavy_loop(f"unseen-{number}", number, np.random.default_rng([seed, number]))


@functools.cache
def generate_for_training(number: int) -> Track:
    """From a stream that no seed of a test set reaches."""
    stream = np.random.SeedSequence(0, spawn_key=(number,))
    return _wavy_loop(f"generated-{number}", number, np.random.default_rng(stream))


def _wavy_loop(name: str, number: int, random: np.random.Generator) -> Track:
    """It bends both ways. Only odd numbers run clockwise, like the ten."""
    turn = np.linspace(0, 2 * np.pi, 360, endpoint=False) * (1 if number % 2 else -1)
    waves = np.arange(2, 6)[:, None]
    while True:
        width, max_speed = int(random.integers(58, 91)), round(random.uniform(3, 4.5), 1)
        heights, phases = random.uniform(0, 0.45, (4, 1)) / waves, random.uniform(0, 7, (4, 1))
        radius = 1 + (heights * np.cos(waves * turn + phases)).sum(axis=0)
        shape = radius[:, None] * np.stack([-np.sin(turn), np.cos(turn)], axis=1)
        margin = width / 2 + BORDER + 10
        room = np.array([WIDTH, HEIGHT]) - 2 * margin
        points = margin + room * (shape - shape.min(axis=0)) / np.ptp(shape, axis=0)
        bends = curvature(points)
        if np.abs(bends).max() < 1 / LEAST_RADIUS and min(bends.max(), -bends.min()) > 1 / 300:
            try:
                return from_waypoints(name, points, width, max_speed)
            except UserError:
                continue


def curvature(points: np.ndarray) -> np.ndarray:
    """Radians turned to the right for each pixel."""
    steps = (np.roll(points, -1, axis=0) - points) @ [1, 1j]
    return np.angle(np.roll(steps, -1) / steps) / np.abs(steps)


def choose_tracks(options: RacerOptions, unseen: bool) -> list[Track]:
    if options.track is None and unseen:
        return [generate(options.test_track_seed, n + 1) for n in range(options.test_tracks)]
    if options.track is None:
        return [*LEVELS, *(generate_for_training(n + 1) for n in range(options.generated_tracks))]
    if built_in := _built_in(name := options.track.strip(), options):
        return [built_in]
    if not (path := Path(name).expanduser()).is_file():
        raise UserError(
            f"track is {name}, but must be a level from 1 to 10, unseen-N, or a file that exists."
        )
    return [read_track(path)]


def track_files(options: RacerOptions) -> tuple[str, ...]:
    return (options.track,) if options.track and not _built_in(options.track, options) else ()


def _built_in(name: str, options: RacerOptions) -> Track | None:
    if generated := re.fullmatch(r"unseen-([1-9]\d{0,8})", name := name.strip().lower()):
        return generate(options.test_track_seed, int(generated[1]))
    by_name = {track.name.lower(): track for track in LEVELS}
    return (by_name | {str(level): track for level, track in enumerate(LEVELS, 1)}).get(name)
