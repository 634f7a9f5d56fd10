"""Walks to the stairs if it knows a way, and otherwise to the nearest edge of what it has seen."""

import numpy as np

from envs.minihack.paths import BLOCKED, NEIGHBOURS, nearest_first

OPEN_DOORS = (2372, 2373)  # They print as walls.
PATIENCE = 16
_WALKABLE = np.array([char not in BLOCKED for char in range(256)])


class Oracle:
    """For one episode. It sees what the agent could, and remembers where it has been."""

    def __init__(self) -> None:
        self._visited: set[int] = set()
        self._chars, self._unchanged = b"", 0

    def action(self, chars: bytes, glyphs: np.ndarray) -> int | None:
        """None once it gives up: nothing is left to explore, or it is stuck at a locked door."""
        self._unchanged = self._unchanged + 1 if chars == self._chars else 0
        self._chars, agent, stairs = chars, chars.find(b"@"), chars.find(b">")
        if agent < 0 or self._unchanged >= PATIENCE:
            return None
        self._visited.add(agent)
        walkable = _WALKABLE[np.frombuffer(chars, np.uint8)] | np.isin(glyphs.ravel(), OPEN_DOORS)
        exploring = None
        for cell, action in nearest_first(walkable.tobytes(), agent):
            if cell == stairs:
                return action
            if exploring is None and cell not in self._visited and _borders_unknown(chars, cell):
                exploring = action
                if stairs < 0:
                    break
        return exploring


def _borders_unknown(chars: bytes, cell: int) -> bool:
    return any(chars[beside] == ord(" ") for _, beside in NEIGHBOURS[cell])
