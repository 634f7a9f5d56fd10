"""The state of an episode, and how one starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.pyre import grid
from envs.pyre.grid import SIDE
from envs.pyre.plans import DOOR_SLOTS, Building, Plan
from jaxrl.backend.hashed_random import uniform, whole

FULL_HEALTH, SPARK, BLOCKS_EXIT = 100.0, 0.1, 0.5
SMOKE_LEVELS = np.array([0.2, 0.5, 0.8], np.float32)
CLOSED_SHARE, FIRE_SPAWN_DISTANCE, MOST_SOURCES = 0.3, 4, 5
# Calm first.
WINDS = np.array([(x, y) for x in (0, -1, 1) for y in (0, -1, 1)], np.int32)
# For easy, medium and hard, the least and the most.
SOURCES = np.array([(1, 1), (2, 4), (3, 5)], np.int32)
SPREAD = np.array([(0.10, 0.20), (0.15, 0.40), (0.30, 0.55)], np.float32)
HUMIDITY = np.array([(0.30, 0.50), (0.10, 0.45), (0.05, 0.20)], np.float32)
WIND_NUMBERS = np.array([(0, 0), (0, 8), (1, 8)], np.int32)
TIME_LIMITS = np.array([200, 150, 100], np.int32)


class Conditions(NamedTuple):
    difficulty: Any
    max_steps: Any
    sources: Any
    spread: Any
    humidity: Any
    wind: Any
    """The way it blows toward."""


class World(NamedTuple):
    building: Building
    conditions: Conditions
    cell: Any
    fire: Any
    smoke: Any
    timer: Any
    """Steps that each cell has been burning."""
    visited: Any
    """As rows."""
    door_paid: Any
    position: Any
    health: Any
    evacuated: Any
    t: Any
    least_distance: Any
    distance: Any = None
    """To an exit. This and the rest follow from the above: `surveyed` fills them in."""
    open_exits: Any = None
    visible: Any = None
    """As rows."""

    @property
    def active(self) -> jax.Array:
        return (self.health > 0) & ~self.evacuated

    @property
    def smoke_level(self) -> jax.Array:
        """From 0 to 3, where the agent stands."""
        return (grid.at(self.smoke, self.position) >= SMOKE_LEVELS).sum()

    def distances_to_exit(self, points: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Also the number of open exits. Closed doors and fire are no barrier."""
        exits = self.building.exits
        usable = exits & grid.pack(self.fire < BLOCKS_EXIT)
        targets, passable = (
            jnp.where(usable.any(), usable, exits),
            grid.pack(~grid.is_solid(self.cell)),
        )
        return grid.walking_distances(targets, passable, points), grid.size(usable)

    def surveyed(self, before: jax.Array | None = None) -> tuple["World", jax.Array]:
        """Also the distance to an exit, as things now are, of the position `before`."""
        points = jnp.stack([self.position] if before is None else [self.position, before])
        distances, open_exits = self.distances_to_exit(points)
        world = self._replace(
            distance=distances[0], open_exits=open_exits, visible=self._in_sight()
        )
        return world, distances[-1]

    def _in_sight(self) -> jax.Array:
        radius, clear = jnp.int32([5, 5, 3, 2])[self.smoke_level], grid.pack(self.cell != grid.WALL)

        def widen(step: jax.Array, seen: jax.Array) -> jax.Array:
            return jnp.where(step < radius, grid.spread(seen) & clear, seen)

        return jax.lax.fori_loop(0, 5, widen, grid.rows_of(self.position)) * self.active


def start(key: jax.Array, plan: Plan, difficulty: Any, max_steps: int | None) -> World:
    few_key, grid_key = jax.random.split(key)
    shares, (for_doors, for_spawn, for_fire) = (
        uniform(few_key, (4,)),
        uniform(grid_key, (3, SIDE, SIDE)),
    )

    def between(share: jax.Array, table: np.ndarray) -> jax.Array:
        low, high = jnp.asarray(table)[difficulty]
        is_count = table.dtype == np.int32
        return whole(share, low, high) if is_count else jnp.round(low + share * (high - low), 3)

    wanted, spread, humidity, wind = map(between, shares, (SOURCES, SPREAD, HUMIDITY, WIND_NUMBERS))
    closed = (plan.cell == grid.OPEN_DOOR) & (for_doors < CLOSED_SHARE)
    # The first of exponential clocks that run at the cells' weights.
    position = _first(-jnp.log(for_spawn) / plan.spawns)
    sparks = _sparks(for_fire, plan, position, wanted)
    limit = jnp.asarray(TIME_LIMITS)[difficulty] if max_steps is None else jnp.int32(max_steps)
    winds = jnp.asarray(WINDS)
    world = World(
        building=plan.building,
        conditions=Conditions(
            jnp.int32(difficulty), limit, sparks.sum(), spread, humidity, winds[wind]
        ),
        cell=jnp.where(closed, grid.CLOSED_DOOR, plan.cell),
        fire=SPARK * sparks.astype(jnp.float32),
        smoke=jnp.zeros((SIDE, SIDE)),
        timer=jnp.zeros((SIDE, SIDE), jnp.int32),
        visited=grid.rows_of(position),
        door_paid=jnp.zeros(DOOR_SLOTS, bool),
        position=position,
        health=jnp.float32(FULL_HEALTH),
        evacuated=jnp.bool(False),
        t=jnp.int32(0),
        least_distance=jnp.int32(grid.NO_PATH),
    )
    return world.surveyed()[0]


def _first(times: jax.Array) -> jax.Array:
    """The (x, y) of the least, found by putting it in the lowest bits: `argmin` is slow."""
    least = (times.view(jnp.int32) & ~1023 | grid.Y << 5 | grid.X).min()
    return least >> np.array([0, 5], np.int32) & 31


def _sparks(shares: jax.Array, plan: Plan, spawn: jax.Array, count: jax.Array) -> jax.Array:
    apart = grid.steps_from(spawn)
    candidates = plan.ignitable & (apart >= FIRE_SPAWN_DISTANCE)
    candidates = jnp.where(candidates.any(), candidates, (plan.cell == grid.FLOOR) & (apart > 0))
    # A cell's number breaks ties, so that exactly `count` are chosen.
    ranks = (shares * 2**21).astype(jnp.int32) * SIDE**2 + grid.Y * SIDE + grid.X + 1
    ranks = jnp.where(candidates, ranks, 0)

    def lower(chosen: jax.Array, bar: jax.Array) -> jax.Array:
        return jnp.where(chosen < count, jnp.where(ranks < bar, ranks, 0).max(), bar)

    return candidates & (ranks >= jax.lax.fori_loop(1, MOST_SOURCES, lower, ranks.max()))
