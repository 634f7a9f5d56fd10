"""The CPU's fast forms against XLA's plain ones."""

import functools
import itertools
import os
import platform
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import plain_pool
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl import UserError
from jaxrl.kernels import portable, xla
from jaxrl.kernels.native import build, mlp, product
from jaxrl.kernels.native.trunk import Design
from jaxrl.kernels.paths import Kernels, choose
from jaxrl.networks.impala import ImpalaTrunk

# Odd and unequal sides, a ragged last tile, and channels that fill no whole word.
AWKWARD = (13, 21, 3, 16, 32)


def random(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def value_and_gradient(function, *inputs):
    def both(*inputs):
        output, pull_back = jax.vjp(function, *inputs)
        return output, pull_back(jnp.asarray(random(9, *output.shape)))

    return jax.tree.leaves(jax.jit(both)(*inputs))


def assert_same(ours, theirs, tolerance):
    for a, b in zip(ours, theirs, strict=True):
        assert a.shape == b.shape
        assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)


def run_trunk(kernels, shape=AWKWARD, images=19, **design):
    frames = np.random.default_rng(0).integers(0, 256, (images, *shape[:3]), np.uint8)
    shapes = jax.eval_shape(
        ImpalaTrunk(shape[3:], "torch", Kernels(), **design).init, jax.random.key(0), frames
    )
    leaves, structure = jax.tree.flatten(shapes)
    weights = structure.unflatten([0.08 * random(i, *x.shape) for i, x in enumerate(leaves)])
    return value_and_gradient(
        lambda w: ImpalaTrunk(shape[3:], "torch", kernels, **design).apply(w, frames), weights
    )


@settings(max_examples=12)
@given(
    st.integers(8, 13),
    st.integers(8, 13),
    st.sampled_from([1, 3, 4, 8]),
    st.integers(1, 4),
    st.integers(0, 2),
)
def test_portable_conv(height, width, taps, stride, padding):
    inputs = random(0, 2, height, width, 3), random(1, taps, taps, 3, 5)
    ours, theirs = (
        value_and_gradient(lambda x, k, m=m: m.conv(x, k, stride, padding), *inputs)
        for m in (portable, xla)
    )
    assert_same(ours, theirs, 1e-5)


@settings(max_examples=8)
@given(st.integers(1, 9), st.integers(1, 9))
@pytest.mark.slow
def test_pools_with_ties(height, width):
    x, bias = random(0, 2, height, width, 3).round(), random(1, 3)
    expected = value_and_gradient(lambda x, bias: plain_pool(x) + bias, x, bias)
    for kernels in (Kernels("portable"), Kernels("xla")):
        pool = functools.partial(kernels.max_pool, signs=True)
        assert_same(value_and_gradient(lambda *x, pool=pool: pool(*x)[0], x, bias), expected, 1e-6)
    np.testing.assert_array_equal(
        jax.jvp(pool, (x, bias), (x, bias))[0][1], plain_pool(x) + bias > 0
    )


@pytest.mark.parametrize("channels", [5, 32])
def test_a_mask_comes_back_from_its_bits(channels):
    x = random(0, 2, 3, channels)
    np.testing.assert_array_equal(xla.through_bits(x > 0), x > 0)


def test_a_biass_gradient_is_summed_in_float32():
    """In bfloat16 a running sum of ones stops at 256, and 1,001 is no number at all."""
    x = jnp.zeros((1001, 2), jnp.bfloat16)
    gradient = jax.grad(lambda b: xla.add_bias(x, b).sum(dtype=jnp.float32))(jnp.zeros(2))
    assert gradient.tolist() == [1001, 1001]


@pytest.mark.parametrize(("inputs", "outputs"), [(40, 2), (3, 20)])
def test_portable_matmul(inputs, outputs):
    operands = random(0, 16, inputs), random(1, inputs, outputs)
    assert_same(
        value_and_gradient(portable.matmul, *operands),
        value_and_gradient(jnp.matmul, *operands),
        1e-6,
    )


