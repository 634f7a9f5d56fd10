"""Fire and smoke: one step of the automaton."""

import jax
import jax.numpy as jnp

from envs.pyre import grid
from envs.pyre.world import SPARK, World

BURNING, GROWTH, BURN_STEPS = 0.3, 0.15, 5
DOOR_IGNITION, SMOKE_FLOW, DOOR_SMOKE_FLOW, SMOKE_MADE = 0.15, 0.2, 0.08, 0.3
# An exit's fire comes within rounding of 1: just under it in the reference's float64.
ROUNDING = 1e-5


def ignition_chance(world: World) -> jax.Array:
    conditions, spared = world.conditions, jnp.ones_like(world.fire)
    base = conditions.spread * (1 - conditions.humidity) * world.building.fuel
    base *= jnp.where(world.cell == grid.CLOSED_DOOR, DOOR_IGNITION, 1)
    for toward, fire in zip(grid.DIRECTIONS, grid.neighbours(world.fire), strict=True):
        against = (toward * conditions.wind).sum()
        gust = jnp.where(against < 0, 2, jnp.where(against > 0, 0.5, 1))
        spared *= 1 - jnp.minimum(1, base * gust) * (fire >= BURNING)
    return jnp.where(grid.is_solid(world.cell) | (world.fire > 0), 0, 1 - spared)


def burn(world: World, ignited: jax.Array) -> World:
    alight = (world.fire > 0) & ~grid.is_solid(world.cell)
    timer = world.timer + (alight & (world.fire >= BURNING))
    grown = world.fire + alight * GROWTH * world.building.fuel
    out = alight & (timer >= BURN_STEPS) & (grown > 1 + ROUNDING)
    remains = jnp.where(grid.is_door(world.cell), grid.FLOOR, grid.OBSTACLE).astype(jnp.int8)
    world = world._replace(
        cell=jnp.where(out, remains, world.cell),
        fire=jnp.where(out, 0, jnp.where(ignited, SPARK, jnp.minimum(1, grown))),
        timer=jnp.where(out, 0, timer),
    )
    return world._replace(smoke=_smoke(world))


def _smoke(world: World) -> jax.Array:
    """The reference sweeps the grid in place, so smoke from the north and west is vented sooner."""
    solid, smoke = grid.is_solid(world.cell), world.smoke
    flow = jnp.where(world.cell == grid.CLOSED_DOOR, DOOR_SMOKE_FLOW, SMOKE_FLOW)
    north, south, west, east = (
        flow * jnp.maximum(0, beside - smoke)
        for beside in grid.neighbours(jnp.where(solid, 0, smoke))
    )
    early = jnp.minimum(1, smoke + jnp.where(world.fire >= BURNING, SMOKE_MADE, north + west))
    late = jnp.minimum(1, jnp.maximum(0, early - world.building.vent) + east + south)
    return jnp.where(solid, smoke, late)
