"""Images that an augmentation has turned into floats mean what they did as uint8."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_export import untrained

import jaxrl
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.base import WholeNetwork
from jaxrl.networks.encoder import Torso
from jaxrl.networks.options import NetworkSettings
from jaxrl.networks.policy import apply_network

IMPALA = {"channels": [16], "block_units": [0], "image_features": 8}
PLAIN = {"conv_channels": [16], "conv_sizes": [3], "conv_strides": [2], "image_features": 8}


class Own(nn.Module):
    @nn.compact
    def __call__(self, images):
        return jaxrl.ImpalaTrunk((4,), units=(0,))(images).mean((1, 2)) + images.mean((1, 2))[:, :1]


@pytest.mark.parametrize(
    ("settings", "path", "high"),
    [
        (IMPALA, "xla", 255),
        (IMPALA, "portable", 6),
        (IMPALA, "native", 255),
        (PLAIN | {"sparse_images": False}, "portable", 255),
        (PLAIN, "native", 1),
        ({"network": Own}, "portable", 255),
    ],
)
def test_other_types_give_the_outputs_of_uint8_and_floats_a_gradient(settings, path, high):
    spec = jaxrl.Spec(jaxrl.Box((8, 8, 3), "uint8", 0, high), jaxrl.Discrete(3))
    policy = untrained(spec, **settings)
    network = policy.network.clone(kernels=Kernels(path))
    images = np.random.default_rng(0).integers(high + 1, size=(2, 8, 8, 3), dtype=np.uint8)

    def features(images):
        return apply_network(network, policy.state, images).features

    @jax.jit
    def results(images):
        gradient = jax.grad(lambda x: features(x).sum())(images.astype(jnp.float32))
        return gradient, [features(images.astype(t)) for t in ("uint8", "float32", "int32")]

    gradient, (expected, *others) = results(images)
    np.testing.assert_allclose(others, [expected] * 2, atol=1e-4)
    assert np.isfinite(gradient).all()
    assert gradient.any()


class Altering(nn.Module):
    torso: nn.Module
    gain: float | None

    def __call__(self, obs, mask):
        return jaxrl.Categorical(self.torso(obs if self.gain is None else self.gain * obs))


@pytest.mark.parametrize(("reading", "gain"), [(3, 1.0), (2, 255.0)])
def test_an_image_altered_on_its_way_to_the_torso_keeps_its_scale_from_reading_3(reading, gain):
    spec = jaxrl.Spec(jaxrl.Box((8, 8, 3), "uint8"), jaxrl.Discrete(8), reading=reading)
    options = NetworkSettings(
        conv_channels=(2,), conv_sizes=(3,), conv_strides=(2,), sparse_images=False
    )
    plain, altering = (
        WholeNetwork(spec, options, Altering(Torso(spec, options, None), x), Kernels())
        for x in (None, gain)
    )
    images = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    weights = jax.jit(plain.init)(jax.random.key(0), images)
    expected, found = (jax.jit(x.apply)(weights, images).policy.logits for x in (plain, altering))
    np.testing.assert_allclose(found, expected, atol=1e-5)
