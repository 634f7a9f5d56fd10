"""The CUDA trunk against XLA's convolutions. Without a GPU it runs on an emulator."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import plain_pool

from jaxrl.kernels import xla
from jaxrl.kernels.cuda import trunk
from jaxrl.kernels.native.trunk import Design
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.impala import ImpalaTrunk

# Odd and unequal sides, with a ragged last strip and a ragged last group of columns.
DESIGN = Design((19, 21, 3, 16, 32), units=(1, 1))


def bf16(x):
    return jnp.asarray(x, jnp.bfloat16)


def rounded(x):
    return jax.lax.reduce_precision(x, 8, 7)


def plain_trunk(layers, images, design):
    """In float32, with bfloat16's rounding wherever the kernel has it."""
    unused, z = iter(layers), images.astype(jnp.float32)

    def conv(x):
        kernel, bias = next(unused)
        return xla.conv(x, rounded(kernel), 1, 1) + bias

    for units in design.block_units:
        z = plain_pool(rounded(conv(z)))
        for _ in range(units):
            z = rounded(z + conv(jax.nn.relu(rounded(conv(jax.nn.relu(z))))))
    return z


def random_inputs(design, runs, images):
    random, layers, inputs = np.random.default_rng(0), [], design.shape[2]
    for outputs, units in zip(design.shape[3:], design.block_units, strict=True):
        for _ in range(1 + 2 * units):
            shapes, scale = [(3, 3, inputs, outputs), (outputs,)], 0.08 if layers else 0.002
            layers.append(tuple(np.float32(random.normal(0, scale, (runs, *s))) for s in shapes))
            inputs = outputs
    frames = random.integers(256, size=(runs, images, *design.shape[:3]), dtype=np.uint8)
    frames[:, :, 4:12, 5:15] = 90  # A flat patch, where the pool meets ties.
    return layers, frames


def errors(design, runs, images):
    """Of the features, and of each array's gradient."""

    def computed(function):
        def one_run(layers, frames):
            features, pull_back = jax.vjp(lambda w: function(w, frames, design), layers)
            return features, pull_back(jax.random.normal(jax.random.key(0), features.shape))

        return jax.tree.leaves(jax.jit(jax.vmap(one_run))(*random_inputs(design, runs, images)))

    pairs = zip(computed(trunk.trunk), computed(plain_trunk), strict=True)
    return np.array([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])


@pytest.mark.usefixtures("cuda")
@pytest.mark.slow
def test_features_and_gradients_of_several_runs():
    features, *gradients = errors(DESIGN, runs=2, images=1)
    assert features < 2e-3
    assert np.max(gradients) < 0.02


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("layer", ["block_0_conv_0", "block_0_conv_1"])
@pytest.mark.slow
def test_a_weight_that_has_diverged_shows(layer):
    network = ImpalaTrunk((16,), kernels=Kernels("xla", True, cuda_trunk=True), units=(1,))
    frames = np.ones((1, *DESIGN.shape[:3]), np.uint8)
    weights = jax.tree.map(np.array, network.init(jax.random.key(0), frames))
    assert np.isfinite(network.apply(weights, frames)).all()
    weights["params"][layer]["kernel"][1, 1, 0, 0] = np.nan
    assert np.isnan(network.apply(weights, frames)).all()


def assert_exact_on_small_integers(design):
    random = np.random.default_rng(0)

    def integers(*shape, density=1.0):
        return np.float32(random.integers(-2, 3, shape) * (random.random(shape) < density))

    def conv(x, weights):
        return xla.conv(x, weights[0], 1, 1) + weights[1]

    def compare(ours, plain, kernel, count):
        height, width, inputs, outputs, _ = kernel.layer
        weights = [(integers(3, 3, inputs, outputs, density=0.04), integers(outputs)) for _ in "ab"]
        arguments = *weights[:count], integers(2, height, width, inputs)
        expected, plain_back = jax.vjp(plain, *arguments)
        found, back = jax.vjp(functools.partial(ours, kernel), *arguments[:-1], bf16(arguments[-1]))
        cotangent = integers(*found.shape)
        pairs = (found, back(bf16(cotangent))), (expected, plain_back(cotangent))
        compared = list(zip(*map(jax.tree.leaves, pairs), strict=True))
        for a, b in compared[: -1 if inputs == trunk.FRAME_CHANNELS else None]:
            np.testing.assert_array_equal(np.float32(a), b)

    def unit(first, second, z):
        return z + conv(jax.nn.relu(conv(jax.nn.relu(z), first)), second)

    for entry, inner in trunk.load(design):
        compare(trunk._pooled, lambda weights, x: plain_pool(conv(x, weights)), entry, 1)
        compare(trunk._residual_unit, unit, inner, 2)


@pytest.mark.usefixtures("cuda")
@pytest.mark.slow
def test_each_layer_is_exact_where_nothing_is_rounded():
    assert_exact_on_small_integers(DESIGN)
