"""Five rules that override the agent when danger is close. The first that applies wins."""

import jax
import jax.numpy as jnp
import numpy as np

from envs.slither.senses import APPROACH, KIND, OBSTACLE, WALL_DISTANCE

NAMES = ("front", "wall", "head", "converge", "encircle")
_CONVERGING, _HEAD_ON = np.array([2, 3, 21, 22]), np.array([0, 23, 1, 22])
_AROUND = np.array([0, 1, 2, 3, 4, 5, 6, 18, 19, 20, 21, 22, 23])
_INTO_GAP = np.array([0, 0, 6, 6, 8, 8, 8, 7, 7, 5, 5, 0, 0])


def override(
    action: jax.Array, sectors: jax.Array, outward: jax.Array, encircle: bool
) -> tuple[jax.Array, jax.Array]:
    """The action to take, and for each reflex whether it was the one that chose.

    The reference's wall reflex ignores the heading, and so can circle for good. Ours needs the
    snake to be heading `outward`.
    """
    obstacle, kind, approach = sectors[OBSTACLE], sectors[KIND], sectors[APPROACH]
    # A left turn's action is followed by the same turn to the right.
    to_right = obstacle[20:24].mean() > obstacle[1:5].mean()
    front = obstacle[np.array([23, 0, 1])].max()
    converging = (approach[_CONVERGING] > 0.7) & (obstacle[_CONVERGING] > 0.45)
    around = obstacle[_AROUND]
    no_gap = 9 + (obstacle[18:].sum() > obstacle[:7].sum())
    applies, forced = zip(
        (front > 0.55, jnp.where(front > 0.85, 9, 7) + to_right),
        (
            (sectors[WALL_DISTANCE] < 0.2) & outward,
            9 + (obstacle[18:].mean() > obstacle[:6].mean()),
        ),
        (((kind[_HEAD_ON] == 1) & (obstacle[_HEAD_ON] > 0.45)).any(), 7 + to_right),
        (converging.any(), jnp.where(converging[:2].any(), 5, 6)),
        (
            (((around > 0.5) & (kind[_AROUND] >= 0)).sum() >= 4) & encircle,
            jnp.where(around.min() < 0.3, jnp.asarray(_INTO_GAP)[around.argmin()], no_gap),
        ),
        strict=True,
    )
    first = jnp.array([*applies, True]).argmax()
    return jnp.array([*forced, action])[first], first == np.arange(len(NAMES))
