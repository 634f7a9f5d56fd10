"""The manual's pictures of Pyre and Slither."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

import envs
import jaxrl
from envs.pyre.rules import WAIT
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


def slither_in_play(run: Path, path: Path, steps: int = 400) -> None:
    """The moment at which most of the opponents were in sight."""
    env: Any = envs.make("slither")
    policy, pool, moments = jaxrl.load(run), JaxPool(env, 1, 0), []
    obs = pool.reset()[0]
    for _ in range(steps):
        obs = pool.step(policy.act(obs)).obs
        moments.append((obs["matrix"][0, ..., -3:], pool.state.env))
    frame, state = max(moments, key=lambda moment: np.sum(moment[0][..., 1] == 127))
    scene = env.render(jax.tree.map(lambda x: np.array(x)[0], state))
    _side_by_side([scene, *frame.transpose(2, 0, 1)], path)


def _side_by_side(pictures: list[np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.7 * len(pictures), 2.8), layout="constrained")
    for axes, picture in zip(figure.subplots(1, len(pictures)), pictures, strict=True):
        axes.imshow(picture, cmap="gray", vmin=0, vmax=255)
        axes.axis("off")
    figure.savefig(path, dpi=100)
