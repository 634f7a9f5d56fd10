"""How the other snakes choose: avoid the wall, avoid snakes, hunt, or else forage."""

import jax
import jax.numpy as jnp
import numpy as np

from envs.slither.options import SlitherOptions
from envs.slither.snakes import (
    FIRST_BOOST,
    TURNS,
    Arena,
    apart,
    norm,
    place_of_least,
    squared,
    turned,
    unit,
)
from jaxrl.backend.hashed_random import uniform, whole

WALL_FEAR, SNAKE_FEAR, HUNTING_RANGE, LEAD, ALIGNED = 400, 150, 800, 150, 0.3
HARD_LEFT, HARD_RIGHT = 9, 10


def choose_actions(key: jax.Array, arena: Arena, options: SlitherOptions) -> jax.Array:
    """For every snake. The agent's own is what a forager would do in its place."""
    heads, facing = apart((arena.heads, unit(arena.heading)))
    number = np.arange(options.opponents + 1)
    careless, wanders, any_action = uniform(key, (3, len(number)))

    def bearing(targets: jax.Array) -> jax.Array:
        return jnp.arctan2(*turned(targets - heads, facing))

    def nearest_turn(wanted: jax.Array, first: int = 0, last: int = FIRST_BOOST) -> jax.Array:
        return first + abs(wanted[:, None] - TURNS[first:last]).argmin(axis=1)

    pellet = place_of_least(squared(arena.pellets[:, None] - heads[:, :, None]))
    action = nearest_turn(bearing(arena.food[:, pellet]))
    action = jnp.where(wanders < options.wandering, whole(any_action, 0, len(TURNS) - 1), action)

    to_prey = bearing(heads[:, :1] + LEAD * facing[:, :1])
    chase = jnp.where(
        abs(to_prey) < ALIGNED,
        nearest_turn(to_prey, FIRST_BOOST, len(TURNS)),
        nearest_turn(to_prey),
    )
    hunts = (
        (number > 0) & (number <= options.hunters) & (norm(heads - heads[:, :1]) < HUNTING_RANGE)
    )
    action = jnp.where(hunts, chase, action)

    bodies = apart(arena.bodies.reshape(2, -1))
    offsets = bodies[:, None] - heads[:, :, None]
    gaps, ahead = (
        squared(offsets),
        offsets[0] * facing[0, :, None] + offsets[1] * facing[1, :, None],
    )
    of_another = number[:, None] != number.repeat(arena.trail.shape[-1]).astype(np.int32)
    # Within 60 degrees of straight ahead.
    gaps = jnp.where(of_another & (ahead > 0) & (4 * ahead**2 >= gaps), gaps, 1e15)
    threat = place_of_least(gaps)
    right, forward = turned(bodies[:, threat] - heads, facing)
    in_the_way = (
        (threat // arena.trail.shape[-1] != number) & (forward > 0) & (3 * forward**2 >= right**2)
    )
    swerves = (
        in_the_way & (right**2 + forward**2 < SNAKE_FEAR**2) & (careless >= options.carelessness)
    )
    action = jnp.where(swerves, jnp.where(right > 0, HARD_LEFT, HARD_RIGHT), action)

    near_wall = options.arena_radius - norm(heads) < WALL_FEAR
    return jnp.where(near_wall, nearest_turn(bearing(0 * heads)), action)
