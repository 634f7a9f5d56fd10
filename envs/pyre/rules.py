"""Actions, their mask, and what a step does and pays."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.pyre import grid
from envs.pyre.fire import BURNING, burn
from envs.pyre.plans import DOOR_SLOTS
from envs.pyre.world import BLOCKS_EXIT, FULL_HEALTH, World

LOOK, WAIT, OPEN, CLOSE, NUM_ACTIONS = 4, 8, 9, 25, 41
REACH = 2
SMOKE_DAMAGE, FIRE_DAMAGE, MODERATE = np.array([0, 0.5, 2, 5], np.float32), 10, 2


class Result(NamedTuple):
    reward: jax.Array
    ended: jax.Array
    closer: jax.Array
    """1 if the agent's move brought it nearer an exit, and -1 if further."""


def legal_actions(world: World, only_useful: bool) -> jax.Array:
    doors, beside = (
        world.building.doors,
        grid.at(world.cell, world.position + grid.DIRECTIONS, grid.WALL),
    )
    offered = grid.holds(world.visible, doors) & (_in_reach(world, doors) | (not only_useful))
    door_type = grid.at(world.cell, doors, grid.WALL)
    legal = [
        grid.is_walkable(beside),
        (beside != grid.WALL) & (not only_useful),
        jnp.ones(1, bool),
        offered & (door_type == grid.CLOSED_DOOR),
        offered & (door_type == grid.OPEN_DOOR),
    ]
    return jnp.where(world.active, jnp.concatenate(legal), np.arange(NUM_ACTIONS) == WAIT)


def advance(
    before: World, action: jax.Array, ignite: Callable[[World], jax.Array], farmable: bool
) -> tuple[World, Result]:
    """`ignite` chooses the cells that catch fire. `farmable` pays as the reference does."""
    world, door, closed_it = _act(before, action)
    here = world.position
    evacuated = (grid.at(world.cell, here) == grid.EXIT) & (grid.at(world.fire, here) < BLOCKS_EXIT)
    world = burn(world, ignite(world))

    smoke_level = world.smoke_level
    damage = jnp.asarray(SMOKE_DAMAGE)[smoke_level] + FIRE_DAMAGE * _burns(world, here)
    damage *= ~evacuated
    world, old_distance = world._replace(
        health=jnp.maximum(0, world.health - damage), evacuated=evacuated, t=world.t + 1
    ).surveyed(before.position)
    world = world._replace(least_distance=jnp.minimum(world.least_distance, world.distance))

    moving, closer = action < LOOK, jnp.sign(old_distance - world.distance)
    in_smoke = smoke_level >= MODERATE
    progress = 0.25 * closer
    if farmable:
        progress = (closer > 0) * (0.25 + 0.05 * ~in_smoke) - 0.15 * (closer < 0)
    in_danger = in_smoke | _burns(world, here + grid.DIRECTIONS).any()
    for_moving = progress - 0.5 * in_danger + 0.02 * ~grid.holds(world.visited, here)

    holds_fire = (door[0] >= 0) & _burns(world, door + grid.DIRECTIONS).any()
    paid = (action - CLOSE == np.arange(DOOR_SLOTS)) & ~world.door_paid
    paid &= holds_fire & (closed_it | farmable)
    ended = ~world.active | (world.t >= world.conditions.max_steps)
    reward = -0.01 - 0.02 * damage + moving * for_moving + 0.5 * paid.any() + ended * _at_end(world)
    world = world._replace(
        visited=world.visited | grid.rows_of(here), door_paid=world.door_paid | paid
    )
    return world, Result(jnp.round(reward, 4), ended, closer)


def _act(world: World, action: jax.Array) -> tuple[World, jax.Array, jax.Array]:
    """Also the door of the action's slot, and whether the action closed it."""
    target = world.position + jnp.asarray(grid.DIRECTIONS)[action % 4]
    moves = (action < LOOK) & grid.is_walkable(grid.at(world.cell, target, grid.WALL))
    door = world.building.doors[(action - OPEN) % DOOR_SLOTS]
    was = grid.at(world.cell, door, grid.WALL)
    responds = (action >= OPEN) & grid.is_door(was) & _in_reach(world, door)
    becomes = jnp.where(action < CLOSE, grid.OPEN_DOOR, grid.CLOSED_DOOR).astype(jnp.int8)
    world = world._replace(
        position=jnp.where(moves, target, world.position),
        cell=jnp.where(responds & (grid.steps_from(door) == 0), becomes, world.cell),
    )
    return world, door, responds & (was == grid.OPEN_DOOR) & (action >= CLOSE)


def _at_end(world: World) -> jax.Array:
    health, left = world.health / FULL_HEALTH, world.conditions.max_steps - world.t
    died = -10 + jnp.maximum(0, 3 - 0.5 * world.least_distance)
    timed_out = -5 - 3 * health * (world.open_exits > 0)
    return jnp.where(
        world.evacuated, 5 + 1.5 * health + 0.05 * left, jnp.where(health > 0, timed_out, died)
    )


def _burns(world: World, points: jax.Array) -> jax.Array:
    return grid.at(world.fire, points) >= BURNING


def _in_reach(world: World, points: jax.Array) -> jax.Array:
    return abs(points - world.position).sum(axis=-1) <= REACH
