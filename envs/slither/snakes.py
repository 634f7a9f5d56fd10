"""The arena's state, and its geometry. A point is a first axis of x and y, and y points down."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.backend.platforms import cpu_barrier

TURNS = np.array(
    [0, -0.18, 0.18, -0.35, 0.35, -0.61, 0.61, -0.96, 0.96, -1.57, 1.57, 0, -0.18, 0.18], np.float32
)
FIRST_BOOST = 11
SEGMENTS, START_MASS, MOST_MASS, WIDTH = 64, 10.0, 500.0, 29.0
FAR = 1e6
# XLA would fuse a small array's arithmetic into a large one's, and redo it for every element.
apart = cpu_barrier


class Arena(NamedTuple):
    """Snake 0 is the agent."""

    trail: Any
    """[2, snake, segment]: each head's last positions, the newest first."""
    heading: Any
    mass: Any
    speed: Any
    food: Any
    """[2, pellet]: the ordinary pellets, and then the remains."""
    food_size: Any
    """1, or 10 for remains; 0 for an empty place."""
    next_remains: Any

    @property
    def heads(self) -> jax.Array:
        return self.trail[:, :, 0]

    @property
    def length(self) -> jax.Array:
        return jnp.floor(self.mass)

    @property
    def body_radius(self) -> jax.Array:
        return WIDTH / 2 * jnp.minimum(2, 1 + (self.length - START_MASS) / 200)

    @property
    def head_radius(self) -> jax.Array:
        return 1.2 * self.body_radius

    @property
    def in_body(self) -> jax.Array:
        return self.length[:, None] > jnp.arange(SEGMENTS)

    @property
    def bodies(self) -> jax.Array:
        """The trail, with what is no longer body put far away."""
        return apart(jnp.where(self.in_body, self.trail, FAR))

    @property
    def pellets(self) -> jax.Array:
        return apart(jnp.where(self.food_size > 0, self.food, FAR))


def unit(angle: Any) -> jax.Array:
    return apart(jnp.stack([jnp.cos(angle), jnp.sin(angle)]))


def squared(offset: Any) -> jax.Array:
    return offset[0] ** 2 + offset[1] ** 2


def norm(offset: Any) -> jax.Array:
    return jnp.sqrt(squared(offset))


def turned(offset: Any, facing: Any) -> jax.Array:
    """How far to the right and how far ahead, for one who faces along a unit vector."""
    (x, y), (cos, sin) = offset, facing
    return jnp.stack([y * cos - x * sin, x * cos + y * sin])


def in_disc(shares: jax.Array, radius: float) -> jax.Array:
    """Uniform points, from a first axis of two uniform numbers."""
    return radius * jnp.sqrt(shares[0]) * unit(2 * np.pi * shares[1])


def least(values: jax.Array) -> jax.Array:
    """The minimum over the last axis, of values that are not negative."""
    return _folded(values.view(jnp.int32), jnp.minimum).min(axis=-1).view(jnp.float32)


def greatest(values: jax.Array) -> jax.Array:
    return _folded(values.view(jnp.int32), jnp.maximum).max(axis=-1).view(jnp.float32)


def place_of_least(values: jax.Array) -> jax.Array:
    """Nearly `argmin`, at `least`'s speed: the place takes over a value's lowest bits."""
    places = np.arange(values.shape[-1], dtype=np.int32)
    low_bits = (1 << int(places[-1]).bit_length()) - 1
    return _folded(values.view(jnp.int32) & ~low_bits | places, jnp.minimum).min(axis=-1) & low_bits


def _folded(values: jax.Array, better: Callable[..., jax.Array]) -> jax.Array:
    """A shorter last axis with the same best value. XLA vectorises this, but no long reduction."""
    while values.shape[-1] > 16 and values.shape[-1] % 4 == 0:
        values = apart(functools.reduce(better, jnp.split(values, 4, axis=-1)))
    return values
