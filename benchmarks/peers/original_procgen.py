"""The `procgen` package, from a Python 3.10 that has it: `python original_procgen.py JOB_JSON`.

It writes its rewards, episode starts, level numbers and frames as raw bytes, and reads actions.
"""

import sys

import numpy as np
from procgen import ProcgenGym3Env
from worker import read_job


def main() -> None:
    job = read_job()
    games = ProcgenGym3Env(
        job["count"],
        job["game"],
        distribution_mode=job["mode"],
        rand_seed=job["seed"],
        num_threads=0,
        **job["options"],
    )
    while True:
        reward, obs, first = games.observe()
        levels = np.array([info["level_seed"] for info in games.get_info()], np.int32)
        for array in (reward.astype(np.float32), first.astype(bool), levels, obs["rgb"]):
            sys.stdout.buffer.write(array.tobytes())
        sys.stdout.buffer.flush()
        if not (actions := sys.stdin.buffer.read(job["count"])):
            return
        games.act(np.frombuffer(actions, np.uint8).astype(np.int32))


if __name__ == "__main__":
    main()
