"""Films one episode of a policy into an MP4."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import Environment, HostEnv, Pool
from jaxrl.run.storage.folder import replacing
from jaxrl.runners.play.policy import Policy
from jaxrl.runners.pools import open_pool
from jaxrl.support.errors import UserError

MAX_STEPS = 6000
LEAST_SIDE = 384


def import_av() -> Any:
    try:
        import av
    except ImportError:
        raise UserError("Videos need two more packages: `pip install av pygame-ce`.") from None
    return av


def film(policy: Policy, env: Environment, seed: int, greedy: bool, path: Path) -> None:
    pool = env.open_for_video(seed) if isinstance(env, HostEnv) else open_pool(env, 1, seed)
    with contextlib.closing(pool):
        encode(
            pictures(policy, env, pool, pool.reset(), None if greedy else seed), env.video_fps, path
        )


def encode(frames: Iterable[np.ndarray], fps: int, path: Path) -> None:
    av = import_av()
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Or pygame looks for devices each frame.
        os.environ.setdefault(driver, "dummy")
    with replacing(path) as partial, av.open(str(partial), "w", "mp4") as file:
        stream = file.add_stream("h264", rate=fps, options={"crf": "18"})
        for index, picture in enumerate(frames):
            picture = _enlarged(picture)
            if index == 0:
                codec = stream.cctx
                codec.height, codec.width, codec.pix_fmt = *picture.shape[:2], "yuv420p"
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        file.mux(stream.encode())


def pictures(
    policy: Policy, env: Environment, pool: Pool, start: tuple[Any, Any], seed: int | None = None
) -> Iterator[np.ndarray]:
    """Of the episode whose observation and mask are `start`. It is greedy without a seed."""
    obs, mask = start
    player = policy.player(key=None if seed is None else jax.random.key(seed))
    for t in range(MAX_STEPS):
        if t % env.video_stride == 0:
            picture = pool.render()
            yield _observation_picture(env, obs) if picture is None else np.asarray(picture)
        step = pool.step(player.act(obs, mask))
        player.observe(step)
        if step.game_over[0]:
            return
        obs, mask = step.obs, step.action_mask


def _observation_picture(env: Environment, obs: Any) -> np.ndarray:
    """An image as it is (the newest of a stack of grey ones), or a grid with a colour a plane."""
    grids = [part[0] for part in jax.tree.leaves(obs) if part.ndim in (3, 4)]
    if not grids:
        raise UserError(
            f"{env.name} has no picture to film: it needs an image or a `render` method."
        )
    grid = np.atleast_3d(max(grids, key=np.size))
    if grid.dtype == np.uint8 and grid.max() > 1:
        return grid if grid.shape[-1] == 3 else grid[..., -1:].repeat(3, -1)
    from matplotlib import colormaps

    colours = colormaps["tab10"](np.arange(grid.shape[-1]) % 10)[:, :3]
    return (255 * (grid.clip(0, 1) @ colours).clip(0, 1)).astype(np.uint8)


def _enlarged(picture: np.ndarray) -> np.ndarray:
    """By a whole factor, so that pixels stay sharp, and to even sides, which H.264 needs."""
    factor = max(1, LEAST_SIDE // max(picture.shape[:2]))
    picture = picture[..., :3].astype(np.uint8).repeat(factor, 0).repeat(factor, 1)
    return np.pad(picture, [(0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)], "edge")
