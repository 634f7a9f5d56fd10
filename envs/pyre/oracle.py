"""A baseline that knows the map and ignores the fire."""

import jax
import jax.numpy as jnp

from envs.pyre import grid
from envs.pyre.rules import OPEN, WAIT
from envs.pyre.world import World


def shortest_path_action(world: World) -> jax.Array:
    beside = world.position + grid.DIRECTIONS
    types = grid.at(world.cell, beside, grid.WALL)
    distances = jnp.where(grid.is_solid(types), grid.NO_PATH, world.distances_to_exit(beside)[0])
    best = distances.argmin()
    slots = (world.building.doors == beside[best]).all(axis=-1)
    open_it = jnp.where(slots.any(), OPEN + slots.argmax(), WAIT)
    action = jnp.where(types[best] == grid.CLOSED_DOOR, open_it, best)
    return jnp.where(distances[best] < grid.NO_PATH, action, WAIT)
