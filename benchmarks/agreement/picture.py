"""Draws each game beside the original, after the same random actions on the same level."""

from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import envs
from benchmarks.agreement.original import Original
from benchmarks.agreement.players import ACTIONS
from benchmarks.outputs import writable
from envs.procgen.engine.painter import paint
from envs.procgen.jax_env import FRAME_SIDE
from envs.procgen.options import GAMES
from jaxrl.support.errors import UserError
from jaxrl.support.settings import Count, Index, settings
from train import flags
from train.command import run

COMMAND = "python -m benchmarks.agreement.picture"


@settings
class PictureOptions:
    """The picture."""

    peer_python: str | None = None
    """A Python 3.10 with procgen==0.10.7 and numpy<2."""
    steps: Count = 40
    """How far into the first episode, if it lasts so long."""
    seed: Index = 0
    """Chooses the levels and the actions."""
    out: str = "procgen-games.png"


def both_frames(python: str, game: str, steps: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    env: Any = envs.make(game, engine="jax", distribution_mode="hard")
    advance = jax.jit(env.advance)
    with Original(python, game, "hard", 1, seed) as original:
        theirs = original.observe()
        state = jax.jit(env.start)(theirs.level[0])
        for action in np.random.default_rng(seed).integers(ACTIONS, size=steps):
            original.act(action[None])
            if (after := original.observe()).starting[0]:
                break
            state, theirs = advance(state, action)[0], after
    frame = jax.jit(lambda art, s: paint(art, env.game.scene(s.game, s.time, FRAME_SIDE)))
    return np.asarray(frame(env.game.art.texels, state)), theirs.frames[0]


def main(argv: list[str]) -> None:
    groups = {"options": PictureOptions()}
    options = flags.parse(flags.group_words(argv), groups, COMMAND, __doc__)["options"]
    if not options.peer_python:
        raise UserError("--peer-python must name a Python 3.10 with procgen==0.10.7 and numpy<2.")
    writable(options.out)
    figure = Figure(figsize=(11, 6.6), layout="constrained")
    figure.suptitle("The JAX engine on the left, and procgen 0.10.7 on the right")
    for axes, game in zip(figure.subplots(4, 4).flat, GAMES, strict=True):
        ours, theirs = both_frames(options.peer_python, game, options.steps, options.seed)
        gap = np.full_like(ours[:, :2], 255)
        axes.imshow(np.hstack([ours, gap, theirs]), interpolation="nearest")
        differing = (ours != theirs).any(-1).sum()
        axes.set_title(f"{game}, pixels that differ: {differing}", fontsize=9)
        axes.set_axis_off()
    figure.savefig(options.out)


if __name__ == "__main__":
    run(main)
