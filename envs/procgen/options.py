"""The 16 Procgen games (Cobbe et al., 2020), and what their two engines have in common."""

import copy
from typing import Annotated, Any, ClassVar, Literal

from envs.procgen import published
from envs.procgen.scores import SCORE_RANGES
from jaxrl.core.environment import Environment, Published, Split
from jaxrl.core.spaces import Box, Discrete, Spec
from jaxrl.support.errors import UserError
from jaxrl.support.settings import INT32_MAX, Index, Range, settings

_EXTRA_MODES = {
    "bigfish": "",
    "bossfight": "",
    "caveflyer": "memory exploration",
    "chaser": "extreme",
    "climber": "exploration",
    "coinrun": "exploration",
    "dodgeball": "extreme memory",
    "fruitbot": "",
    "heist": "memory exploration",
    "jumper": "memory exploration",
    "leaper": "extreme exploration",
    "maze": "memory exploration",
    "miner": "memory",
    "ninja": "exploration",
    "plunder": "",
    "starpilot": "extreme",
}
GAMES = {game: ("easy", "hard", *extra.split()) for game, extra in _EXTRA_MODES.items()}
FRAME = Box((64, 64, 3), "uint8", 0, 255)
ACTIONS = 15
SPEC = Spec(FRAME, Discrete(ACTIONS))
VARIATIONS = (
    "use_backgrounds",
    "restrict_themes",
    "use_monochrome_assets",
    "center_agent",
    "paint_vel_info",
    "use_sequential_levels",
)
# The games that an option leaves as they are, and why.
_UNAFFECTED = {
    "restrict_themes": ("caveflyer chaser heist maze miner plunder", "has no themes to drop"),
    "center_agent": (
        "bigfish bossfight chaser dodgeball heist leaper maze miner plunder starpilot",
        "chooses its own view",
    ),
    "paint_vel_info": ("chaser heist maze miner plunder", "never shows a velocity"),
}


@settings
class ProcgenOptions:
    """Procgen."""

    engine: Literal["envpool", "jax"] = "envpool"
    """EnvPool plays on the host. jax plays on the device, with the original's very frames."""
    distribution_mode: Literal["easy", "hard", "extreme", "memory", "exploration"] = "hard"
    """Every game has easy and hard. exploration is one fixed level."""
    start_level: Index = 0
    """The first training level."""
    num_levels: Index = 500
    """How many training levels; 0 is all there are."""
    test_start_level: Index = 10_000
    """The first test level."""
    test_num_levels: Index = 500
    """How many test levels; 0 is all there are."""
    use_backgrounds: bool = True
    """Without them, the background is black."""
    restrict_themes: bool = False
    """Draw each kind of thing in its first theme only."""
    use_monochrome_assets: bool = False
    """Draw each thing as a rectangle of one colour."""
    center_agent: bool = True
    """Without it, a game that scrolls shows its whole level."""
    paint_vel_info: bool = False
    """Show the agent's velocity as two grey squares at the top left."""
    use_sequential_levels: bool = False
    """A win leads to the level 997 further on, in the same episode. Needs the jax engine."""
    frame_stack: Annotated[int, Range(1, 16)] = 1
    """Frames in each observation, oldest first."""
    wrapper: str | None = None
    """module:Class of a jaxrl.Wrapper, which changes observations or rewards."""

    for_choosing_tasks: ClassVar = {"engine": "jax"}
    part_of_method: ClassVar = ("engine", "frame_stack", "wrapper")
    """Runs that differ in these are compared on one task."""

    @property
    def variations(self) -> dict[str, bool]:
        """Those of the original's options that are not at their defaults."""
        values = {name: getattr(self, name) for name in VARIATIONS}
        return {name: x for name, x in values.items() if x != getattr(ProcgenOptions, name)}

    @property
    def is_benchmark(self) -> bool:
        """Whether the games are those that published scores were measured on."""
        return not self.variations

    def levels(self, split: Split) -> range:
        """Empty stands for no restriction."""
        start, count = self.start_level, self.num_levels
        if split == "test":
            start, count = self.test_start_level, self.test_num_levels
        restricted = count and self.distribution_mode != "exploration"
        return range(start, start + count) if restricted else range(0)

    def unused_settings(self) -> dict[str, str]:
        if self.distribution_mode == "exploration":
            names = "start_level", "num_levels", "test_start_level", "test_num_levels"
            return dict.fromkeys(names, "exploration is one fixed level")
        return {} if self.test_num_levels else {"test_start_level": "test_num_levels 0 is all"}


class ProcgenTask(Environment):
    """A game, its mode and its levels."""

    spec, task_name = SPEC, "level"

    def __init__(self, game: str, options: ProcgenOptions) -> None:
        mode, train, test = (
            options.distribution_mode,
            options.levels("train"),
            options.levels("test"),
        )
        if mode not in GAMES[game]:
            raise UserError(f"{game} has no {mode} mode. It has {', '.join(GAMES[game])}.")
        if max(train.stop, test.stop) > INT32_MAX:
            raise UserError(f"Levels must stay below {INT32_MAX:,}. Lower the start or the count.")
        if options.start_level and not options.num_levels:
            raise UserError("num_levels 0 means all levels, so start_level must be 0.")
        if max(train.start, test.start) < min(train.stop, test.stop):
            raise UserError(
                f"Training levels {_span(train)} overlap test levels {_span(test)}. "
                f"Set test_start_level to {train.stop} or more."
            )
        self.name, self._options = game, options
        self._split: Split = "train"
        self.score_range = SCORE_RANGES.get(mode, {}).get(game)

    @property
    def levels(self) -> range:
        return self._options.levels(self._split)

    @property
    def task_range(self) -> range:
        return self.levels or range(INT32_MAX)

    def with_split(self, split: Split) -> Any:
        other = copy.copy(self)
        other._split = split
        return other

    @property
    def has_test_levels(self) -> bool:
        return self._options.levels("test") != self._options.levels("train")

    def published_returns(self) -> Published | None:
        if not (options := self._options).is_benchmark:
            return None
        return published.returns(self.name, options.distribution_mode, options.num_levels)

    def __str__(self) -> str:
        mode, levels = self._options.distribution_mode, self.levels
        unrestricted = "one fixed level" if mode == "exploration" else "all levels"
        return f"{self.name} ({mode}, {f'levels {_span(levels)}' if levels else unrestricted})"


def unused_options(game: str, options: ProcgenOptions) -> dict[str, str]:
    """Those that are set and change nothing in this game, each with the reason.

    A task takes them all the same, so that several games can share one set of options.
    """
    return {
        name: f"{game} {reason}"
        for name, (games, reason) in _UNAFFECTED.items()
        if name in options.variations and game in games.split()
    }


def _span(levels: range) -> str:
    return f"{levels.start}-{levels.stop - 1}"
