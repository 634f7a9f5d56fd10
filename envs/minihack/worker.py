"""A process that holds several games: `python -m envs.minihack.worker DESCRIPTOR`.

It ends when its connection does, so it cannot outlive a run, however that ends.
"""

import contextlib
import sys
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from envs.adapters.worker_process import run_worker
from envs.minihack import maps
from envs.minihack.game import Game, Result, Rules

RESTING = -1


class Route(NamedTuple):
    """The episodes of one game. Episode number n is on map n of `names`, counted round."""

    names: tuple[str, ...]
    first: int
    stride: int
    seed: int | None
    """None plays the evaluation seeds."""

    def episode(self, turn: int) -> tuple[str, int]:
        lap, place = divmod(self.first + turn * self.stride, len(self.names))
        name = self.names[place]
        if self.seed is None:
            return name, maps.evaluation_seed(name, lap)
        return name, maps.training_seed(self.seed, turn)


class Games:
    def __init__(self, rules: Rules, routes: list[Route]) -> None:
        self._rules, self._routes = rules, routes
        self._games = [Game(rules) for _ in routes]
        self._turns, self._maps = [0] * len(routes), [0] * len(routes)

    def reset(self) -> dict[str, np.ndarray]:
        for index in range(len(self._games)):
            self._start(index)
        return self._observe()

    def step(self, actions: list[int]) -> tuple[Any, ...]:
        """Observations, final ones if any episode ended, and columns: `Result`'s, then the map."""
        results = [
            Result(0, False, False, False, 0) if action == RESTING else game.step(action)
            for game, action in zip(self._games, actions, strict=True)
        ]
        columns = np.array([*zip(*results, strict=True), self._maps], np.float32)
        ended = [i for i, result in enumerate(results) if result.terminated or result.truncated]
        final = self._observe() if ended else None
        for index in ended:
            self._start(index)
        return self._observe(), final, columns

    def picture(self) -> np.ndarray:
        return self._games[0].picture()

    def close(self) -> None:
        for game in self._games:
            game.close()

    def _start(self, index: int) -> None:
        name, seed = self._routes[index].episode(self._turns[index])
        self._games[index].reset(name, seed)
        self._turns[index] += 1
        self._maps[index] = maps.MAPS.index(name)

    def _observe(self) -> dict[str, np.ndarray]:
        obs = {"local": np.array([game.local() for game in self._games])[..., None]}
        if self._rules.global_view:
            obs["global"] = np.array([game.whole() for game in self._games])[..., None]
        if self._rules.trail_size:
            obs["trail"] = np.array([game.trail() for game in self._games])
        return obs


def serve(connection: Connection) -> None:
    """Answers each request, the name of a method of `Games` and its arguments."""
    rules, routes = connection.recv()
    with contextlib.closing(Games(Rules(*rules), [Route(*route) for route in routes])) as games:
        while True:
            method, *arguments = connection.recv()
            try:
                answer = getattr(games, method)(*arguments)
            except Exception as error:
                answer = RuntimeError(f"{type(error).__name__}: {error}")
            connection.send(answer)


if __name__ == "__main__":
    run_worker(serve, Connection(int(sys.argv[1])))
