import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import Box
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.encoder import Encoder
from jaxrl.networks.options import NetworkSettings


def test_pooling_averages_the_trunks_features_over_their_positions():
    frames = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    space = Box((8, 8, 3), "uint8")
    flat, pooled = (
        Encoder(space, NetworkSettings(channels=(4,), image_features=0, image_pooling=x), Kernels())
        for x in (False, True)
    )
    weights = jax.jit(flat.init)(jax.random.key(0), frames)
    expected = jax.jit(flat.apply)(weights, frames).reshape(2, 16, 4).mean(axis=1)
    np.testing.assert_allclose(jax.jit(pooled.apply)(weights, frames), expected, rtol=1e-5)


def test_a_balanced_embedding_divides_by_each_ids_count_in_its_own_observation():
    options = NetworkSettings(embedding_size=1, embedding_balance=0.5)
    encoder = Encoder(Box((5,), "int16", 0, 2), options, Kernels())
    ids, table = np.int16([[1, 1, 2, 1, 1], [2, 2, 2, 2, 0]]), jnp.array([[1.0], [10], [100]])
    features = encoder.apply({"params": {"embedding": table}}, ids)
    np.testing.assert_allclose(features, [[5, 5, 100, 5, 5], [50, 50, 50, 50, 1]], rtol=1e-6)


def test_position_features_tell_apart_what_the_average_cannot():
    frames = np.zeros((2, 32, 32, 3), np.uint8)
    frames[0, 8:10, 8:10] = frames[1, 20:22, 16:18] = 255  # One square, in two places.
    trunk = {"channels": (4,), "block_units": (0,), "image_features": 0, "image_pooling": True}
    settings = NetworkSettings(**trunk, position_features=3)
    encoder = Encoder(Box((32, 32, 3), "uint8"), settings, Kernels())
    one, other = jax.jit(encoder.init_with_output)(jax.random.key(0), frames)[0]
    assert one.shape == (4 + 16 * 16 * 3,)
    np.testing.assert_allclose(one[:4], other[:4], rtol=1e-5)
    assert not np.allclose(one[4:], other[4:])
