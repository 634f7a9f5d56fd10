"""The maps, and the seed of every episode."""

import zlib

import numpy as np

ID = ("Room-Random-5x5", "Room-Random-15x15", "Corridor-R2", "MazeWalk-9x9")
OOD = ("Room-Dark-15x15", "Corridor-R5", "MazeWalk-45x19")
MAPS, SPLITS = (*ID, *OOD), ("ID", "OOD")
EVALUATION_EPISODES = 50
ROWS, COLUMNS, GLYPHS, ACTIONS = 21, 79, 5976, 12


def full_id(name: str) -> str:
    return f"MiniHack-{name}-v0"


def metric(name: str, measure: str) -> str:
    return f"{'ID' if name in ID else 'OOD'}/{name}/{measure}"


def evaluation_seed(name: str, episode: int) -> int:
    return 42 + zlib.crc32(f"{full_id(name)}:{episode}".encode()) % 2**31


def training_seed(game_seed: int, episode: int) -> int:
    """Above every evaluation seed, so that the two never meet."""
    return 2**32 + int(np.random.SeedSequence([game_seed, episode]).generate_state(1)[0])
