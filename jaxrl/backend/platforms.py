"""Where a CPU and an accelerator want different code. The choice is made when lowering."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

LIGHT_UNROLL = 16


def by_platform(*args: Any, cpu: Callable[..., Any], accelerator: Callable[..., Any]) -> Any:
    """Both are traced, and a program holds only its own platform's."""
    return jax.lax.platform_dependent(*args, cpu=cpu, default=accelerator)


def launches_kernels() -> bool:
    """For a choice that changes no result, but is too large to be traced both ways."""
    return jax.default_backend() == "gpu"


def cpu_barrier[Tree](tree: Tree) -> Tree:
    """Parts what a CPU's compiler would fuse badly. Elsewhere that would cost a kernel launch."""
    return by_platform(tree, cpu=jax.lax.optimization_barrier, accelerator=lambda tree: tree)


def unrolled_scan(
    body: Callable[..., Any],
    first: Any,
    rows: Any,
    reverse: bool = False,
    unroll: int | bool = True,
    on_cpu: int = 1,
) -> Any:
    """`lax.scan` for a body so small that an accelerator would spend its time launching it.

    There it is unrolled `unroll` times, or wholly, so that XLA can fuse its turns.
    """

    def scan(unroll: int | bool) -> Callable[..., Any]:
        return lambda first, rows: jax.lax.scan(body, first, rows, reverse=reverse, unroll=unroll)

    return by_platform(first, rows, cpu=scan(on_cpu), accelerator=scan(unroll))


def unrolled_loop(count: int, body: Callable[[jax.Array, Any], Any], first: Any) -> Any:
    """The same for `lax.fori_loop`."""
    return unrolled_scan(
        lambda x, turn: (body(turn, x), None), first, np.arange(count, dtype=np.int32)
    )[0]


light_scan = functools.partial(unrolled_scan, unroll=LIGHT_UNROLL)
"""For a scan over a rollout's steps."""


def select(condition: jax.Array, then: Any, otherwise: Any) -> Any:
    """One of two pytrees, with no branch: a GPU would stop and send the condition to the host."""
    return jax.tree.map(lambda a, b: jax.lax.select(condition, a, b), then, otherwise)


def repeat_if(
    due: jax.Array, count: int, body: Callable[..., Any], first: Any, cheap_to_waste: bool = True
) -> Any:
    """`count` turns of `body(index, carry)`, or none.

    If they are `cheap_to_waste`, an accelerator always takes them, and then chooses a result.
    """
    body = jax.jit(body)  # So that it is traced once.

    def skipping(first: Any) -> Any:  # Through a `cond`, XLA would copy the carry.
        return jax.lax.fori_loop(0, due * count, body, first)

    def discarding(first: Any) -> Any:
        turns = jnp.arange(count)
        return select(due, jax.lax.scan(lambda x, i: (body(i, x), None), first, turns)[0], first)

    if not cheap_to_waste:
        return skipping(first)
    return by_platform(first, cpu=skipping, accelerator=discarding)


def exact_products() -> contextlib.AbstractContextManager[Any]:
    """Traces float32 products as float32, which accelerators otherwise round to fewer bits.

    A precision that the user has set, as with `JAX_DEFAULT_MATMUL_PRECISION`, stands.
    """
    return jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest")


def in_32_bits[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For code that means float32 and int32 even where the user has turned 64-bit types on."""

    @functools.wraps(function)
    def narrow(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(False):
            return function(*args, **kwargs)

    return narrow
