"""Runs a user's Flax modules: on observations as floats, and on the run's compute path."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.environment import Observation
from jaxrl.core.spaces import Discrete, Space, Spec, is_image
from jaxrl.kernels import portable
from jaxrl.kernels.native.trunk import Design
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.options import ID_TYPES
from jaxrl.support.errors import UserError
from jaxrl.support.settings import is_traced

TRAINING_FLAGS = ("train", "training", "is_training")


@dataclasses.dataclass
class KernelNeeds:
    """What a network asks of the native kernel, and whether it calls the torso that it is given."""

    trunk_shapes: list[Design] = dataclasses.field(default_factory=list)
    convolves: bool = False
    calls_torso: bool = False


@dataclasses.dataclass
class Call:
    """What our layers need to know when they are inside a user's module."""

    kernels: Kernels
    training: bool
    originals: list[tuple[jax.Array, jax.Array]]
    """Each part of the observation as it was prepared, and as it came."""

    def is_untouched(self, part: jax.Array) -> bool:
        return any(prepared is part for prepared, _ in self.originals)

    def original(self, part: jax.Array) -> jax.Array:
        """The array as it came, if the module has passed it on untouched."""
        return next((raw for prepared, raw in self.originals if prepared is part), part)


current_call = contextvars.ContextVar[Call | None]("current_call", default=None)
_needs = contextvars.ContextVar[KernelNeeds | None]("needs", default=None)


def kernel_needs() -> KernelNeeds:
    """Where a layer notes what it needs. Nobody reads it outside `noting_kernel_needs`."""
    return _needs.get() or KernelNeeds()


@contextlib.contextmanager
def noting_kernel_needs() -> Iterator[KernelNeeds]:
    needs = KernelNeeds()
    token = _needs.set(needs)
    try:
        yield needs
    finally:
        _needs.reset(token)


def holds_ids(space: Space) -> bool:
    return not isinstance(space, Discrete) and space.dtype in ID_TYPES


def with_full_range(obs: Observation, spec: Spec) -> Observation:
    """Stretches images from their declared bounds to the range that every trunk expects.

    That is 0 to 255 for uint8. Any other type, as after an augmentation, becomes floats of 0 to 1.
    """

    def stretched(part: jax.Array, space: Space) -> jax.Array:
        if not is_image(space):
            return part
        if not (bounds := spec.image_range(space)):
            return part if part.dtype == jnp.uint8 else jnp.asarray(part, jnp.float32) / 255
        share = (part.astype(jnp.float32) - bounds[0]) / (bounds[1] - bounds[0])
        levels = jnp.round(255 * share.clip(0, 1))
        if part.dtype == jnp.uint8:
            return levels.astype(jnp.uint8)
        # The values that uint8 would give, and a gradient that rounding would stop.
        return share + jax.lax.stop_gradient(levels / 255 - share)

    return jax.tree.map(stretched, obs, spec.observation)


def as_fractions(images: jax.Array) -> jax.Array:
    """Images of the full range, as floats from 0 to 1."""
    return images / 255 if images.dtype == jnp.uint8 else images


def call_own(
    module: nn.Module, spec: Spec, kernels: Kernels, training: bool, obs: Observation, *others: Any
) -> Any:
    """Calls a submodule on the prepared observation and on `others`."""
    obs = with_full_range(obs, spec)
    prepared = jax.tree.map(_prepared, obs, spec.observation)
    originals = list(zip(jax.tree.leaves(prepared), jax.tree.leaves(obs), strict=True))
    token = current_call.set(Call(kernels, training, originals))
    try:
        with nn.intercept_methods(functools.partial(_on_our_kernels, kernels)):
            return call_prepared(module, prepared, *others)
    finally:
        current_call.reset(token)


def call_prepared(module: nn.Module, *inputs: Any) -> Any:
    """Within `call_own`. The module is told whether it is training, if it asks."""
    call = current_call.get()
    assert call
    takes = "(self, obs, mask)" if len(inputs) > 1 else "(self, obs)"
    refusal = f"{type(module).__name__} needs a __call__{takes}, which may also take `train`."
    if not callable(module):
        raise UserError(refusal)
    signature = inspect.signature(module)
    flags = {name: call.training for name in TRAINING_FLAGS if name in signature.parameters}
    if "deterministic" in signature.parameters:
        flags["deterministic"] = not call.training
    try:
        signature.bind(*inputs, **flags)
    except TypeError:
        raise UserError(refusal) from None
    return module(*inputs, **flags)


def _prepared(part: jax.Array, space: Space) -> jax.Array:
    if isinstance(space, Discrete):
        return jax.nn.one_hot(part, space.n, dtype=jnp.float32)
    if is_image(space):
        return as_fractions(part)
    if holds_ids(space):
        return part
    return part.astype(jnp.float32) if space.shape else part.astype(jnp.float32)[:, None]


def _drop_at_traced_rate(
    layer: nn.Dropout, inputs: jax.Array, deterministic: bool | None = None, rng: Any = None
) -> jax.Array:
    """Flax's own branches on the rate, so a sweep could not vary it."""
    if nn.merge_param("deterministic", layer.deterministic, deterministic):
        return inputs
    shared = [axis % inputs.ndim for axis in layer.broadcast_dims]
    shape = [1 if axis in shared else size for axis, size in enumerate(inputs.shape)]
    key = layer.make_rng(layer.rng_collection) if rng is None else rng
    kept = jax.random.bernoulli(key, 1 - layer.rate, shape)
    return jnp.where(kept, inputs / jnp.maximum(1 - layer.rate, 1e-6), 0)


def _on_our_kernels(
    kernels: Kernels, method: Callable[..., Any], args: Any, kwargs: Any, context: Any
) -> Any:
    """On a CPU, XLA's gradient of Flax's convolution is ten times too slow inside a scan."""
    layer = context.module
    if context.method_name == "__call__" and type(layer) is nn.Dropout and is_traced(layer.rate):
        return _drop_at_traced_rate(layer, *args, **kwargs)
    if context.method_name == "__call__" and type(layer) is nn.Conv:
        kernel_needs().convolves = True
        if kernels.path != "xla" and layer.conv_general_dilated is None:
            convolve = functools.partial(_convolve, Kernels(kernels.path))
            object.__setattr__(layer, "conv_general_dilated", convolve)
    plain_dense = type(layer) is nn.Dense and layer.dot_general is None
    if context.method_name == "__call__" and plain_dense and kernels.path != "xla":
        object.__setattr__(layer, "dot_general", _multiply)
    return method(*args, **kwargs)


def _convolve(
    kernels: Kernels, x: jax.Array, kernel: jax.Array, strides: Any, padding: Any, **options: Any
) -> jax.Array:
    dilations = [*(options["lhs_dilation"] or ()), *(options["rhs_dilation"] or ())]
    square = kernel.ndim == 4 and kernel.shape[0] == kernel.shape[1] and len(set(strides)) == 1
    plain = options["feature_group_count"] == 1 and set(dilations) <= {1}
    if not (square and plain and x.dtype == jnp.float32):
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)
    if isinstance(padding, str):
        padding = jax.lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    margins = [(before, after, 0) for before, after in [(0, 0), *padding, (0, 0)]]
    x = jax.lax.pad(x, jnp.float32(0), margins)
    return kernels.conv(x, kernel, strides[0], padding=0)


def _multiply(x: jax.Array, kernel: jax.Array, dimensions: Any, **options: Any) -> jax.Array:
    if x.ndim == 2:
        return portable.matmul(x, kernel)
    return jax.lax.dot_general(x, kernel, dimensions, **options)
