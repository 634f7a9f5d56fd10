"""Where the agent has stood in this episode: its own memory, which tells it nothing of the map."""

import math

import numpy as np

from envs.minihack.maps import COLUMNS, ROWS

PLANES = 2
# The longest episode of any map.
HORIZON = 1000


class Trail:
    def __init__(self, side: int) -> None:
        self._side, self._margin = side, side // 2
        self._visits = np.zeros((ROWS + side - 1, COLUMNS + side - 1), np.float32)
        self._last_visit = np.zeros_like(self._visits)
        self._now = 0

    def visit(self, cell: int) -> None:
        row, column = divmod(cell, COLUMNS)
        place = row + self._margin, column + self._margin
        self._now += 1
        self._visits[place] += 1
        self._last_visit[place] = self._now

    def around(self, cell: int) -> np.ndarray:
        """How often and how lately each cell was visited, both 0 if never.

        In logarithms, "the neighbour that I have used least" is the same rule on a map of any size.
        """
        row, column = divmod(cell, COLUMNS)
        window = slice(row, row + self._side), slice(column, column + self._side)
        visits, age = self._visits[window], self._now - self._last_visit[window]
        planes = np.empty((self._side, self._side, PLANES), np.float32)
        planes[..., 0] = np.log1p(visits)
        planes[..., 1] = (visits > 0) * (1 - np.log1p(age) / math.log(1 + 2 * HORIZON))
        return planes
