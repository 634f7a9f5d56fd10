"""The returns that others published for the 16 games.

`published.json` has the PPO of Cobbe et al. It condenses the logs in their repository, and
`python -m benchmarks.learning published --logs DIR` makes it. `published_methods.json` has later
methods, each with its source. Exact figures come before readings of plots there.
"""

import functools
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.core.environment import Published, Split
from jaxrl.support.errors import counted

FILE = Path(__file__).with_name("published.json")
METHODS_FILE = FILE.with_name("published_methods.json")
SOURCE = "Cobbe et al., arXiv:1912.01588, from github.com/openai/train-procgen at 1a2ae21"
# Hard runs took four times the steps for each update, so one of 64 environments gets ahead of them.
LABELS = {
    "easy": "PPO by Cobbe et al., 3 runs",
    "hard": "PPO by Cobbe et al., 3 runs of 256 environments",
}


class MethodCurve(NamedTuple):
    method: str
    source: str
    steps: np.ndarray
    returns: np.ndarray
    """The mean over seeds at each step."""
    from_plot: bool


class Result(NamedTuple):
    """What one source gives for one method."""

    method: str
    source: str
    steps: list[int]
    returns: dict[Split, dict[str, np.ndarray]]
    """By split and game, [run, step]. A mean is one run, and a point that is not known is NaN."""
    from_plot: bool
    seeds: int | None
    note: str

    @property
    def citation(self) -> str:
        seeds = f"; {counted(self.seeds, 'seed')}" if self.seeds else ""
        return f"{self.source}{seeds}; at {self.steps[-1]:,} steps. {self.note}".rstrip()

    def only(self, games: Collection[str], splits: Collection[Split]) -> "Result":
        """Those of them that have a point."""
        kept = {
            split: {game: x for game, x in own.items() if game in games and np.isfinite(x).any()}
            for split, own in self.returns.items()
        }
        return self._replace(returns={x: own for x, own in kept.items() if own and x in splits})

    def at(self, step: int) -> "Result":
        index = [self.steps.index(step)]
        cut = {s: {game: x[:, index] for game, x in own.items()} for s, own in self.returns.items()}
        games = {game for own in cut.values() for game in own}
        return self._replace(steps=[step], returns=cut).only(games, cut)


def protocol_name(mode: str, num_levels: int, split: Split = "train") -> str:
    """Their test levels were all levels, played with sampled actions."""
    return f"{mode}-{num_levels}-{split}" if num_levels else f"{mode}-all"


def returns(game: str, mode: str, num_levels: int, split: Split = "train") -> Published | None:
    """None unless they trained in that mode on that many levels."""
    protocol = _protocols().get(protocol_name(mode, num_levels, split))
    if not protocol or game not in protocol["returns"]:
        return None
    return Published(LABELS[mode], np.array(protocol["steps"]), np.array(protocol["returns"][game]))


def level_counts(mode: str) -> list[int]:
    """The numbers of training levels that have results in that mode. 0 is all."""
    counts = [name.split("-")[1] for name in _protocols() if name.startswith(f"{mode}-")]
    return sorted({0 if count == "all" else int(count) for count in counts}, reverse=True)


def results(mode: str, num_levels: int) -> list[Result]:
    """Of training in that mode on that many levels. The PPO of Cobbe et al. is first."""
    found = []
    if train := _protocols().get(protocol_name(mode, num_levels)):
        own = {"train": train["returns"]}
        if num_levels:
            own["test"] = _protocols()[protocol_name(mode, num_levels, "test")]["returns"]
        note = "They ran 256 environments." if mode == "hard" else ""
        found.append(Result("PPO", SOURCE, train["steps"], _arrays(own), False, 3, note))
    for x in _sources():
        for method, own in x["returns"].items():
            if (x["mode"], x["num_levels"]) == (mode, num_levels):
                about = x["from_plot"], x["seeds"].get(method), x["note"]
                found.append(Result(method, x["source"], x["steps"], _arrays(own), *about))
    return found


def method_curves(
    game: str, split: Split, mode: str = "easy", num_levels: int = 200
) -> list[MethodCurve]:
    """One for each method in each source, with only the points that are known: perhaps just one."""
    curves = []
    for x in [result.only([game], [split]) for result in results(mode, num_levels)]:
        if x.returns:
            known = np.isfinite(mean := x.returns[split][game].mean(axis=0))
            steps = np.array(x.steps)[known]
            curves.append(MethodCurve(x.method, x.source, steps, mean[known], x.from_plot))
    return curves


def _arrays(splits: dict[Any, Any]) -> dict[Split, dict[str, np.ndarray]]:
    return {s: {game: np.array(x, float) for game, x in own.items()} for s, own in splits.items()}


@functools.cache
def _sources() -> list[dict[str, Any]]:
    return json.loads(METHODS_FILE.read_bytes())["sources"]


@functools.cache
def _protocols() -> dict[str, Any]:
    return json.loads(FILE.read_bytes())["protocols"]
