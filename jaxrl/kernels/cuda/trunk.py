"""The IMPALA trunk in bfloat16, from CUDA layers, as a differentiable JAX function."""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.kernels.cuda import build
from jaxrl.kernels.native.trunk import Design

type Weights = tuple[jax.Array, jax.Array]

FRAME_CHANNELS, WIDTHS = 4, {16, 32}
STRIP_ROWS = 8
# Blocks of threads on each multiprocessor.
FORWARD_BLOCKS, BACKWARD_BLOCKS = 3, 2


class Layer(NamedTuple):
    """A convolution that `pools` its output. Any other takes the relu of its input."""

    height: int
    width: int
    inputs: int
    outputs: int
    pools: bool


class Kernel(NamedTuple):
    layer: Layer
    forward: str
    backward: str
    gradient_teams: int


def serves(design: Design) -> bool:
    """A wider layer's weights would not fit in registers."""
    channels, widths = design.shape[2], set(design.shape[3:])
    plain = not design.normalised and all(design.block_units)
    return plain and channels <= FRAME_CHANNELS and widths <= WIDTHS


def load(design: Design) -> list[tuple[Kernel, Kernel]]:
    """Builds and registers each block's first layer, and that of its residual units."""
    (height, width), inputs, layers = design.shape[:2], FRAME_CHANNELS, []
    for outputs in design.shape[3:]:
        layers.append(Layer(height, width, inputs, outputs, pools=True))
        height, width, inputs = math.ceil(height / 2), math.ceil(width / 2), outputs
        layers.append(Layer(height, width, outputs, outputs, pools=False))
    with ThreadPoolExecutor() as compilers:
        kernels = list(compilers.map(_load_layer, layers))
    return list(zip(kernels[::2], kernels[1::2], strict=True))


def _load_layer(layer: Layer) -> Kernel:
    sizes = layer._asdict() | {"strip_rows": STRIP_ROWS}
    defines = (f"-D{name.upper()}={size:d}" for name, size in sizes.items())
    library, (forward, backward) = build.load("layer", ("forward", "backward"), *defines)
    return Kernel(layer, forward, backward, library.gradient_teams())


def trunk(layers: Sequence[Weights], images: jax.Array, design: Design) -> jax.Array:
    """Runs uint8 NHWC `images` through (HWIO kernel, bias) `layers`."""
    (kernel, bias), *rest = layers
    missing = 0, FRAME_CHANNELS - images.shape[-1]
    unused = iter([(jnp.pad(kernel, [(0, 0), (0, 0), missing, (0, 0)]), bias), *rest])
    z = jnp.pad(images, [(0, 0), (0, 0), (0, 0), missing]).astype(jnp.bfloat16)
    for (entry, inner), units in zip(load(design), design.block_units, strict=True):
        z = _pooled(entry, next(unused), z)
        for _ in range(units):
            z = _residual_unit(inner, next(unused), next(unused), z)
    return z.astype(jnp.float32)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _pooled(kernel: Kernel, weights: Weights, x: jax.Array) -> jax.Array:
    return _forward(kernel, weights, x)[0]


def _pooled_forward(kernel: Kernel, weights: Weights, x: jax.Array) -> tuple[jax.Array, tuple]:
    pooled, winners = _forward(kernel, weights, x, keeps_winners=True)
    return pooled, (weights, x, winners)


def _pooled_backward(kernel: Kernel, saved: tuple, cotangent: jax.Array) -> tuple:
    weights, x, winners = saved
    return _backward(kernel, weights, x, cotangent, winners)


_pooled.defvjp(_pooled_forward, _pooled_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _residual_unit(kernel: Kernel, first: Weights, second: Weights, z: jax.Array) -> jax.Array:
    return _unit_forward(kernel, first, second, z)[0]


def _unit_forward(kernel: Kernel, first: Weights, second: Weights, z: jax.Array) -> tuple:
    hidden = _forward(kernel, first, z)[0]
    return _forward(kernel, second, hidden, residual=z)[0], (first, second, z, hidden)


def _unit_backward(kernel: Kernel, saved: tuple, cotangent: jax.Array) -> tuple:
    first, second, z, hidden = saved
    of_second, of_hidden = _backward(kernel, second, hidden, cotangent, _nothing())
    of_first, of_z = _backward(kernel, first, z, of_hidden, cotangent)
    return of_first, of_second, of_z


_residual_unit.defvjp(_unit_forward, _unit_backward)


def _forward(
    kernel: Kernel,
    weights: Weights,
    x: jax.Array,
    residual: jax.Array | None = None,
    keeps_winners: bool = False,
) -> Sequence[jax.Array]:
    layer = kernel.layer
    sides = (math.ceil(side / (2 if layer.pools else 1)) for side in x.shape[1:3])
    output = jax.ShapeDtypeStruct((len(x), *sides, layer.outputs), jnp.bfloat16)
    results = output, output if keeps_winners else _nothing()
    call = jax.ffi.ffi_call(kernel.forward, results, vmap_method="broadcast_all")
    residual = _nothing() if residual is None else residual
    return call(*weights, x, residual, blocks=_blocks(x, FORWARD_BLOCKS))


def _backward(
    kernel: Kernel, weights: Weights, x: jax.Array, cotangent: jax.Array, other: jax.Array
) -> tuple[Weights, Any]:
    """Each block adds up its own strips, and XLA adds up those sums: the order never varies."""
    filters, bias = weights
    blocks, is_frames = _blocks(x, BACKWARD_BLOCKS), kernel.layer.inputs == FRAME_CHANNELS
    shape = blocks * kernel.gradient_teams, filters.size + bias.size
    results = _nothing() if is_frames else x, jax.ShapeDtypeStruct(shape, jnp.float32)
    call = jax.ffi.ffi_call(kernel.backward, results, vmap_method="broadcast_all")
    of_x, shares = call(filters, x, cotangent, other, blocks=blocks)
    of_filters, of_bias = jnp.split(shares.sum(axis=0), [filters.size])
    return (of_filters.reshape(filters.shape), of_bias), None if is_frames else of_x


def _blocks(x: jax.Array, shard_map: int) -> int:
    return min(len(x) * math.ceil(x.shape[1] / STRIP_ROWS), shard_map * build.multiprocessors())


def _nothing() -> jax.Array:
    return jnp.zeros(0, jnp.bfloat16)
