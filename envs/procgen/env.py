"""The 16 Procgen games (Cobbe et al., 2020), as EnvPool builds them."""

import copy
from pathlib import Path
from typing import Literal

from envs.adapters.envpool_batch import EnvPoolBatch, import_envpool
from envs.procgen import published
from jaxrl.core.environment import Published, Split
from jaxrl.core.errors import UserError
from jaxrl.core.settings import INT32_MAX, Index, settings
from jaxrl.core.spaces import Box, Discrete, Spec
from jaxrl.runners.pools import SeededByIndex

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
SPEC = Spec(Box((64, 64, 3), "uint8", 0, 255), Discrete(15))


@settings
class ProcgenOptions:
    """Procgen."""

    distribution_mode: Literal["easy", "hard", "extreme", "memory", "exploration"] = "hard"
    """Every game has easy and hard. exploration is one fixed level, whatever the ranges say."""
    start_level: Index = 0
    """The first training level."""
    num_levels: Index = 500
    """How many training levels; 0 is all there are."""
    test_start_level: Index = 10_000
    """The first test level."""
    test_num_levels: Index = 500
    """How many test levels; 0 is all there are."""

    def levels(self, split: Split) -> range:
        """Empty stands for no restriction."""
        start, count = self.start_level, self.num_levels
        if split == "test":
            start, count = self.test_start_level, self.test_num_levels
        restricted = count and self.distribution_mode != "exploration"
        return range(start, start + count) if restricted else range(0)


class Procgen(SeededByIndex):
    spec = SPEC
    bytes_per_env = 1_300_000
    steps_in_threads = True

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
        self._task = task_id(game, mode)
        self._split: Split = "train"
        # EnvPool ends the process when it finds its assets gone.
        assets = Path(import_envpool().make_spec(self._task).config.base_path, "procgen", "assets")
        if not assets.is_dir():
            raise UserError(f"{assets} is missing: `pip install --force-reinstall envpool-assets`.")

    def with_split(self, split: Split) -> "Procgen":
        other = copy.copy(self)
        other._split = split
        return other

    def published_returns(self) -> Published | None:
        options = self._options
        return published.returns(self.name, options.distribution_mode, options.num_levels)

    def open_seeded(self, seeds: list[int]) -> EnvPoolBatch:
        levels = self._options.levels(self._split)
        return EnvPoolBatch(
            self._task,
            self.spec,
            seeds,
            channel_first=False,
            start_level=levels.start,
            num_levels=len(levels),
        )

    def __str__(self) -> str:
        mode, levels = self._options.distribution_mode, self._options.levels(self._split)
        unrestricted = "one fixed level" if mode == "exploration" else "all levels"
        return f"{self.name} ({mode}, {f'levels {_span(levels)}' if levels else unrestricted})"


def task_id(game: str, mode: str) -> str:
    return f"{game.capitalize()}{mode.capitalize()}-v0"


def _span(levels: range) -> str:
    return f"{levels.start}-{levels.stop - 1}"
