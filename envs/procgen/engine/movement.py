"""How the agent, and whatever else walls can stop, moves: in substeps, along one axis at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine.arithmetic import divide, in_float64, mul, times
from envs.procgen.engine.entities import Entities, choose
from envs.procgen.engine.grid import cell_at
from envs.procgen.options import ACTIONS
from jaxrl.backend.platforms import unrolled_loop

# A body's corners are tested this far out, so that it can slide along a wall.
CORNER = 0.98
LEAST_SUBSTEPS = 4
MOVES, IDLE = 9, 4

# Boxes that only just touch do not count as meeting.
SLACK = np.float32(-0.001)
# A speed that moves nothing, and how many times the least denormal number it is.
FAINT, DENORMALS_IN_FAINT = 2.0**-80, 2.0**69

type Solid = Callable[[jax.Array, jax.Array], jax.Array]
"""Whether each point blocks a body."""
type Terrain = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]
"""Whether each point blocks a body, and whether it turns the body back."""
type Nudge = Callable[[Entities, jax.Array, jax.Array], tuple[Entities, jax.Array, Any]]
"""Takes bodies and their shifts. Gives them moved, which were blocked, and a flag of its own."""


class Controls(NamedTuple):
    x: jax.Array
    """-1, 0 or 1, as is `y`."""
    y: jax.Array
    special: jax.Array
    """From 1 to 6, or 0 for none. The agent is then not steered."""
    chance: jax.Array
    """A number below a million, which is drawn for each step."""

    @classmethod
    def of(cls, action: jax.Array, chance: jax.Array) -> "Controls":
        action = jnp.where((action >= 0) & (action < ACTIONS), action, IDLE)
        x, y = (jnp.where(action < MOVES, n - 1.0, 0) for n in jnp.divmod(action, 3))
        return cls(x, y, jnp.maximum(action - MOVES + 1, 0), chance)

    @property
    def coin(self) -> jax.Array:
        return self.chance % 2 == 0

    def on_a_grid(self) -> tuple[jax.Array, jax.Array]:
        """A move of one cell, in which across wins over up or down."""
        return self.x, jnp.where(self.x == 0, self.y, 0)

    def x_first(self, body: Entities, steered: bool = False) -> jax.Array:
        """The faster axis goes first, but for the agent the one that it is steered along."""
        faster = jnp.where(abs(body.vx) == abs(body.vy), self.coin, abs(body.vx) > abs(body.vy))
        return (faster | (self.x != 0)) & (self.y == 0) if steered else faster

    def facing(self, agent: Entities) -> Entities:
        return agent._replace(mirrored=jnp.where(self.x == 0, agent.mirrored, self.x < 0))


def beyond(width: float, height: float) -> Solid:
    return lambda x, y: (x < 0) | (y < 0) | (x >= width) | (y >= height)


def solid_where(mask: jax.Array) -> Solid:
    """These cells, and all that is outside."""
    return lambda x, y: cell_at(mask, x, y, True)


def stopped_by(solid: Solid) -> Terrain:
    return lambda x, y: (solid(x, y), jnp.zeros_like(x, bool))


def slowed(speed: jax.Array) -> jax.Array:
    return times(speed, factor=0.9)


def steered(agent: Entities, controls: Controls, top_speed: float) -> Entities:
    """Speed goes halfway to what is asked, and loses a tenth."""
    vx, vy = (
        jnp.where(
            (wanted == 0) & (abs(speed) < 4 * FAINT),
            _faded(speed),
            slowed(0.5 * speed + mul(0.5 * top_speed, wanted)),
        )
        for speed, wanted in ((agent.vx, controls.x), (agent.vy, controls.y))
    )
    return agent._replace(vx=vx, vy=vy)


def _faded(speed: jax.Array) -> jax.Array:
    """The same for a speed that is dying away, whose sign still says which wall stops a body.

    The original's lasts through the denormal numbers, which XLA flushes to zero. So one below
    FAINT is kept as the square root of its share of FAINT, and lasts for as many steps.
    """
    share = abs(speed) / FAINT
    denormals = jnp.round(share * jnp.minimum(share, 1) * DENORMALS_IN_FAINT)
    denormals = jnp.round(0.9 * jnp.round(0.5 * denormals))
    share = jnp.where(denormals > LEAST_SUBSTEPS / 2, denormals / DENORMALS_IN_FAINT, 0)
    return jnp.sign(speed) * FAINT * jnp.maximum(share, jnp.sqrt(share))


def travel(
    body: Entities, x_first: jax.Array, terrain: Terrain, most_substeps: int = LEAST_SUBSTEPS
) -> Entities:
    """`move` for bodies that only the terrain hinders."""
    return move(body, x_first, lambda *shift: (*nudge(terrain, *shift), False), most_substeps)[0]


def walk(
    agent: Entities, controls: Controls, solid: Solid, most_substeps: int = LEAST_SUBSTEPS
) -> Entities:
    return travel(agent, controls.x_first(agent, steered=True), stopped_by(solid), most_substeps)


def fly(agent: Entities, controls: Controls, top_speed: float, side: float) -> Entities:
    """A step in an empty square world."""
    return walk(steered(agent, controls, top_speed), controls, beyond(side, side))


def cells_under(body: Entities) -> tuple[jax.Array, jax.Array]:
    """The x and y of its four corners, along a new last axis. It is at most a cell across."""
    x, y, rx, ry = (v[..., None] for v in (body.x, body.y, body.rx + SLACK, body.ry + SLACK))
    return x + rx * np.array([-1, -1, 1, 1], np.float32), y + ry * np.array(
        [-1, 1, -1, 1], np.float32
    )


def move(
    body: Entities, x_first: jax.Array, nudged: Nudge, most_substeps: int = LEAST_SUBSTEPS
) -> tuple[Entities, jax.Array]:
    """One step's travel, and whether any nudge raised its flag.

    It ends early in a corner. Each speed keeps the share of its substeps that were not blocked.
    """
    substeps = jnp.maximum(
        _quarter_cells(mul(body.vx, body.vx) + mul(body.vy, body.vy)), LEAST_SUBSTEPS
    )
    share = divide(1, substeps)

    def along(is_x: jax.Array, body: Entities) -> tuple[Entities, jax.Array, Any]:
        dx, dy = mul(body.vx, share), mul(body.vy, share)
        return nudged(body, jnp.where(is_x, dx, 0), jnp.where(is_x, 0, dy))

    def substep(index: jax.Array, carry: Any) -> Any:
        body, free_x, free_y, going, flagged = carry
        going &= index < substeps
        halfway, first_blocked, first_flag = along(x_first, body)
        moved, second_blocked, second_flag = along(~x_first, halfway)
        free_x += going & ~jnp.where(x_first, first_blocked, second_blocked)
        free_y += going & ~jnp.where(x_first, second_blocked, first_blocked)
        flagged |= going & (first_flag | second_flag)
        cornered = first_blocked & second_blocked
        return choose(going, moved, body), free_x, free_y, going & ~cornered, flagged

    none = jnp.zeros_like(substeps)
    start = body, none, none, body.alive, none > 0
    body, free_x, free_y, _, flagged = unrolled_loop(most_substeps, substep, start)
    vx, vy = mul(body.vx, divide(free_x, substeps)), mul(body.vy, divide(free_y, substeps))
    return body._replace(vx=vx, vy=vy), flagged


def nudge(terrain: Terrain, body: Entities, dx: Any, dy: Any) -> tuple[Entities, jax.Array]:
    """Shifts along one axis, and says whether that was blocked. A shift of 0 is vertical."""
    x, y, across = body.x + dx, body.y + dy, dx != 0
    reach_x, reach_y = mul(body.rx, CORNER), mul(body.ry, CORNER)
    corners_x = jnp.stack([x - reach_x, x + reach_x] * 2)
    corners_y = jnp.stack([y - reach_y] * 2 + [y + reach_y] * 2)
    blocked, turned = (corners.any(0) for corners in terrain(corners_x, corners_y))

    def settled(on_axis: jax.Array, p: jax.Array, shift: Any, r: jax.Array, v: jax.Array) -> Any:
        """Stopped at the cell's edge, or bounced off it."""
        high, low = jnp.floor(p + r), jnp.ceil(p - r)
        stopped = jnp.where(shift > 0, high - r, low + r)
        bounced = p + 2 * jnp.where(shift < 0, low - (p - r), high - (p + r))
        p = jnp.where(on_axis & turned, bounced, jnp.where(on_axis & blocked, stopped, p))
        return p, jnp.where(on_axis & turned, -v, v)

    x, vx = settled(across, x, dx, body.rx, body.vx)
    y, vy = settled(jnp.logical_not(across), y, dy, body.ry, body.vy)
    return body._replace(x=x, y=y, vx=vx, vy=vy), blocked


@in_float64
def to_clear(obstacle: jax.Array, body: jax.Array, distance: jax.Array) -> jax.Array:
    """The shift that leaves a body at `distance` from an obstacle, on the side that it is on."""
    return obstacle + jnp.sign(body - obstacle) * distance - body


@in_float64
def _quarter_cells(squared_speed: jax.Array) -> jax.Array:
    return (4 * jnp.sqrt(squared_speed)).astype(jnp.int32)
