"""Ways through a map of characters, given as bytes. A cell is an index into them."""

import collections
from collections.abc import Iterator

from envs.minihack.maps import COLUMNS, ROWS

CELLS = ROWS * COLUMNS
BLOCKED = b" -|}"
_AS_BITS = bytes(ord("0" if char in BLOCKED else "1") for char in range(256))
_FIRST_COLUMN = sum(1 << cell for cell in range(0, CELLS, COLUMNS))
_LAST_COLUMN = _FIRST_COLUMN << (COLUMNS - 1)


def distance(chars: bytes, start: int, goal: int) -> int | None:
    """Steps north, east, south or west; None if a cell is missing (-1) or there is no way."""
    if min(start, goal) < 0:
        return None
    # One bit for each cell, so that a whole wavefront moves in a few operations.
    unseen, front, steps = int(chars.translate(_AS_BITS)[::-1], 2), 1 << start, 0
    while front and not front >> goal & 1:
        unseen &= ~front
        sideways = (front & ~_LAST_COLUMN) << 1 | (front & ~_FIRST_COLUMN) >> 1
        front = (sideways | front << COLUMNS | front >> COLUMNS) & unseen
        steps += 1
    return steps if front else None


def _neighbours(cell: int) -> list[tuple[int, int]]:
    row, column = divmod(cell, COLUMNS)
    inside = row > 0, column < COLUMNS - 1, row < ROWS - 1, column > 0
    moves = enumerate((-COLUMNS, 1, COLUMNS, -1))
    return [(action, cell + move) for action, move in moves if inside[action]]


NEIGHBOURS = [_neighbours(cell) for cell in range(CELLS)]
"""Each cell's, with the action that leads there."""


def nearest_first(walkable: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Every other cell that can be reached, with the first action of a shortest way to it."""
    seen, queue = {start}, collections.deque([(start, -1)])
    while queue:
        cell, first = queue.popleft()
        for action, beside in NEIGHBOURS[cell]:
            if walkable[beside] and beside not in seen:
                seen.add(beside)
                queue.append((beside, action if first < 0 else first))
                yield queue[-1]
