"""The hard difficulty's plans: rooms, joined by corridors, with exits to the west and east."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from envs.pyre import grid
from envs.pyre.grid import SIDE
from envs.pyre.plans import DOOR_SLOTS, ZONES, Building, Plan
from jaxrl.backend.hashed_random import uniform, whole
from jaxrl.backend.platforms import cpu_barrier

WIDTH, HEIGHT = 20, 24
FEWEST_ROOMS, MOST_ROOMS, TRIES = 6, 10, 200
SPAWN_EXIT_DISTANCE, FIRE_EXIT_DISTANCE = 4, 5
NOWHERE = 1000
_ROWS = np.arange(SIDE)


def generate(key: jax.Array) -> Plan:
    room_key, corridor_key = jax.random.split(key)
    boxes, placed = _rooms(room_key)
    rooms = jnp.where(placed[:, None], _rectangles(*boxes.T), 0)
    indoors = _union(rooms)
    corridors = _corridors(corridor_key, (boxes[:, :2] + boxes[:, 2:]) // 2, placed) & ~indoors
    doors = _doors(rooms, corridors)

    # Corridors join centres, so the outermost floor is always a room's.
    west, east = (
        jnp.where(placed, x * SIDE + boxes[:, 1], NOWHERE).argmin()
        for x in (boxes[:, 0], -boxes[:, 2])
    )
    west_y, east_y = boxes[west, 1], boxes[east, 1]
    corridors |= _rectangles(0, west_y, boxes[west, 0] - 1, west_y)
    corridors |= _rectangles(boxes[east, 2] + 1, east_y, WIDTH - 1, east_y)
    exits = jnp.array([(0, west_y), (WIDTH - 1, east_y)])
    return _as_plan(*cpu_barrier((indoors, corridors, doors, exits)))


def _rooms(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each room's left, top, right and bottom, and whether it is there."""
    count_key, key = jax.random.split(key)
    count = whole(uniform(count_key, ()), FEWEST_ROOMS, MOST_ROOMS)
    tries = _tries(uniform(key, (MOST_ROOMS, TRIES)))

    def place(boxes: jax.Array, room: jax.Array) -> tuple[jax.Array, None]:
        (left, top, right, bottom), fits = (edge[room] for edge in tries), room < count
        for x1, y1, x2, y2 in boxes[:-1]:
            fits &= (left > x2 + 1) | (right < x1 - 1) | (top > y2 + 1) | (bottom < y1 - 1)
        # Packed below the try's number, so that one `min` finds the first that fits.
        numbered = (
            np.arange(TRIES, dtype=np.int32) << 20 | bottom << 15 | right << 10 | top << 5 | left
        )
        first = jnp.where(fits, numbered, 2**30 - 1).min()
        box = first >> np.array([0, 5, 10, 15], np.int32) & 31
        return jnp.where(np.arange(MOST_ROOMS)[:, None] == room, box, boxes), None

    boxes = jax.lax.scan(place, jnp.full((MOST_ROOMS, 4), 31), jnp.arange(MOST_ROOMS))[0]
    return boxes, boxes[:, 0] < WIDTH


def _tries(share: jax.Array) -> tuple[jax.Array, ...]:
    """Each draw takes the leading digit of a uniform number, and leaves the rest uniform."""

    def draw(low: int, high: Any) -> jax.Array:
        nonlocal share
        drawn, share = whole(share, low, high), share * (high - low + 1)
        share -= drawn - low
        return drawn

    width, height = draw(3, 5), draw(3, 4)
    left, top = draw(2, WIDTH - 3 - width), draw(2, HEIGHT - 3 - height)
    return left, top, left + width - 1, top + height - 1


def _corridors(key: jax.Array, centres: jax.Array, placed: jax.Array) -> jax.Array:
    """A tree grown from the first room, each time to the nearest that is not yet joined."""
    index, apart = np.arange(MOST_ROOMS), abs(centres[:, None] - centres).sum(axis=-1)

    def join(turn_of: jax.Array, turn: jax.Array) -> tuple[jax.Array, Any]:
        joined = turn_of < NOWHERE
        usable = joined[:, None] & placed & ~joined
        ranks = jnp.where(usable, apart * MOST_ROOMS + turn_of[:, None], NOWHERE)
        source, target = jnp.divmod(ranks.argmin(), MOST_ROOMS)  # With none left, the first room.
        return jnp.where((index == target) & ~joined, turn, turn_of), (source, target)

    pairs = jax.lax.scan(join, jnp.where(index == 0, 0, NOWHERE), jnp.arange(1, MOST_ROOMS))[1]
    source, target = (centres[rooms] for rooms in pairs)
    across_first = uniform(key, (MOST_ROOMS - 1, 1)) < 0.5
    corner = jnp.where(across_first == np.array([True, False]), target, source)
    ends, corners = jnp.concatenate([source, target]), jnp.concatenate([corner, corner])
    return _union(_rectangles(*jnp.minimum(ends, corners).T, *jnp.maximum(ends, corners).T))


def _doors(rooms: jax.Array, corridors: jax.Array) -> jax.Array:
    """Each room takes the first two free cells beside it. They are numbered x * SIDE + y."""

    def first_cell(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        lowest = rows & -rows
        order = jnp.where(rows > 0, (31 - jax.lax.clz(lowest)) * SIDE + _ROWS, NOWHERE)
        return order.min(), jnp.where(order == order.min(), lowest, 0)

    def take(free: jax.Array, beside: jax.Array) -> tuple[jax.Array, jax.Array]:
        order, cell = first_cell(free & beside)
        return free & ~cell, order

    return jnp.sort(
        jax.lax.scan(take, corridors, jax.vmap(grid.spread)(rooms).repeat(2, axis=0))[1]
    )


def _as_plan(indoors: jax.Array, corridors: jax.Array, order: jax.Array, exits: jax.Array) -> Plan:
    doors = jnp.where(order[:, None] < NOWHERE, jnp.stack(jnp.divmod(order, SIDE), axis=-1), -1)
    exit_rows = _union(grid.rows_of(exits))
    room, corridor, door, way_out = (
        grid.unpack(rows) for rows in (indoors, corridors, _union(grid.rows_of(doors)), exit_rows)
    )
    cell = jnp.where(room | corridor, grid.FLOOR, grid.WALL)
    cell = jnp.where(way_out, grid.EXIT, jnp.where(door, grid.OPEN_DOOR, cell)).astype(jnp.int8)
    fuel, vent = (
        jnp.where(way_out, at_exit, room * in_room + corridor * in_corridor)
        for at_exit, in_room, in_corridor in zip(*map(ZONES.__getitem__, "erc"), strict=True)
    )
    floor = cell == grid.FLOOR
    to_exit = jnp.minimum(grid.steps_from(exits[0]), grid.steps_from(exits[1]))
    spawns = floor & ~room & (to_exit >= SPAWN_EXIT_DISTANCE)
    spawns = jnp.where(spawns.any(), spawns, floor | door).astype(jnp.float32)
    building = Building(jnp.array([WIDTH, HEIGHT]), fuel, vent, exit_rows, doors[:DOOR_SLOTS])
    return Plan(building, cell, spawns, floor & (to_exit >= FIRE_EXIT_DISTANCE))


def _rectangles(*edges: Any) -> jax.Array:
    left, top, right, bottom = (jnp.asarray(edge)[..., None] for edge in edges)
    return jnp.where((top <= _ROWS) & (bottom >= _ROWS), (2 << right) - (1 << left), 0)


def _union(sets: jax.Array) -> jax.Array:
    return jax.lax.reduce_or(sets, (0,))
