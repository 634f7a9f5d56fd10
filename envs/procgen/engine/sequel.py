"""Sequential levels, in which a win leads to another level and the episode goes on."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.backend.platforms import in_32_bits

LEVEL_STRIDE = 997
# Of a batch, how many levels are made at a time.
SHARE = 1 / 32


class SequentialState(NamedTuple):
    """A `State`, whose level and time are those of the level being played, and a count."""

    game: Any
    generator: jax.Array
    level: jax.Array
    time: jax.Array
    overflow: jax.Array
    levels_won: jax.Array


def after(state: Any, won: jax.Array, start: Callable[[Any], Any], kept: tuple[str, ...]) -> Any:
    """`state`, or if it has won the next level's, whose game takes over the fields in `kept`."""

    @jax.jit  # So that it is traced once, however many times it is batched.
    def following(state: SequentialState) -> SequentialState:
        new = start(state.level + LEVEL_STRIDE)  # Past 2^31 it wraps, as the original's does.
        new = new._replace(
            game=new.game._replace(**{name: getattr(state.game, name) for name in kept}),
            overflow=state.overflow + new.overflow,
            levels_won=state.levels_won + 1,
        )
        return jax.tree.map(lambda x, like: x.astype(like.dtype), new, state)

    batch_of_one = jax.tree.map(lambda x: x[None], (state, won))
    return jax.tree.map(lambda x: x[0], _only_where(following)(*batch_of_one))


def _only_where(function: Callable[[Any], Any]) -> Callable[[Any, jax.Array], Any]:
    """Applies `function` to the chosen rows of a batch, and spends nothing if there are none.

    Under `vmap` a `cond` would run it for every row on every step. Here a `vmap` adds rows.
    """

    @jax.custom_batching.custom_vmap
    def apply(rows: Any, chosen: jax.Array) -> Any:
        def a_few(carry: Any) -> Any:
            rows, waiting = carry
            count = math.ceil(SHARE * len(waiting))
            (which,) = jnp.nonzero(waiting, size=count, fill_value=len(waiting))
            new = jax.vmap(function)(jax.tree.map(lambda x: x.at[which].get(mode="clip"), rows))
            rows = jax.tree.map(lambda x, y: x.at[which].set(y, mode="drop"), rows, new)
            return rows, waiting.at[which].set(False, mode="drop")

        return jax.lax.while_loop(lambda carry: carry[1].any(), a_few, (rows, chosen))[0]

    @apply.def_vmap
    @in_32_bits
    def apply_to_more(size: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        def flat(x: jax.Array, is_batched: bool) -> jax.Array:
            return jax.lax.collapse(x if is_batched else jax.lax.broadcast(x, (size,)), 0, 2)

        rows = apply(*jax.tree.map(flat, arguments, tuple(batched)))
        rows = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), rows)
        return rows, jax.tree.map(lambda _: True, rows)

    return apply
