"""One layer of long short-term memory (Hochreiter and Schmidhuber, 1997)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.kernels.paths import Kernels


class LSTM(nn.Module):
    """Unlike Flax's cell, it multiplies all steps' inputs at once, outside the loop over time."""

    kernels: Kernels

    @nn.compact
    def __call__(
        self, x: jax.Array, memory: jax.Array, ended: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        """`memory` is [sequence, 2, size], and `x` holds those sequences one after another.

        After a step that `ended`, its sequence starts from zeros.
        """
        count, _, size = memory.shape

        def weights(name: str, *rows: int) -> jax.Array:
            def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
                return jax.random.uniform(key, shape, minval=-1) / size**0.5

            return self.param(name, uniform, (*rows, 4 * size))

        driven = self.kernels.matmul(x, weights("kernel", x.shape[1])) + weights("bias")
        recurrent = weights("recurrent_kernel", size)

        def step(state: Any, row: Any) -> tuple[Any, jax.Array]:
            (hidden, cell), (drive, last) = state, row
            enter, keep, candidate, leave = jnp.split(drive + hidden @ recurrent, 4, axis=1)
            cell = nn.sigmoid(keep) * cell + nn.sigmoid(enter) * jnp.tanh(candidate)
            hidden = nn.sigmoid(leave) * jnp.tanh(cell)
            return (jnp.where(last, 0, hidden), jnp.where(last, 0, cell)), hidden

        ended = jnp.zeros(len(x), bool) if ended is None else ended
        rows = [r.reshape(count, len(x) // count, -1).swapaxes(0, 1) for r in (driven, ended)]
        state, outputs = jax.lax.scan(step, (memory[:, 0], memory[:, 1]), rows)
        return outputs.swapaxes(0, 1).reshape(len(x), size), jnp.stack(state, axis=1)
