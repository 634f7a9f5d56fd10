"""Any Flax recurrent cell as a policy's memory.

Its carry is kept as one vector, less the initial carry. So zeros start an episode, as for the LSTM.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrl.support.errors import UserError
from jaxrl.support.references import resolve


def make_cell(reference: str, size: int) -> Any:
    cls = resolve(reference)
    if not (
        isinstance(cls, type) and issubclass(cls, nn.Module) and hasattr(cls, "initialize_carry")
    ):
        raise UserError(f"memory must be a Flax recurrent cell, and {reference} is not one.")
    try:
        return cls(features=size, parent=None)
    except TypeError:
        raise UserError(
            f"{cls.__name__} needs a field `features`, and defaults for all others."
        ) from None


def first_carry(cell: Any) -> tuple[jax.Array, Any]:
    """One episode's as a vector, and the function that turns such a vector back."""
    return ravel_pytree(cell.initialize_carry(jax.random.key(0), (cell.features,)))


class Recurrent(nn.Module):
    cell: nn.Module

    @nn.compact
    def __call__(self, x: jax.Array, memory: jax.Array, ended: Any) -> tuple[jax.Array, jax.Array]:
        """`memory` has a row for each sequence, and `x` holds those sequences one after another."""
        (first, unravel), count = first_carry(self.cell), len(memory)

        def step(cell: Any, memory: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
            carry, output = cell(jax.vmap(unravel)(memory + first), row[0])
            after = jax.vmap(lambda one: ravel_pytree(one)[0])(carry) - first
            return jnp.where(row[1], 0, after).astype(memory.dtype), output

        ended = jnp.zeros(len(x), bool) if ended is None else ended
        rows = [r.reshape(count, len(x) // count, -1) for r in (x, ended)]
        shared: Any = {"variable_broadcast": True, "split_rngs": {"params": False}}
        memory, outputs = nn.scan(step, in_axes=1, out_axes=1, **shared)(self.cell, memory, rows)
        return outputs.reshape(len(x), -1), memory
