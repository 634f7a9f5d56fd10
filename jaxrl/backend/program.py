"""Ahead-of-time compilation, so that it is timed apart and programs compile side by side."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.sharding import NamedSharding, PartitionSpec

from jaxrl.backend.platforms import exact_products

# Worth about 15% on small networks: wider vectors, and an order of work that stays in cache.
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# No atomic sums, and no choice of kernels by timing them.
REPEATABLE_GPU_OPTIONS = {
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_autotune_level": 0,
    # XLA reads what earlier runs timed before it asks whether timing is off.
    "xla_gpu_per_fusion_autotune_cache_dir": "",
}
# A larger constant, such as a game's art, is passed in: compiling would copy it many times over.
LARGEST_CONSTANT_BYTES = 2**22

_compilers = ThreadPoolExecutor(max_workers=3, thread_name_prefix="compile")
_repeatable = contextvars.ContextVar("repeatable", default=False)


@contextlib.contextmanager
def repeatable(wanted: bool) -> Iterator[None]:
    """Programs that are made in here give the same bits every time, on a GPU too."""
    token = _repeatable.set(wanted)
    try:
        yield
    finally:
        _repeatable.reset(token)


class Program:
    """`function`, traced now for arguments like `example` and compiled in the background.

    `shardings` are those of the arguments and of the results; without them it runs on one device.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *example: Any,
        donate: int | tuple[int, ...] | None = None,
        shardings: Any = None,
        runs_once: bool = False,
    ) -> None:
        placed, platform = {}, jax.default_backend()
        if shardings:
            placed = {"in_shardings": shardings[0], "out_shardings": shardings[1]}
            platform = next(iter(jax.tree.leaves(shardings)[0].device_set)).platform
        jitted = jax.jit(function, donate_argnums=donate, **placed)
        self.name = function.__name__.strip("_")
        example = jax.tree.map(_unplaced, example)
        with exact_products():
            self.traced = jitted.trace(*example)
        self._large = [x for x in self.traced.jaxpr.consts if _is_large(x)]
        self._everywhere = shardings and _replicated(jax.tree.leaves(shardings)[0])
        if self._large:
            if shardings:
                placed["in_shardings"] = (*shardings[0], self._everywhere)
            opened = jax.jit(_taking_constants(self.traced), donate_argnums=donate, **placed)
            self.traced = opened.trace(*example, jax.tree.map(_unplaced, self._large))
        lowered = self.traced.lower()
        self.output_shapes = lowered.out_info
        options: Any = None
        if platform == "cpu":
            options = {"xla_backend_optimization_level": 0} if runs_once else CPU_OPTIONS
        elif platform == "gpu" and _repeatable.get():
            options = REPEATABLE_GPU_OPTIONS
        self._compiled = _compilers.submit(lowered.compile, options)

    def wait(self) -> jax.stages.Compiled:
        return self._compiled.result()

    def memory_bytes(self) -> int:
        """On each device: arguments, results and scratch, with donated buffers counted once."""
        sizes: Any = self.wait().memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return held + sizes.temp_size_in_bytes

    def __call__(self, *args: Any) -> Any:
        return self._compiled.result()(*args, *self._constants)

    @functools.cached_property
    def _constants(self) -> tuple[Any, ...]:
        """Placed on the first call, so that a program compiles for a device that is not there."""
        return ([_on_devices(x, self._everywhere) for x in self._large],) if self._large else ()


def _is_large(constant: Any) -> bool:
    return constant.size * constant.dtype.itemsize > LARGEST_CONSTANT_BYTES


def _taking_constants(traced: jax.stages.Traced) -> Callable[..., Any]:
    """The same function, with a list of its large constants as a last argument."""
    closed, results = traced.jaxpr, jax.tree.structure(traced.out_info)

    def function(*args: Any) -> Any:
        large = iter(args[-1])
        constants = [next(large) if _is_large(x) else x for x in closed.consts]
        evaluate = jaxpr_as_fun(ClosedJaxpr(closed.jaxpr, constants))
        return jax.tree.unflatten(results, evaluate(*jax.tree.leaves(args[:-1])))

    function.__name__ = traced.fun_name
    return function


def _replicated(like: Any) -> Any:
    return NamedSharding(like.mesh, PartitionSpec()) if isinstance(like, NamedSharding) else like


def _on_devices(array: Any, sharding: Any) -> jax.Array:
    if not sharding or len(sharding.device_set) == 1:
        return jax.device_put(array, sharding)
    return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)


def _unplaced(x: Any) -> Any:
    if not isinstance(x, jax.Array | jax.ShapeDtypeStruct):
        return x
    return jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=getattr(x, "weak_type", False))
