"""The painters, and the texels that a camera gives them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from envs.procgen.engine import painter
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.random_scenes import random_scenes
from envs.procgen.games import GAMES
from jaxrl.backend.program import Program


@pytest.mark.usefixtures("compiler", "cuda")
@pytest.mark.parametrize(("side", "sprites"), [(12, 33), (16, 450)])
@pytest.mark.slow
def test_all_painters_give_the_same_bits_for_any_scene(side, sprites):
    """Of 450 sprites, more lie over some patches than the plain painter takes at first."""
    texels, scenes = jax.device_put(random_scenes(60, side, sprites))
    scenes = jax.tree.map(lambda x: x.reshape(3, 20, *x.shape[1:]), scenes)

    def painted(paint):
        def row(scenes, gauges):  # The gauges vary along the outer axis alone.
            return jax.vmap(lambda x: paint(texels, x._replace(gauges=gauges)))(scenes)

        return jax.jit(jax.vmap(row))(scenes, scenes.gauges[:, 0])

    plain = painted(painter.by_whole_frames)
    np.testing.assert_array_equal(painted(painter.paint), plain)
    np.testing.assert_array_equal(painted(painter.in_cuda), plain)


def test_a_backdrops_row_that_starts_on_a_texels_edge_takes_the_one_before():
    """45 cells of 4 pixels show 176 rows, so 112.5 pixels down is at exactly row 110."""
    pictures = GAMES["jumper"]("memory").art

    def top_row(y, picture):
        rows = Camera(pictures, 64, 16, (y, y)).backdrop(picture, jnp.float32(0), 45).rows
        return (rows[0] - pictures.offsets[4]) // pictures.widths[4]

    assert Program(top_row, 9.0, 4)(9.0, 4) == 109
