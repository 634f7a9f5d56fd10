"""Any single-player EnvPool task, by its id."""

import copy
import json
import subprocess
import sys
import warnings
from typing import Any

from envs.adapters.envpool_batch import EnvPoolBatch, import_envpool
from envs.adapters.gymnasium_spaces import read_spaces
from envs.adapters.library_options import LibraryOptions
from jaxrl.runners.pools import SeededByIndex, environment_seeds
from jaxrl.support.errors import UserError

# A task that lacks a file or a display ends its process, so a throwaway process tries it first.
PROBE = """
import json, sys, envpool, psutil
sizes = []
pools = []
for count in (1, 2):
    pools.append(envpool.make(sys.argv[1], "gymnasium", num_envs=count, **json.loads(sys.argv[2])))
    pools[-1].reset()
    sizes.append(psutil.Process().memory_info().rss)
print(max(0, sizes[1] - sizes[0]) // 2)
"""
DRAWING_PROBE = """
import json, sys, envpool
pool = envpool.make(sys.argv[1], "gymnasium", render_mode="rgb_array", **json.loads(sys.argv[2]))
pool.reset()
pool.render()
"""
SET_BY_THE_RUN = (
    *("num_envs", "batch_size", "max_num_players", "seed", "env_seed", "gym_reset_return_info"),
)
# These are not in a task's own list.
FOR_PIXELS = {"from_pixels": False, "render_width": 84, "render_height": 84, "render_camera_id": 0}


class EnvPoolTask(SeededByIndex):
    steps_in_threads = True

    def __init__(self, name: str, task: str, options: LibraryOptions | None = None) -> None:
        theirs = import_envpool().make_spec(task)
        known = {k: v for k, v in theirs.config._asdict().items() if k not in SET_BY_THE_RUN}
        self._passed = (options or LibraryOptions()).passed_on(task, FOR_PIXELS | known)
        if self._passed:
            try:
                theirs = import_envpool().make_spec(task, **self._passed)
            except (TypeError, ValueError, RuntimeError, AssertionError) as error:
                reason = str(error).partition("\n")[0]
                raise UserError(f"EnvPool refuses {self._passed} for {task}: {reason}") from None
        self._config = theirs.config
        if theirs.config.max_num_players > 1:
            raise UserError(f"{task} has several players, and PPO here trains one.")
        with warnings.catch_warnings(action="ignore"):  # About the precision of its own bounds.
            self._spaces = theirs.gymnasium_observation_space, theirs.gymnasium_action_space
        self.name, self.spec, self._task = name, read_spaces(task, *self._spaces), task
        trial = self._probe(PROBE)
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

    def open_seeded(self, seeds: list[int], **options: Any) -> EnvPoolBatch:
        return EnvPoolBatch(self._task, self.spec, seeds, **self._passed | options)

    def open_for_video(self, seed: int) -> EnvPoolBatch:
        can_draw = self._probe(DRAWING_PROBE).returncode == 0
        options = {"render_mode": "rgb_array"} if can_draw else {}
        return self.open_seeded(environment_seeds(seed, 1), **options)

    def _probe(self, script: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-c", script, self._task, json.dumps(self._passed)]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")
