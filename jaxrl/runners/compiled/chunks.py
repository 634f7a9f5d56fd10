"""Several updates as one program, whose metrics reach the host as one array."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.experience import Metrics
from jaxrl.runners.state import TrainState

MOST_UPDATES = 256
TABLE_WORDS = 2**18


@dataclasses.dataclass
class Chunk:
    """Updates that may still be running."""

    read: Callable[[], tuple[list[Metrics], bool]]
    """Waits for them. Returns each one's metrics, and whether the last of them halted."""
    halted: Any = False
    """The same flag, still on the device, for the chunk that follows."""


class MetricTable:
    """A row of 32-bit words for each update, after two words that say how the chunk ended."""

    def __init__(self, shapes: Metrics) -> None:
        self._shapes = jax.tree.leaves(shapes)
        self._structure: Any = jax.tree.structure(shapes)
        sizes = [math.prod(x.shape) * _carrier(x.dtype).itemsize // 4 for x in self._shapes]
        self._edges = np.cumsum(sizes)
        self.rows = int(np.clip(TABLE_WORDS // self._edges[-1], 1, MOST_UPDATES))

    def empty(self) -> jax.Array:
        return jnp.zeros((self.rows, self._edges[-1]), jnp.uint32)

    def row(self, metrics: Metrics) -> jax.Array:
        def words(x: jax.Array) -> jax.Array:
            return jax.lax.bitcast_convert_type(x.astype(_carrier(x.dtype)), jnp.uint32).ravel()

        return jnp.concatenate([words(jnp.asarray(x)) for x in jax.tree.leaves(metrics)])

    def pack(self, table: jax.Array, count: jax.Array, halted: jax.Array) -> jax.Array:
        return jnp.concatenate([jnp.array([count, halted], jnp.uint32), table.ravel()])

    def unpack(self, packed: np.ndarray) -> tuple[list[Metrics], bool]:
        count, halted = packed[:2].tolist()
        table = packed[2:].reshape(self.rows, -1)[:count]
        columns = [
            words.copy().view(_carrier(x.dtype)).astype(x.dtype).reshape(count, *x.shape)
            for words, x in zip(np.split(table, self._edges[:-1], 1), self._shapes, strict=True)
        ]
        return [self._structure.unflatten(row) for row in zip(*columns, strict=True)], bool(halted)


def _carrier(dtype: Any) -> np.dtype:
    """A type of whole words that holds every value of `dtype`."""
    if np.dtype(dtype).itemsize >= 4:
        return np.dtype(dtype)
    return np.dtype(np.float32 if jnp.issubdtype(dtype, jnp.floating) else np.int32)


def run_chunk(
    step: Callable[[TrainState], tuple[TrainState, Metrics]],
    table: MetricTable,
    state: TrainState,
    count: jax.Array,
    learning: jax.Array,
    halted: jax.Array,
) -> tuple[TrainState, jax.Array, jax.Array]:
    """The state after at most `count` updates, the packed table, and whether it halted.

    It halts where the host must see the state: when a seed that is still `learning` fails, or
    reaches a milestone. After one that `halted` it does nothing, so it is safe to queue.

    The count is an input, so every length is one program, and rounds alike.
    """

    def one_update(carry: Any) -> Any:
        state, rows, done, _ = carry
        state, metrics = step(state)
        news = ~metrics["finite"] | metrics.get("milestone", False) | metrics.get("finished", False)
        return state, rows.at[done].set(table.row(metrics)), done + 1, (news & learning).any()

    first = state, table.empty(), jnp.int32(0), halted
    state, rows, done, halted = jax.lax.while_loop(
        lambda carry: (carry[2] < count) & ~carry[3], one_update, first
    )
    return state, table.pack(rows, done, halted), halted
