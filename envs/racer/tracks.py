"""What a track is, and the reference's ten. Units are pixels, with y downward."""

import dataclasses

import numpy as np

WIDTH, HEIGHT = 900, 600
BORDER = 6
"""The white line on each side, which is drivable."""
MAX_STEPS = 3000
FRICTION = 0.038


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    name: str
    waypoints: np.ndarray
    """[point, 2], read as a loop."""
    width: int
    max_speed: float
    start: tuple[float, float]
    heading: float = 180.0
    """Degrees clockwise from +x."""
    tier: str = ""

    @property
    def length(self) -> float:
        return loop_length(self.waypoints)

    @property
    def direction(self) -> np.ndarray:
        angle = np.radians(self.heading)
        return np.round([np.cos(angle), np.sin(angle)], 12)

    def evenly_spaced(self, count: int) -> np.ndarray:
        """Points along the middle, from the one nearest the start."""
        fine = resample(self.waypoints, 40 * count)
        return np.roll(fine, -np.linalg.norm(fine - self.start, axis=1).argmin(), axis=0)[::40]


def loop_length(points: np.ndarray) -> float:
    return float(np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1).sum())


def resample(points: np.ndarray, count: int) -> np.ndarray:
    loop = np.concatenate([points, points[:1]])
    along = np.concatenate([[0], np.linalg.norm(np.diff(loop, axis=0), axis=1).cumsum()])
    wanted = np.linspace(0, along[-1], count, endpoint=False)
    return np.stack([np.interp(wanted, along, axis) for axis in loop.T], axis=1)


def _arc(x: int, y: int, rx: int, ry: int, first: int, last: int, parts: int = 24) -> np.ndarray:
    angles = np.radians(first + (last - first) * np.arange(parts + 1) / parts)
    return np.stack([x + rx * np.cos(angles), y + ry * np.sin(angles)], axis=1)


def _oval(rx: int, ry: int) -> list[np.ndarray]:
    return [_arc(450, 300, rx, ry, 90, 450, 80)]


def _box(left: int, right: int, top: int, bottom: int, r: int) -> list[np.ndarray]:
    corners = (left, top, 180), (right, top, 270), (right, bottom, 0), (left, bottom, 90)
    return [_arc(x, y, r, r, angle, angle + 90) for x, y, angle in corners]


def _levels() -> list[Track]:
    stadium = [_arc(200, 300, 120, 120, 90, 270), _arc(700, 300, 120, 120, 270, 450)]
    hairpin = [_arc(220, 300, 80, 140, 90, 270), _arc(700, 300, 120, 140, -90, 90)]
    chicane = _box(250, 650, 240, 360, 100)
    kink = [650, 575, 545, 450, 355, 325, 250], [460, 460, 498, 498, 498, 460, 460]
    chicane.insert(3, np.transpose(kink))
    rows = [
        ("Wide Oval", _oval(370, 215), 115, 3.0, (450, 515)),
        ("Standard Oval", _oval(330, 195), 85, 3.5, (450, 495)),
        ("Narrow Oval", _oval(320, 185), 58, 3.5, (450, 485)),
        ("Superspeedway", _oval(395, 160), 85, 4.5, (450, 460)),
        ("Rounded Rectangle", _box(250, 650, 230, 370, 130), 90, 3.5, (450, 500)),
        ("Stadium Oval", stadium, 80, 4.0, (450, 420)),
        ("Tight Rectangle", _box(185, 715, 195, 405, 65), 65, 3.5, (450, 470)),
        ("Small Oval", _oval(265, 165), 60, 3.2, (450, 465)),
        ("Hairpin Track", hairpin, 75, 3.5, (460, 440)),
        ("Chicane Track", chicane, 70, 3.5, (450, 498)),
    ]
    tiers = "A-easy", "B-medium-easy", "C-medium-hard"
    return [
        Track(name, np.concatenate(parts), width, speed, start, tier=tiers[index // 4])
        for index, (name, parts, width, speed, start) in enumerate(rows)
    ]


LEVELS = _levels()
