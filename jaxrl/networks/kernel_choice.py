"""Finds what a network asks of the native kernels, and gives it the fastest path that works."""

import math
from typing import Any

import jax
import numpy as np

from jaxrl.core.spaces import is_image
from jaxrl.kernels.cuda.trial import Trial
from jaxrl.kernels.native import mlp, rectified
from jaxrl.kernels.native.trunk import Design
from jaxrl.kernels.paths import Kernels, choose, suits_cuda_trunk, with_cuda_trunk, with_native_mlp
from jaxrl.networks.actor_and_critics import Actor
from jaxrl.networks.base import Network
from jaxrl.networks.impala import ImpalaTrunk
from jaxrl.networks.own_modules import KernelNeeds, noting_kernel_needs
from jaxrl.networks.policy import has_own_module, init_policy
from jaxrl.support.errors import UserError

TRUNK_TRIAL = "jaxrl.networks.kernel_choice:trunk_trial"
# Enough to fill a GPU, in the memory that the run leaves.
TRIAL_IMAGES = 512


def choose_kernels(
    network: Network,
    path: str = "auto",
    precision: str = "auto",
    training: bool = True,
    timed: bool = True,
    before: Kernels | None = None,
) -> tuple[Kernels, str | None]:
    """Also returns a line for the user, if the path is a fall-back. Builds what it chooses.

    Unless `timed`, no timing has a say. A run that is resumed keeps the trunk that it had `before`.
    """
    needs = needs_of(network)
    sparse = [] if has_own_module(network) else sparse_shapes(network)
    kernels, notice = choose(path, precision, needs.trunk_shapes, sparse, needs.convolves)
    if path != "xla" and suits_cuda_trunk(kernels, needs.trunk_shapes):
        return _choose_trunk(kernels, needs.trunk_shapes, path, timed and training, before)
    wide = _has_wide_relus(network)
    dense = training and (wide or _is_small_and_dense(network))
    if path == "native" and kernels.name != "native" and not dense:
        return kernels, notice or "No native kernel serves this network, so the portable path runs."
    if not dense or kernels.path == "xla" or path == "portable":
        return kernels, notice
    kernels, fall_back = with_native_mlp(kernels, wide)
    return kernels, notice or fall_back


def _choose_trunk(
    xla: Kernels, designs: list[Design], path: str, timed: bool, before: Kernels | None
) -> tuple[Kernels, str | None]:
    needed = path == "native" or bool(before and before.cuda_trunk)
    if not needed and (before == xla or not timed):
        return xla, None
    kernels, reason = with_cuda_trunk(xla, designs, TRUNK_TRIAL, needed)
    if reason and path == "native":
        raise UserError(f"kernels is native, but the CUDA trunk cannot be used ({reason}).")
    return kernels, reason and f"The CUDA trunk is not used ({reason}), so XLA's runs."


def trunk_trial(design: Design, count: int = TRIAL_IMAGES) -> Trial:
    """The work is a gradient, and acting on fewer images. XLA's float32 is the truth."""
    random = np.random.default_rng(0)
    images = jax.device_put(random.integers(256, size=(count, *design.shape[:3]), dtype=np.uint8))
    ways = Kernels("xla", True, cuda_trunk=True), Kernels("xla", True), Kernels("xla")
    trunks = [ImpalaTrunk(design.shape[3:], kernels=way, units=design.units) for way in ways]
    features, shapes = jax.eval_shape(trunks[-1].init_with_output, jax.random.key(0), images)

    def normal(like: Any, scale: float = 0.06) -> jax.Array:
        return jax.device_put(random.normal(0, scale, like.shape).astype(np.float32))

    # Rounding flips relus, which blurs a gradient of noise. An even one is sharp, but shows less.
    weights, cotangents = jax.tree.map(normal, shapes), (noise := normal(features), abs(noise))

    def work(trunk: ImpalaTrunk) -> Any:
        @jax.jit
        def computed(weights: Any, images: jax.Array, cotangent: jax.Array) -> Any:
            features, pull_back = jax.vjp(lambda w: trunk.apply(w, images), weights)
            acting = trunk.apply(weights, images[: math.ceil(count / 8)])
            return (features, acting), pull_back(cotangent)

        return lambda cotangent=noise: computed(weights, images, cotangent)

    def error(found: Any, truth: Any) -> float:
        pairs = zip(jax.tree.leaves(found), jax.tree.leaves(truth), strict=True)
        return np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])

    works = ours, xla, _ = list(map(work, trunks))
    results = ([part for x in cotangents for part in jax.device_get(way(x))] for way in works)
    parts = zip(*results, strict=True)
    agrees = all(error(a, truth) <= 2 * error(b, truth) + 0.01 for a, b, truth in parts)
    return Trial(agrees, ours, xla)


def needs_of(network: Network) -> KernelNeeds:
    """A user's module is traced to find them. Ours follow from the settings, more quickly."""
    if has_own_module(network):
        with noting_kernel_needs() as needs:
            jax.eval_shape(lambda: init_policy(network, jax.random.key(0), normalise=False))
        return needs
    options = network.options
    blocks = options.channels, options.block_units, options.block_norm, options.patch_size
    trunks = [
        Design.of(space.shape, *blocks)
        for part, space in options.parts_read(network.spec).items()
        if is_image(space) and not options.convolutions(part)
    ]
    return KernelNeeds(trunks, convolves=bool(options.conv_channels or options.part_convs))


def sparse_shapes(network: Network) -> list[tuple[int, ...]]:
    """The side, stride, inputs and outputs of each first layer that may skip zeros."""
    options, shapes = network.options, list[tuple[int, ...]]()
    for part, space in options.parts_read(network.spec).items():
        if is_image(space) and options.sparse_images and (layers := options.convolutions(part)):
            channels, side, stride = layers[0][:3]
            shapes.append((side, stride, space.shape[2], channels))
        elif options.skips_zeros(space, part) and options.encoder_sizes:
            shapes.append((1, 1, math.prod(space.shape), options.encoder_sizes[0]))
    return shapes


def _is_small_and_dense(network: Network) -> bool:
    options = network.options
    widths = options.encoder_sizes + options.merge_sizes + options.head_sizes
    more = network.spec.images or options.conv_channels or options.part_convs or options.layer_norm
    return not (more or has_own_module(network)) and 0 < max(widths, default=0) <= mlp.WIDEST


def _has_wide_relus(network: Network) -> bool:
    options, sizes = network.options, network.options.head_sizes
    plain = options.activation == "relu" and not options.layer_norm and rectified.suits(sizes)
    is_actor = isinstance(getattr(network, "module", None), Actor)
    return is_actor and plain and max(sizes, default=0) >= mlp.WIDEST
