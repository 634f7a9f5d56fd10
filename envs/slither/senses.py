"""What the agent knows of the arena: its surroundings, and the 99 sector values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.slither.snakes import FAR, Arena, apart, greatest, least, norm, turned, unit

SECTORS, RANGE, NEARBY, USUAL_SPEED = 24, 2000, 1200, 5.7
FOOD, OBSTACLE, KIND, APPROACH = (slice(i * SECTORS, (i + 1) * SECTORS) for i in range(4))
WALL_DISTANCE = 4 * SECTORS
EMPTY = np.array([0] * 48 + [-1] * 24 + [0] * 27, np.float32)
# Clockwise from straight ahead, as (right, ahead). Rounded, so that the axes are exact.
_EDGES, _MIDDLES = (
    np.array([np.sin(angles), np.cos(angles)], np.float32).round(7)
    for angles in (np.radians(15 * (np.arange(SECTORS) + shift)) for shift in (0, 0.5))
)


class View(NamedTuple):
    """Points as the agent has them: to its right, and ahead."""

    food: jax.Array
    trail: jax.Array
    centre: jax.Array
    """Of the arena."""

    @classmethod
    def of(cls, arena: Arena) -> "View":
        head, facing = apart((arena.heads[:, 0], unit(arena.heading[0])))
        offsets = arena.pellets - head[:, None], arena.trail - head[:, None, None], -head
        return cls(*apart([turned(offset, facing) for offset in offsets]))


class Surroundings(NamedTuple):
    """What rewards go by."""

    food_distance: jax.Array
    enemy_distance: jax.Array
    wall_distance: jax.Array
    food_nearby: jax.Array


def surroundings(arena: Arena, view: View, radius: float) -> Surroundings:
    to_food, to_enemy = norm(view.food), jnp.where(arena.in_body, norm(view.trail), FAR)[1:]
    nearby = jnp.where(to_food <= NEARBY, arena.food_size, 0).astype(jnp.int32).sum()
    return Surroundings(least(to_food), least(to_enemy.ravel()), radius - norm(view.centre), nearby)


def sector_values(arena: Arena, view: View, radius: float) -> jax.Array:
    food = _best_in_sectors(
        view.food, _closeness(norm(view.food)) * jnp.minimum(arena.food_size / 2, 3)
    )
    enemies = view.trail[:, 1:]
    closeness = _closeness(norm(enemies) - arena.body_radius[1:, None]) * arena.in_body[1:]
    body = _best_in_sectors(enemies.reshape(2, -1), closeness.ravel())
    toward_centre = view.centre[0] * _MIDDLES[0] + view.centre[1] * _MIDDLES[1]
    half_chord = jnp.sqrt(jnp.maximum(0, toward_centre**2 + radius**2 - norm(view.centre) ** 2))
    obstacle = jnp.maximum(body, _closeness(toward_centre + half_chord))

    heads = enemies[:, :, 0]
    takes_it = _in_sectors(heads) & (closeness[:, 0] >= obstacle[:, None]) & (obstacle[:, None] > 0)
    velocity = arena.speed / USUAL_SPEED * unit(arena.heading - arena.heading[0])[::-1]
    closing = -((velocity[:, 1:] - velocity[:, :1]) * heads).sum(axis=0) / jnp.maximum(
        norm(heads), 1e-6
    )
    is_head = takes_it.any(axis=1)
    approach = jnp.where(is_head, jnp.clip(closing, -1, 1)[takes_it.argmax(axis=1)], 0)
    own = jnp.array(
        [(radius - norm(view.centre)) / RANGE, arena.length[0] / 500, arena.speed[0] / 20]
    )
    kind = jnp.where(obstacle > 0, is_head, -1)
    return jnp.concatenate([food, obstacle, kind, approach, jnp.minimum(1, own)])


def _closeness(distance: jax.Array) -> jax.Array:
    return jnp.clip(1 - distance / RANGE, 0, 1)


def _in_sectors(points: jax.Array) -> jax.Array:
    """[sector, point]: at or past its first edge, and short of the next."""

    def past(edges: np.ndarray) -> jax.Array:
        return points[0] * edges[1, :, None] >= points[1] * edges[0, :, None]

    return past(_EDGES) & ~past(np.roll(_EDGES, -1, axis=1))


def _best_in_sectors(points: jax.Array, values: jax.Array) -> jax.Array:
    return greatest(jnp.where(_in_sectors(points), apart(values), 0))