def test_patches_and_contrast_filters_by_hand():
    """One filter of ones, on a flat image whose squares hold four pixels of 1."""
    trunk = ImpalaTrunk((1,), kernels=Kernels(), units=(0,), patch=2, contrast_filters=True)
    weights = {"block_0_conv_0": {"kernel": np.ones((3, 3, 4, 1)), "bias": np.zeros(1)}}
    features = trunk.apply({"params": weights}, np.full((1, 12, 11, 1), 255, np.uint8))
    np.testing.assert_allclose(features, np.full((1, 3, 3, 1), 0.4 * 9 * 4), rtol=1e-5)


def test_pool_pads_both_sides():
    x = -np.arange(1, 17, dtype=np.float32).reshape(1, 4, 4, 1)
    assert portable.max_pool(x)[0, ..., 0].tolist() == [[-1, -2], [-5, -6]]


@pytest.mark.usefixtures("compiler")
class TestNative:
    def test_float32(self):
        assert_same(run_trunk(Kernels("native")), run_trunk(Kernels()), 1e-5)

    @pytest.mark.slow
    def test_other_blocks(self):
        design = {"units": (0, 1, 0), "normalised": True, "patch": 2, "contrast_filters": True}
        paths = Kernels("native"), Kernels()
        assert_same(
            *(run_trunk(path, (27, 41, 3, 16, 32, 16), 9, **design) for path in paths), 1e-5
        )

    def test_bfloat16(self):
        assert_same(run_trunk(Kernels("native", True)), run_trunk(Kernels()), 0.2)
        assert_same(run_trunk(Kernels("native", True))[:1], run_trunk(Kernels())[:1], 0.01)

    @pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instruction sets")
    @pytest.mark.parametrize(("flags", "bfloat16"), [("-mno-avx512f", False), ("-mno-avx", True)])
    @pytest.mark.slow
    def test_narrower_vectors(self, compiler, monkeypatch, flags, bfloat16):
        widest = run_trunk(Kernels("native", bfloat16))
        operands = random(0, 19, 700), random(1, 700, 48)
        monkeypatch.setenv("CXX", f"{compiler[0]} {flags}")
        assert not build.has_bfloat16()
        assert_same(run_trunk(Kernels("native", bfloat16)), widest, 0.03 if bfloat16 else 1e-5)
        if not bfloat16:
            assert_same([product.matmul(*operands)], [np.matmul(*operands)], 1e-5)

    @settings(max_examples=8)
    @given(
        st.integers(8, 13),
        st.sampled_from([1, 3, 4, 8]),
        st.integers(1, 4),
        st.integers(0, 3),
        st.sampled_from([(1, 16), (3, 5), (70, 32), (4, 64)]),
    )
    def test_plain_conv(self, height, taps, stride, padding, channels):
        inputs = random(0, 5, height, 11, channels[0]), random(1, taps, taps, *channels)
        ours, theirs = (
            value_and_gradient(lambda x, k, m=m: m.conv(x, k, stride, padding), *inputs)
            for m in (product, xla)
        )
        assert_same(ours, theirs, 1e-5)

    @pytest.mark.parametrize(("rows", "inputs", "outputs"), [(19, 700, 192), (530, 37, 130)])
    def test_dense_layer(self, rows, inputs, outputs):
        operands = random(0, rows, inputs), random(1, inputs, outputs)
        ours, theirs = (value_and_gradient(f, *operands) for f in (product.matmul, jnp.matmul))
        assert_same(ours, theirs, 1e-5)

    def test_under_a_vmap_over_weights_and_another_over_images(self):
        frames = np.random.default_rng(0).integers(0, 256, (3, 9, *AWKWARD[:3]), np.uint8)
        trunk = ImpalaTrunk(AWKWARD[3:], "torch", Kernels("native"))
        stack = jax.jit(jax.vmap(lambda key: trunk.init(key, frames[0])))(
            jax.random.split(jax.random.key(0))
        )
        gradient = jax.value_and_grad(lambda weights, x: (trunk.apply(weights, x) ** 2).sum())
        every = jax.jit(jax.vmap(jax.vmap(gradient, (None, 0)), (0, None)))(stack, frames)
        alone = jax.jit(gradient)(jax.tree.map(lambda x: x[1], stack), frames[2])
        assert_same([x[1, 2] for x in jax.tree.leaves(every)], jax.tree.leaves(alone), 1e-6)

    @pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot limit the cores")
    @pytest.mark.slow
    def test_two_processes_build_at_once_and_get_the_same_bits_on_any_cores(self, tmp_path):
        script = (
            "import os, sys, hashlib\n"
            "os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:int(sys.argv[1])])\n"
            "from test_kernels import *\n"
            "for _ in range(3):\n"
            "    arrays = run_trunk(Kernels('native'), images=70)\n"
            "    print(hashlib.sha256(b''.join(map(bytes, map(np.asarray, arrays)))).hexdigest())"
        )
        env = os.environ | {"JAXRL_CACHE": str(tmp_path)}
        commands = [[sys.executable, "-c", script, cores] for cores in ("1", "8")]
        processes = [
            subprocess.Popen(c, env=env, stdout=subprocess.PIPE, text=True) for c in commands
        ]
        digests = [line for process in processes for line in process.communicate()[0].split()]
        assert len(digests) == 6
        assert len(set(digests)) == 1
        assert [path.suffix for path in (tmp_path / "kernels").iterdir()] == [".so"]

    def test_other_widths_fall_back(self):
        kernels, notice = choose("auto", "auto", [Design((64, 64, 3, 8))])
        assert kernels == Kernels("portable")
        assert "multiples of 16" in notice


