"""An animated picture of the agents at play, side by side."""

import contextlib
import math
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import envs
import jaxrl
from benchmarks.procgen.results import Job
from jaxrl.runners.pools import open_pool

FRAMES, MILLISECONDS, ZOOM = 100, 66, 2


def draw(jobs: list[Job], runs: Path, path: Path) -> None:
    clips = [_clip(job, runs / job.name) for job in jobs]
    across = math.ceil(math.sqrt(len(clips)))
    clips += [np.full_like(clips[0], 255)] * (-len(clips) % across)
    rows = [np.concatenate(clips[i : i + across], axis=2) for i in range(0, len(clips), across)]
    sheet = np.concatenate(rows, axis=1).repeat(ZOOM, axis=1).repeat(ZOOM, axis=2)
    first, *rest = map(Image.fromarray, sheet)
    first.save(path, save_all=True, append_images=rest, duration=MILLISECONDS, loop=0, quality=50)


def _clip(job: Job, run: Path) -> np.ndarray:
    """The first steps on the first level that comes, as the agent saw them."""
    player, frames = jaxrl.load(run).player(key=jax.random.key(0)), []
    # One environment is not worth compiling a game for.
    env = envs.make(job.game, preset=job.preset, engine="envpool")
    with contextlib.closing(open_pool(env, 1, 0)) as pool:
        obs, mask = pool.reset()
        for _ in range(FRAMES):
            frames.append(np.array(obs[0, ..., -3:]))
            player.observe(step := pool.step(player.act(obs, mask)))
            obs, mask = step.obs, step.action_mask
    return np.pad(frames, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
