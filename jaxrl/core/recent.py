"""The last so many episodes' statistics, inside a compiled program."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Recent(NamedTuple):
    values: jax.Array
    """[episode, statistic], the newest last."""
    held: jax.Array

    @classmethod
    def none(cls, room: int, statistics: int) -> "Recent":
        return cls(jnp.zeros((room, statistics)), jnp.int32(0))

    def add(self, ended: jax.Array, *statistics: jax.Array) -> "Recent":
        """Takes [time, environment] arrays, of which only the places where `ended` count."""
        room, ended = len(self.values), ended.ravel()
        new, places = ended.sum(), ended.cumsum() - 1 + room - ended.sum()
        rows = jnp.stack([x.ravel() for x in statistics], axis=-1).astype(jnp.float32)
        shifted = jnp.roll(self.values, -new, axis=0)
        values = shifted.at[jnp.where(ended & (places >= 0), places, room)].set(rows, mode="drop")
        return Recent(values, jnp.minimum(self.held + new, room))

    def means(self, last: jax.Array | int) -> jax.Array:
        """Over the `last` episodes, or as many as there are."""
        count = jnp.minimum(last, self.held)
        inside = np.arange(len(self.values))[::-1, None] < count
        return jnp.where(inside, self.values, 0).sum(axis=0) / jnp.maximum(count, 1)