@pytest.mark.parametrize("command", ["no-such-compiler", "false"])
def test_without_a_working_compiler(monkeypatch, command):
    monkeypatch.setenv("CXX", command)
    kernels, notice = choose("auto", "auto", [Design(AWKWARD)])
    assert kernels == Kernels("portable")
    assert command in notice
    assert "\n" not in notice
    with pytest.raises(UserError, match=command):
        choose("native", "auto", [Design(AWKWARD)])


@pytest.mark.parametrize("backend", ["gpu", "tpu"])
def test_accelerators_get_xla_in_bfloat16(monkeypatch, backend):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert choose("auto", "auto", [Design(AWKWARD)]) == (Kernels("xla", bfloat16=True), None)
    assert choose("auto", "float32", [Design(AWKWARD)]) == (Kernels("xla"), None)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_convolve_in_bfloat16_and_keep_float32_weights(platform):
    trunk, frames = (
        ImpalaTrunk((16,), "torch", Kernels("xla", True)),
        np.zeros((2, 8, 8, 3), np.uint8),
    )
    weights = jax.eval_shape(trunk.init, jax.random.key(0), frames)
    gradient = jax.jit(jax.grad(lambda w: trunk.apply(w, frames).sum()))
    lowered = gradient.trace(weights).lower(lowering_platforms=(platform,))
    convolutions = [line for line in lowered.as_text().splitlines() if ".convolution" in line]
    assert len(convolutions) >= 13
    assert all(line.endswith("bf16>") for line in convolutions)
    assert {x.dtype.name for x in jax.tree.leaves(lowered.out_info)} == {"float32"}


