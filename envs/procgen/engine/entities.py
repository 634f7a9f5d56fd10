"""Tables of boxes that move, in the order in which they were made. Up is positive."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

TYPES = {
    **dict.fromkeys(("alive", "mirrored", "doomed"), "bool"),
    **dict.fromkeys(("kind", "picture", "age", "health", "timer"), "int32"),
}


class Entities(NamedTuple):
    """One entity, or an array of them. A game leaves out the columns that it does not use."""

    alive: Any = None
    x: Any = None
    y: Any = None
    rx: Any = None
    """Half of the width."""
    ry: Any = None
    vx: Any = None
    vy: Any = None
    kind: Any = None
    picture: Any = None
    mirrored: Any = None
    rotation: Any = None
    """Of its picture, in radians clockwise. Its box does not turn."""
    opacity: Any = None
    age: Any = None
    health: Any = None
    timer: Any = None
    doomed: Any = None
    """It goes at the next clearing, and until then is still there."""

    @classmethod
    def of(cls, alive: Any = True, **columns: Any) -> "Entities":
        """Broadcasts the columns, and gives each its type."""
        columns = {name: x for name, x in columns.items() if x is not None} | {"alive": alive}
        typed = (jnp.asarray(x, TYPES.get(name, "float32")) for name, x in columns.items())
        return cls(**dict(zip(columns, jnp.broadcast_arrays(*typed), strict=True)))

    @classmethod
    def empty(cls, capacity: int, *columns: str) -> "Entities":
        return cls.of(jnp.zeros(capacity, bool), **dict.fromkeys(columns, 0))

    def new(self, alive: Any = True, **columns: Any) -> "Entities":
        """Entities that can join this table. Columns that are not given are 0, or opaque."""
        zeros = {name: 0 for name, x in self._asdict().items() if x is not None and name != "alive"}
        opaque = {} if self.opacity is None else {"opacity": 1}
        return Entities.of(alive, **zeros | opaque | columns)

    def map(self, function: Callable[..., Any], *others: "Entities") -> "Entities":
        return jax.tree.map(function, self, *others)

    def reversed(self) -> "Entities":
        return self.map(lambda column: column[::-1])

    def facing(self, dx: Any, dy: Any, offset: Any = 0.0) -> "Entities":
        """Turned to point along a direction, unless that is none."""
        turned = offset - jnp.arctan2(dy, dx)
        return self._replace(rotation=jnp.where((dx != 0) | (dy != 0), turned, self.rotation))

    def at(self, index: Any) -> "Entities":
        return jax.tree.map(lambda column: jnp.asarray(column).at[index].get(mode="clip"), self)

    def flat(self) -> "Entities":
        return jax.tree.map(jnp.ravel, self)

    def only(self, condition: Any) -> "Entities":
        return self._replace(alive=self.alive & condition)

    def drifted(self) -> "Entities":
        return self._replace(x=self.x + self.vx, y=self.y + self.vy)

    def touches(self, other: "Entities", margin: ArrayLike = 0.0) -> jax.Array:
        across = abs(self.x - other.x) < self.rx + other.rx + margin
        return (
            self.alive
            & other.alive
            & across
            & (abs(self.y - other.y) < self.ry + other.ry + margin)
        )

    def within(self, side: float) -> jax.Array:
        """Whether any of it is in a square world."""
        across = (self.x + self.rx >= 0) & (self.x - self.rx <= side)
        return across & (self.y + self.ry >= 0) & (self.y - self.ry <= side)

    def newest_first(self, limit: int) -> tuple["Entities", jax.Array, jax.Array]:
        """Up to `limit` of the living, their rows or -1, and how many more there are."""
        from_the_end, count = first_rows(self.alive[::-1], limit)
        rows = len(self.alive) - 1 - from_the_end
        return self.at(rows)._replace(alive=rows >= 0), rows, jnp.maximum(count - limit, 0)

    def joined_by(self, *newcomers: "Entities") -> tuple["Entities", jax.Array]:
        """The living of them all, in order, and how many of those the table had no room for."""
        everyone = end_to_end(self, *newcomers)
        rows, count = first_rows(everyone.alive, capacity := len(self.alive))
        table = everyone.at(rows)._replace(alive=jnp.arange(capacity) < count)
        return table, jnp.maximum(count - capacity, 0)


def end_to_end(*tables: Entities) -> Entities:
    return jax.tree.map(lambda *columns: jnp.concatenate(columns), *(x.flat() for x in tables))


def side_by_side(*tables: Entities) -> Entities:
    """A new last axis, so that the tables take turns once it is flat."""
    return jax.tree.map(lambda *columns: jnp.stack(jnp.broadcast_arrays(*columns), -1), *tables)


def first_rows(mask: jax.Array, limit: int) -> tuple[jax.Array, jax.Array]:
    """The first `limit` indices at which `mask` holds, then its length; and how many hold."""
    ranks, indices = mask.cumsum(dtype=jnp.int32), jnp.arange(len(mask), dtype=jnp.int32)
    rows = jnp.full(limit, len(mask), jnp.int32)
    return rows.at[jnp.where(mask, ranks - 1, limit)].set(indices, mode="drop"), ranks[-1]


def last_row(mask: jax.Array) -> jax.Array:
    """Along the last axis, or -1. Collisions are looked for from the newest entity back."""
    return jnp.where(mask, jnp.arange(mask.shape[-1], dtype=jnp.int32), -1).max(-1)


def choose(condition: jax.Array, then: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), then, otherwise)
