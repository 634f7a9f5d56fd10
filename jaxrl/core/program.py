"""Ahead-of-time compilation, so that it is timed apart and programs compile side by side."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

# Worth about 15% on small networks: wider vectors, and an order of work that stays in cache.
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}

_compilers = ThreadPoolExecutor(max_workers=3, thread_name_prefix="compile")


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
        self.traced = jitted.trace(*jax.tree.map(_unplaced, example))
        lowered = self.traced.lower()
        self.output_shapes = lowered.out_info
        options: Any = None
        if platform == "cpu":
            options = {"xla_backend_optimization_level": 0} if runs_once else CPU_OPTIONS
        self._compiled = _compilers.submit(lowered.compile, options)

    def wait(self) -> jax.stages.Compiled:
        return self._compiled.result()

    def memory_bytes(self) -> int:
        """On each device: arguments, results and scratch, with donated buffers counted once."""
        sizes: Any = self.wait().memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return held + sizes.temp_size_in_bytes

    def __call__(self, *args: Any) -> Any:
        return self._compiled.result()(*args)


def _unplaced(x: Any) -> Any:
    if not isinstance(x, jax.Array | jax.ShapeDtypeStruct):
        return x
    return jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=getattr(x, "weak_type", False))
