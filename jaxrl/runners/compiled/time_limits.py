"""Values what would have followed a rollout's time limits, once the rollout is over.

Time is cut into windows so short that an environment meets at most one limit in each. Acting only
keeps each window's final observations, so it needs no branch and no second forward pass.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.environment import JaxEnv, Step

EARLY_TIME_LIMIT = (
    "An episode was truncated in fewer steps than the environment's steps_between_time_limits. "
    "Lower that to its shortest time limit."
)


def breaks_promise(env: JaxEnv, steps: Step) -> jax.Array:
    return jnp.any(steps.truncated & (steps.episode_length < env.steps_between_time_limits))


@dataclasses.dataclass(frozen=True)
class Windows:
    num_steps: int
    length: int

    @property
    def count(self) -> int:
        return math.ceil(self.num_steps / self.length)

    def empty(self, like: Any) -> Any:
        """[window, environment] arrays."""
        return jax.tree.map(lambda x: jnp.zeros((self.count, *x.shape), x.dtype), like)

    def keep(self, finals: Any, t: jax.Array, truncated: Any, final: Any) -> Any:
        window = t // self.length if self.count > 1 else 0

        def write(rows: jax.Array, new: jax.Array) -> jax.Array:
            if self.length > 1:
                new = _where(truncated, new, jax.lax.dynamic_index_in_dim(rows, window, 0, False))
            return jax.lax.dynamic_update_index_in_dim(rows, new, window, 0)

        return jax.tree.map(write, finals, final)

    def values(self, finals: Any, truncated: jax.Array, value: Callable[[Any], Any]) -> jax.Array:
        """[time, environment], and meaningful where `truncated`. `value` takes a row of `finals`.

        They are NaN in a window that held two limits, since one of its observations is lost.
        """
        padded = jnp.pad(truncated, [(0, -self.num_steps % self.length), (0, 0)])
        limits = padded.reshape(self.count, self.length, -1).sum(axis=1)
        if self.count == 1:
            by_window = value(jax.tree.map(lambda rows: rows[0], finals))[None]
        else:
            by_window = _value_some(finals, limits > 0, value)
        by_window = _where(limits > 1, jnp.nan, by_window)
        return by_window.repeat(self.length, axis=0)[: self.num_steps]


def _value_some(finals: Any, wanted: jax.Array, value: Callable[[Any], Any]) -> jax.Array:
    """One of each environment's at a time, for an agent may keep something for each."""
    envs = jnp.arange(wanted.shape[1])

    def value_next(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        values, waiting = carry
        window = waiting.argmax(axis=0)
        row = value(jax.tree.map(lambda rows: rows[window, envs], finals))
        now = waiting & (jnp.arange(len(waiting))[:, None] == window)
        return _where(now, row, values), waiting & ~now

    one_row = jax.eval_shape(value, jax.tree.map(lambda rows: rows[0], finals))
    start = jnp.zeros((len(wanted), *one_row.shape), one_row.dtype), wanted
    return jax.lax.while_loop(lambda carry: carry[1].any(), value_next, start)[0]


def _where(condition: jax.Array, then: Any, otherwise: jax.Array) -> jax.Array:
    """`condition` has the first axes."""
    condition = jnp.expand_dims(condition, range(condition.ndim, otherwise.ndim))
    return jnp.where(condition, then, otherwise)
