"""The suite's maps as one host environment."""

import copy
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from envs.minihack import maps, protocol, trail
from envs.minihack.game import Rules
from envs.minihack.options import MiniHackOptions
from envs.minihack.pool import MiniHackPool, stat_names
from envs.minihack.worker import Route
from jaxrl.backend.cores import cpu_count
from jaxrl.core.environment import HostEnv, Split
from jaxrl.core.spaces import Box, Discrete, Spec
from jaxrl.runners.pools import environment_seeds
from jaxrl.support.errors import UserError, suggestion

FOX = 13
INSTALL = 'pip install minihack==1.0.2 nle==1.3.0 "setuptools<82"'


class MiniHack(HostEnv):
    rules = """\
`local` holds the glyphs round the agent, and `global` those of the whole map. `trail` says
  how often and how lately the agent has stood on each cell round it.
Actions: N, E, S, W, NE, SE, SW, NW, and then open, kick, search, N in corridors or N, E, S, W.
Reward: 21 at the stairs, 0.5 for each step nearer to them, 0.05 for a new cell, -0.01 for each
step, and -0.01 more for one that takes no game time.
"""
    success_stat, video_fps, bytes_per_env = "win", 8, 16_000_000
    evaluation_envs = 28  # On the test levels each game then stays on one map.

    def __init__(self, name: str, options: MiniHackOptions) -> None:
        _require_installed()
        for window, side in {"view": options.view_size, "trail": options.trail_size}.items():
            if side and side % 2 == 0:
                raise UserError(f"{window}_size is {side}, but must be odd to have a centre.")
        self.name, self.options, self._chosen = name, options, _known_maps(options.maps)
        self._rules = Rules(
            view_size=options.view_size,
            global_view=options.global_view,
            pad=maps.GLYPHS if options.pad_glyph == "own" else FOX,
            shaping_starts_late=options.shaping != "reference",
            time_limit_terminates=options.time_limit == "terminates",
            trail_size=options.trail_size,
        )
        shapes = {"local": (options.view_size,) * 2}
        shapes |= {"global": (maps.ROWS, maps.COLUMNS)} if options.global_view else {}
        views = {key: Box((*shape, 1), "int16", 0, maps.GLYPHS) for key, shape in shapes.items()}
        if side := options.trail_size:
            views["trail"] = Box((side, side, trail.PLANES), low=0)
        self.spec = Spec({**views}, Discrete(maps.ACTIONS))
        self._use("train")

    def with_split(self, split: Split) -> "MiniHack":
        other = copy.copy(self)
        other._use(split)
        return other

    @property
    def has_test_levels(self) -> bool:
        return True

    def with_oracle(self) -> "MiniHack":
        other = copy.copy(self)
        other._rules = self._rules._replace(oracle_plays=True)
        return other

    def open(self, num_envs: int, seed: int) -> MiniHackPool:
        environment_seeds(seed, num_envs)  # Refuses either, if it is amiss.
        return self.open_part(range(num_envs), seed)

    def open_part(self, indices: Sequence[int], seed: int) -> MiniHackPool:
        seeds, count = environment_seeds(seed, max(indices) + 1), len(indices)
        # A game cannot keep to its map if some map would then have none.
        moves_on = self.options.map_order == "in-turn" or count < len(self.maps)
        stride = count if self._testing else int(moves_on)
        routes = [Route(self.maps, i, stride, None if self._testing else seeds[i]) for i in indices]
        return MiniHackPool(self._rules, routes, self.options.workers or cpu_count())

    def open_for_video(self, seed: int) -> MiniHackPool:
        """The seed picks the map too."""
        return self.open_part([seed % (len(self.maps) * maps.EVALUATION_EPISODES)], seed)

    def conclude(self, run_dir: Path) -> None:
        protocol.conclude(self.with_split("test"), run_dir)

    def __str__(self) -> str:
        which = ", ".join(self._chosen) or ("seven maps" if self._testing else "four ID maps")
        return f"{self.name} ({which}{', evaluation seeds' * self._testing})"

    def _use(self, split: Split) -> None:
        self._testing = split == "test"
        self.maps = self._chosen or (maps.MAPS if self._testing else maps.ID)
        self.stat_names = stat_names(self.maps)
        self.test_episodes = len(self.maps) * self.options.final_episodes if self._testing else None


def _known_maps(names: tuple[str, ...]) -> tuple[str, ...]:
    known = {text.lower(): name for name in maps.MAPS for text in (name, maps.full_id(name))}
    for name in names:
        if name.lower() not in known:
            hint = suggestion(name, maps.MAPS) or f" They are {', '.join(maps.MAPS)}."
            raise UserError(f"{name!r} is not one of the suite's maps.{hint}")
    return tuple(dict.fromkeys(known[name.lower()] for name in names))


def _require_installed() -> None:
    for package in ("minihack", "nle", "pkg_resources"):
        if (found := importlib.util.find_spec(package)) is None:
            raise UserError(f"MiniHack needs jaxrl's `minihack` extra: `{INSTALL}`.")
        if package != "pkg_resources" and " " in str(found.origin):
            raise UserError(
                f"MiniHack's own scripts build the wrong level when its path has a space, as "
                f"{Path(str(found.origin)).parent} does. Install it elsewhere."
            )
