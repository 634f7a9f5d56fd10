"""The returns of PPO that Cobbe et al. (arXiv:1912.01588) published for the 16 games.

`published.json` condenses the logs in github.com/openai/train-procgen at 1a2ae21, and
`python -m benchmarks.learning published --logs DIR` makes it.
"""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.environment import Published, Split

FILE = Path(__file__).with_name("published.json")
# Hard runs took four times the steps for each update, so one of 64 environments gets ahead of them.
LABELS = {
    "easy": "PPO by Cobbe et al., 3 runs",
    "hard": "PPO by Cobbe et al., 3 runs of 256 environments",
}


def protocol_name(mode: str, num_levels: int, split: Split = "train") -> str:
    """Their test levels were all levels, played with sampled actions."""
    return f"{mode}-{num_levels}-{split}" if num_levels else f"{mode}-all"


def returns(game: str, mode: str, num_levels: int, split: Split = "train") -> Published | None:
    """None unless they trained in that mode on that many levels."""
    protocol = _protocols().get(protocol_name(mode, num_levels, split))
    if not protocol or game not in protocol["returns"]:
        return None
    return Published(LABELS[mode], np.array(protocol["steps"]), np.array(protocol["returns"][game]))


@functools.cache
def _protocols() -> dict[str, Any]:
    return json.loads(FILE.read_bytes())["protocols"]
