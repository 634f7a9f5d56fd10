"""One game of MiniHack, with the suite's views, shaped reward and wins."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from envs.minihack.maps import COLUMNS, ROWS, full_id
from envs.minihack.oracle import Oracle
from envs.minihack.paths import distance
from envs.minihack.trail import Trail

WIN, PROGRESS, NEW_CELL, EACH_STEP = 20.0, 0.5, 0.05, -0.01
TIMED_OUT, PICTURE_COLUMNS = -1, 31
READ_BY_NLE = ("glyphs", "chars", "blstats", "message", "program_state", "internal")


class Rules(NamedTuple):
    view_size: int
    global_view: bool
    pad: int
    shaping_starts_late: bool
    time_limit_terminates: bool
    oracle_plays: bool = False
    trail_size: int = 0


class Result(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    won: bool
    action: int
    """The oracle's, if it plays."""


class Game:
    def __init__(self, rules: Rules) -> None:
        self._rules, self._engines = rules, dict[str, Any]()
        self._margin = margin = rules.view_size // 2
        self._padded = np.full((ROWS + 2 * margin, COLUMNS + 2 * margin), rules.pad, np.int16)
        self._glyphs = self._padded[margin:-margin, margin:-margin]

    def reset(self, name: str, seed: int) -> None:
        if name not in self._engines:
            self._engines[name] = _without_unread_views(make_engine(name))
        self._engine = self._engines[name]
        # Gymnasium's seed does not reach NetHack, and this one lasts for a single episode.
        self._engine.seed(core=seed, disp=seed, reseed=False)
        self._trail = Trail(self._rules.trail_size) if self._rules.trail_size else None
        self._look(self._engine.reset()[0])
        self._visited, self._distance = {self._agent}, self._to_stairs()
        self._oracle = Oracle() if self._rules.oracle_plays else None
        self._advice = self._oracle and self._oracle.action(self._chars, self._glyphs)

    def step(self, action: int) -> Result:
        if self._oracle:
            action = self._advice or 0
        obs, reward, done, _, info = self._engine.step(action % len(self._engine.actions))
        self._look(obs)
        won = bool(done) and reward > 0
        reward += WIN * won + self._progress() + EACH_STEP
        if self._agent >= 0 and self._agent not in self._visited:
            self._visited.add(self._agent)
            reward += NEW_CELL
        cut = info["end_status"] == TIMED_OUT and not self._rules.time_limit_terminates
        if self._oracle and not done:
            self._advice = self._oracle.action(self._chars, self._glyphs)
            cut = self._advice is None
        return Result(reward, bool(done) and not cut, cut, won, action)

    def local(self) -> np.ndarray:
        """Like `whole`, a view that the next step overwrites."""
        side = self._rules.view_size
        if self._agent < 0:
            return np.full((side, side), self._rules.pad, np.int16)
        row, column = divmod(self._agent, COLUMNS)
        return self._padded[row : row + side, column : column + side]

    def trail(self) -> np.ndarray:
        assert self._trail
        return self._trail.around(max(self._agent, 0)) * (self._agent >= 0)

    def whole(self) -> np.ndarray:
        return self._glyphs

    def picture(self) -> np.ndarray:
        """NetHack's tiles round the agent. The whole map is nearly all dark."""
        from minihack.tiles import GlyphMapper

        self._tiles: Any = getattr(self, "_tiles", None) or GlyphMapper()
        left = np.clip(self._agent % COLUMNS - PICTURE_COLUMNS // 2, 0, COLUMNS - PICTURE_COLUMNS)
        return self._tiles.to_rgb(self._glyphs[:, left : left + PICTURE_COLUMNS])

    def close(self) -> None:
        while self._engines:
            self._engines.popitem()[1].close()

    def _look(self, obs: dict[str, np.ndarray]) -> None:
        self._glyphs[:], self._chars = obs["glyphs"], obs["chars"].tobytes()
        self._agent = self._chars.find(b"@")
        if self._trail and self._agent >= 0:
            self._trail.visit(self._agent)

    def _to_stairs(self) -> int | None:
        return distance(self._chars, self._agent, self._chars.find(b">"))

    def _progress(self) -> float:
        before = self._distance
        if before is None and not self._rules.shaping_starts_late:
            return 0.0
        if (now := self._to_stairs()) is None:
            return 0.0
        self._distance = now
        return 0.0 if before is None else PROGRESS * (before - now)


def make_engine(name: str) -> Any:
    import gymnasium

    with warnings.catch_warnings(action="ignore"):  # About its use of pkg_resources.
        import minihack  # noqa: F401 - it registers the ids

    keys = ("glyphs", "chars")
    engine: Any = gymnasium.make(
        full_id(name), observation_keys=keys, fix_moon_phase=True
    ).unwrapped
    quit_game = engine._quit_game

    def quit_unseen(views: tuple[np.ndarray, ...], done: bool) -> None:
        """Quitting blanks the last observation, from which a time limit is bootstrapped."""
        kept = [view.copy() for view in views]
        quit_game(views, done)
        for view, copy in zip(views, kept, strict=True):
            view[...] = copy

    engine._quit_game = quit_unseen
    return engine


def _without_unread_views(engine: Any) -> Any:
    """MiniHack fills and copies every view that NetHack has, which is half of a step's time."""
    game = engine.nethack
    read = {key: game._obs_buffers[key] for key in READ_BY_NLE}
    game._pynethack.set_buffers(**read)
    game._obs = tuple(read.get(key, np.empty(0)) for key in engine._observation_keys)
    return engine
