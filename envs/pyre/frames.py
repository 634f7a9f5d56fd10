"""One frame of an observation, in either encoding."""

import jax
import jax.numpy as jnp
import numpy as np

from envs.pyre import grid
from envs.pyre.options import PyreOptions
from envs.pyre.world import FULL_HEALTH, MOST_SOURCES, World
from jaxrl.backend.platforms import cpu_barrier

RADIUS, PLANES, SCALARS = 5, 7, 21
REFERENCE_FRAME = 5782
_OFFSETS = np.arange(-RADIUS, RADIUS + 1, dtype=np.int32)
WINDOW = np.stack(np.meshgrid(_OFFSETS, _OFFSETS), axis=-1)


def reference_frame(world: World, options: PyreOptions) -> jax.Array:
    """It never shows the wind, and the first of an episode lacks five of its features."""
    conditions, health, begun = world.conditions, world.health / FULL_HEALTH, world.t > 0
    shown = grid.unpack(_shown(world, options))
    types = (world.cell[..., None] == np.arange(6)) & shown[..., None]
    here = grid.steps_from(world.position) == 0
    planes = types, world.fire * shown, world.smoke * shown, grid.unpack(world.visible), here
    counts = [world.distance / 48, world.open_exits / 4, grid.size(world.visible) / 576]
    known = jnp.where(begun, jnp.array([*counts, conditions.sources / 5]), jnp.array([1, 0, 0, 0]))
    scalars = [
        jnp.array([health, health, world.t / conditions.max_steps]),
        jnp.array([conditions.spread, conditions.humidity]),
        world.position / (world.building.size - 1),
        known * np.array([options.exit_distance, 1, 1, 1]),
        jnp.array([0, 0.33, 0.66, 1])[world.smoke_level] * world.active,
        jnp.array([health > 0, world.evacuated]),
        np.array([1, 0, 0, 0, 0]),
        jnp.where(begun, conditions.difficulty, 1) == np.arange(3),
    ]
    return jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in (*planes, *scalars)])


def centred_frame(
    world: World, options: PyreOptions, moved: jax.Array, closer: jax.Array
) -> dict[str, jax.Array]:
    """`moved` and `closer` are of the last step, so that one frame says what two would."""
    conditions, shown, points = world.conditions, _shown(world, options), world.position + WINDOW
    layers = world.cell, world.fire, world.smoke, grid.unpack(shown), grid.unpack(world.visited)
    has_path = world.distance < grid.NO_PATH
    to_exit = jnp.array([has_path * jnp.minimum(world.distance / 16, 3), ~has_path, closer])
    scalars = [
        jnp.array([world.health / FULL_HEALTH, world.t / conditions.max_steps]),
        jnp.array([conditions.spread, conditions.humidity, conditions.sources / MOST_SOURCES]),
        2 * world.position / (world.building.size - 1) - 1,
        to_exit * options.exit_distance,
        jnp.array([world.open_exits / 4, grid.size(world.visible) / 61, world.smoke_level / 3]),
        moved,
        conditions.wind,
        conditions.difficulty == np.arange(3),
        ~world.active,
    ]
    frame = {
        "scalars": jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in scalars]),
        "window": _planes(*cpu_barrier([grid.at(x, points) for x in layers])),
    }
    return frame | ({"map": _planes(*layers)} if options.observation_mode == "full" else {})


def _planes(
    cell: jax.Array, fire: jax.Array, smoke: jax.Array, shown: jax.Array, visited: jax.Array
) -> jax.Array:
    kinds = [
        grid.is_walkable(cell),
        *(cell == t for t in (grid.CLOSED_DOOR, grid.EXIT, grid.OBSTACLE)),
    ]
    planes = [*(plane * shown for plane in (*kinds, fire, smoke)), visited]
    return jnp.stack([plane.astype(jnp.float32) for plane in planes], axis=-1)


def _shown(world: World, options: PyreOptions) -> jax.Array:
    if options.observation_mode == "visible":
        return world.visible | grid.rows_of(world.position)
    width, height = world.building.size
    return jnp.where(np.arange(grid.SIDE) < height, (1 << width) - 1, 0)
