"""Finds what a network asks of the native kernels, and gives it the fastest path that works."""

import math

import jax

from jaxrl.core.spaces import is_image
from jaxrl.kernels.native import mlp, rectified
from jaxrl.kernels.native.trunk import Design
from jaxrl.kernels.paths import Kernels, choose, with_native_mlp
from jaxrl.networks.actor_and_critics import Actor
from jaxrl.networks.base import Network
from jaxrl.networks.own_modules import KernelNeeds, noting_kernel_needs
from jaxrl.networks.policy import has_own_module, init_policy


def choose_kernels(
    network: Network, path: str = "auto", precision: str = "auto", training: bool = True
) -> tuple[Kernels, str | None]:
    """Also returns a line for the user, if the path is a fall-back. Builds what it chooses."""
    needs = needs_of(network)
    sparse = [] if has_own_module(network) else sparse_shapes(network)
    kernels, notice = choose(path, precision, needs.trunk_shapes, sparse, needs.convolves)
    wide = _has_wide_relus(network)
    dense = training and (wide or _is_small_and_dense(network))
    if path == "native" and kernels.name != "native" and not dense:
        return kernels, notice or "No native kernel serves this network, so the portable path runs."
    if not dense or kernels.path == "xla" or path == "portable":
        return kernels, notice
    kernels, fall_back = with_native_mlp(kernels, wide)
    return kernels, notice or fall_back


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
