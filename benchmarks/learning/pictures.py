"""The manual's pictures of Pyre, and its films of the racer and Slither."""

import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np

import envs
import jaxrl
from envs.pyre.rules import WAIT
from envs.slither.picture import FORAGER, HUNTER, MAP_SIDE
from jaxrl.run.logging.video import pictures
from jaxrl.runners.pools import JaxPool


def pyre_plans(path: Path, steps: int = 12) -> None:
    """The first of some episodes on each of our plans, and one on a generated plan."""
    env: Any = envs.make("pyre", difficulty=["medium", "hard"])
    pool = JaxPool(env, 32, 0)
    shown: dict[Any, np.ndarray] = {}
    pool.reset()
    for _ in range(steps):
        pool.step(np.full(pool.num_envs, WAIT))
    for index in np.flatnonzero(pool.state.episode_length == steps):
        state = jax.tree.map(lambda x, index=index: np.array(x)[index], pool.state.env)
        building = state.world.building
        generated = bool(building.size[0] > 16)
        shown.setdefault((generated, generated or building.exits.tobytes()), env.render(state))
    _side_by_side([shown[plan] for plan in sorted(shown)], path)


def racer_laps(run: Path, path: Path) -> None:
    """The first three test tracks, from a driver that has only its camera."""
    policy, frames = jaxrl.load(run), list[np.ndarray]()
    for number in (1, 2, 3):
        env: Any = envs.make("racer", preset="any-track", scalars=False, track=f"unseen-{number}")
        pool = JaxPool(env, 1, 0)
        frames += list(pictures(policy, env, pool, pool.reset()))[::2]
    _animate(frames, path, colours=48)


def slither_in_play(run: Path, path: Path, shown: int = 250) -> None:
    """With no reflexes: the stretch of one episode in which opponents are most often in view."""
    env: Any = envs.make("slither", stage=6, reflexes=False)
    pool = JaxPool(env, 1, 0)
    frames = list(itertools.islice(pictures(jaxrl.load(run), env, pool, pool.reset()), 0, 3600, 3))
    in_view = [np.isin(frame[:-MAP_SIDE, :, 0], (HUNTER[0], FORAGER[0])).any() for frame in frames]
    start = np.convolve(in_view, np.ones(shown), "valid").argmax()
    _animate(frames[start : start + shown], path, colours=16)


def _animate(frames: list[np.ndarray], path: Path, colours: int) -> None:
    from PIL import Image

    sample = np.concatenate(frames[:: max(1, len(frames) // 12)])
    palette = Image.fromarray(sample).quantize(colours, Image.Quantize.MAXCOVERAGE)
    first, *rest = (
        Image.fromarray(f).quantize(palette=palette, dither=Image.Dither.NONE) for f in frames
    )
    first.save(path, save_all=True, append_images=rest, duration=50, loop=0)


def _side_by_side(panels: list[np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.7 * len(panels), 2.8), layout="constrained")
    for axes, picture in zip(figure.subplots(1, len(panels)), panels, strict=True):
        axes.imshow(picture)
        axes.axis("off")
    figure.savefig(path, dpi=100)
