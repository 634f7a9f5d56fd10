"""Standing, running and falling, in the games with gravity."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine.arithmetic import mul, plus
from envs.procgen.engine.entities import Entities
from envs.procgen.engine.movement import Controls, Solid

RUNNING_SPEED, GRAVITY, FALLING_SPEED = 0.5, 0.2, 2
GRIP = np.float32(0.5)
AIR_GRIP = GRIP * np.float32(0.15)
MOST_SUBSTEPS = 9


def stands(solid: Solid, agent: Entities, rx: Any, ry: Any) -> jax.Array:
    """Whether there is ground just under either foot. `rx` and `ry` are the agent's, as numbers."""
    feet = jnp.stack([plus(agent.x, offset=side * (float(rx) - 0.01)) for side in (-1, 1)])
    return solid(feet, plus(agent.y, offset=-(float(ry) + 0.01))).any()


def run(agent: Entities, controls: Controls, standing: jax.Array) -> Entities:
    """In the air it steers weakly, and falls."""
    grip = jnp.where(standing, GRIP, AIR_GRIP)
    falls = ~standing & (agent.vy > -FALLING_SPEED)
    return agent._replace(
        vx=mul(1 - grip, agent.vx) + grip * RUNNING_SPEED * controls.x,
        vy=jnp.where(falls, agent.vy - GRAVITY, agent.vy),
    )


def pose(agent: Entities, controls: Controls, standing: Any, time: Any, *pictures: Any) -> Any:
    """One of four pictures: at rest, the two strides, and in the air."""
    resting, stride, other_stride, airborne = pictures
    still = (abs(agent.vx) <= 0.01) & (controls.x == 0)
    walking = jnp.where(time // 5 % 2 == 0, stride, other_stride)
    return jnp.where(standing, jnp.where(still, resting, walking), airborne)
