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
    """`function`, traced now for arguments like `example` and compiled in the background."""

    def __init__(
        self, function: Callable[..., Any], *example: Any, donate: int | None = None
    ) -> None:
        lowered = jax.jit(function, donate_argnums=donate).lower(*example)
        self.output_shapes = lowered.out_info
        options: Any = CPU_OPTIONS if jax.default_backend() == "cpu" else None
        self._compiled = _compilers.submit(lowered.compile, options)

    def wait(self) -> None:
        self._compiled.result()

    def __call__(self, *args: Any) -> Any:
        return self._compiled.result()(*args)