@pytest.mark.usefixtures("compiler")
@pytest.mark.slow
def test_the_layers_that_skip_zeros_equal_xlas():
    """No size is a multiple of a word, a band or a share, and windows stop short of the edges."""
    random = np.random.default_rng(0)
    images = np.uint8(
        random.integers(256, size=(19, 14, 11, 3)) * (random.random((19, 14, 11, 1)) < 0.2)
    )
    kernel, weight = (np.float32(random.normal(size=s)) for s in ((5, 5, 3, 6), (19, 5, 4, 6)))

    rows = np.float32(random.normal(size=(70, 301)) * (random.random((70, 301)) < 0.05))
    matrix = np.float32(random.normal(size=(301, 512)))

    def outputs_and_gradient(kernels):
        def both(kernel, matrix):
            return kernels.conv(images, kernel / 255, 2, 0), kernels.matmul(rows, matrix, True)

        outputs, pull_back = jax.vjp(both, kernel, matrix)
        return *outputs, *pull_back((weight, outputs[1]))

    native, notice = choose("auto", "auto", [], [(5, 2, 3, 6)])
    assert (native, notice) == (Kernels("native"), None)
    for ours, theirs in zip(*map(outputs_and_gradient, (native, Kernels())), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("compiler")
def test_a_dense_layer_on_bools_under_vmap():
    planes, matrices = jnp.array(random(0, 2, 70, 301) > 1.5), random(1, 2, 301, 512)
    ours, theirs = (
        value_and_gradient(
            lambda w, k=k: jax.vmap(k.matmul, (0, 0, None))(planes, w, True), matrices
        )
        for k in (Kernels("native"), Kernels())
    )
    assert_same(ours, theirs, 1e-5)


@pytest.mark.slow
def test_padding_after_is_tensorflows_pool(monkeypatch, compiler):
    frames = np.random.default_rng(0).integers(0, 256, (2, 12, 10, 3), np.uint8)
    weights = ImpalaTrunk((16, 16), "torch", Kernels()).init(jax.random.key(0), frames)

    def run(*options):
        trunk = ImpalaTrunk((16, 16), "torch", *options)
        return value_and_gradient(lambda w: trunk.apply(w, frames), weights)

    ours = run(Kernels("native"), "after")
    monkeypatch.setattr(portable, "max_pool", lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"))
    assert_same(ours, run(Kernels("portable")), 1e-5)


def dense_stack(rows, widths, share_not_zero=1.0, seed=0):
    x = random(seed, rows, widths[0])
    x *= np.random.default_rng(seed).random(x.shape) < share_not_zero
    shapes = enumerate(itertools.pairwise(widths), seed + 1)
    return x, [(random(i, *shape) / shape[0] ** 0.5, random(i, shape[1])) for i, shape in shapes]


def plain_stack(x, layers, design):
    for kernel, bias in layers:
        x = design.activation(last := x @ kernel + bias)
    return last if design.linear_end else x


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize(
    ("rows", "widths", "share_not_zero", "design"),
    [
        (1, (4, 64, 64, 2), 1, mlp.Design(nn.tanh, True)),
        (777, (3, 21, 128, 1), 1, mlp.Design(nn.leaky_relu, True)),
        (2500, (70, 5), 1, mlp.Design(nn.tanh, False)),
        (530, (403, 83, 17), 0.05, mlp.Design(nn.relu, False)),
        (200, (100, 64, 3), 1 / 6, mlp.Design(nn.relu, True)),  # Only some blocks are sparse.
    ],
)
def test_a_native_stack_of_dense_layers(rows, widths, share_not_zero, design):
    inputs = dense_stack(rows, widths, share_not_zero)
    assert mlp.fits(*inputs, design)
    ours, theirs = (
        value_and_gradient(functools.partial(stack, design=design), *inputs)
        for stack in (mlp.apply, plain_stack)
    )
    assert_same(ours, theirs, 1e-5)


@pytest.mark.usefixtures("compiler")
def test_its_tanh_is_exact_to_rounding_and_keeps_a_nan():
    x = np.float32([*np.linspace(-12, 12, 2001), 1e-20, np.inf, np.nan])[:, None]
    identity = [(jnp.ones((1, 1)), jnp.zeros(1))]
    found = mlp.apply(x, identity, mlp.Design(nn.tanh, False))
    np.testing.assert_allclose(found, np.tanh(x.astype(float)), rtol=5e-7)


@pytest.mark.usefixtures("compiler")
def test_it_can_be_vmapped_and_differentiated_twice():
    design, (x, layers) = mlp.Design(nn.tanh, True), dense_stack(500, (4, 16, 2))

    def derived(stack):
        def gradient(scale, layers):
            return jax.grad(lambda layers: (stack(scale * x, layers, design) ** 2).mean())(layers)

        hessian_product = jax.jvp(functools.partial(gradient, 1.0), (layers,), (layers,))[1]
        meta_gradient = jax.grad(lambda scale: gradient(scale, layers)[0][0].sum())(1.0)
        mapped = jax.vmap(gradient, (0, None))(jnp.array([0.5, 1, 2]), layers)
        return jax.tree.leaves((hessian_product, meta_gradient, mapped))

    assert_same(*(jax.jit(derived, static_argnums=0)(f) for f in (mlp.apply, plain_stack)), 1e-5)
