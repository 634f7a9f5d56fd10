"""Any single-player EnvPool task, by its id, with EnvPool's default options."""

import copy
import subprocess
import sys
import warnings

from envs.adapters.envpool_batch import EnvPoolBatch, import_envpool
from envs.adapters.gymnasium_spaces import read_spaces
from jaxrl.core.errors import UserError
from jaxrl.runners.pools import SeededByIndex, environment_seeds

# A task that lacks a file or a display ends its process, so a throwaway process tries it first.
PROBE = """
import sys, envpool, psutil
sizes = []
pools = []
for count in (1, 2):
    pools.append(envpool.make(sys.argv[1], "gymnasium", num_envs=count))
    pools[-1].reset()
    sizes.append(psutil.Process().memory_info().rss)
print(max(0, sizes[1] - sizes[0]) // 2)
"""
DRAWING_PROBE = """
import sys, envpool
pool = envpool.make(sys.argv[1], "gymnasium", render_mode="rgb_array")
pool.reset()
pool.render()
"""


class EnvPoolTask(SeededByIndex):
    steps_in_threads = True

    def __init__(self, name: str, task: str) -> None:
        theirs = import_envpool().make_spec(task)
        if theirs.config.max_num_players > 1:
            raise UserError(f"{task} has several players, and PPO here trains one.")
        with warnings.catch_warnings(action="ignore"):  # About the precision of its own bounds.
            self._spaces = theirs.gymnasium_observation_space, theirs.gymnasium_action_space
        self.name, self.spec, self._task = name, read_spaces(task, *self._spaces), task
        trial = _probe(PROBE, task)
        if trial.returncode:
            lines = [line for line in trial.stderr.splitlines() if line[:1] not in ("", " ", "*")]
            raise UserError(
                f"EnvPool cannot start {task} here: {lines[-1] if lines else 'it crashed'}"
            )
        growth = int(trial.stdout.split()[-1])
        self.bytes_per_env = growth if growth > 2**20 else 10_000  # Less is the pool's own.

    def with_reading(self, reading: int) -> "EnvPoolTask":
        env = copy.copy(self)
        env.spec = read_spaces(self._task, *self._spaces, reading=reading)
        return env

    def open_seeded(self, seeds: list[int], **options: str) -> EnvPoolBatch:
        return EnvPoolBatch(self._task, self.spec, seeds, **options)

    def open_for_video(self, seed: int) -> EnvPoolBatch:
        can_draw = _probe(DRAWING_PROBE, self._task).returncode == 0
        options = {"render_mode": "rgb_array"} if can_draw else {}
        return self.open_seeded(environment_seeds(seed, 1), **options)


def _probe(script: str, task: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", script, task]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")
