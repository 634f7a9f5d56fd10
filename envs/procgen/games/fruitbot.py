"""The robot drifts up through gaps in walls, which kill. Fruit pays 1, and other food costs 4.

Each present that it reaches at the top pays 10. In hard mode there are twice as many walls, and
some gaps have a door, which a key thrown at its lock opens.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, chance
from envs.procgen.engine.arithmetic import (
    QUARTER_TURN,
    divide,
    mul,
    plus,
    rounded,
    times,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import numbered
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    choose,
    end_to_end,
    side_by_side,
)
from envs.procgen.engine.game import AGENT_RADIUS, WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    Controls,
    beyond,
    steered,
    walk,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene

HEIGHT, TOP_SPEED, DRIFT, PENALTY = 60, 0.85, 0.2, 4
LEAST_APART, CLEAR_AT_THE_TOP, LEAST_FOOD, MOST_FOOD = 4, 4, 10, 19
WALL_RY, LOCK_RX, LOCK_RY, DOOR_ASPECT = np.array([0.3, 0.25, 0.45, 3.25], np.float32)
KEY_STEPS, KEY_SPEED = 8, 0.5
OUTER_WALL_TYPE = 2
SPRITES = {
    "agent": Pictures(["misc_assets/robot_3Dblue"], 0),
    "wall": Pictures(["misc_assets/tileStone_slope"], 1),
    "door": Pictures(["misc_assets/fenceYellow"], 10),
    "lock": Pictures(["misc_assets/lockRed2"], 11),
    "key": Pictures(["misc_assets/keyRed2"], 3),
    "fruit": Pictures(numbered("misc_assets/fruit", 6), 7),
    "junk": Pictures(numbered("misc_assets/food", 6), 4),
    "present": Pictures(numbered("misc_assets/present", 3), 12),
}


class Rules(NamedTuple):
    width: int
    walls: int
    looks: int
    """Of fruit, and of other food."""
    door_chance: float
    least_gap: float
    """As a share of the width."""
    walls_in_view: int
    bricks: int
    """The most in a wall."""


RULES = {"easy": Rules(10, 5, 2, 0.0, 0.2, 3, 14), "hard": Rules(20, 10, 6, 0.125, 0.1, 6, 31)}


class Orchard(NamedTuple):
    backdrop: jax.Array
    walls: Entities
    """[height, part]: the left part, the right and the door."""
    locks: Entities
    presents: Entities
    food: Entities
    """The first half is fruit."""
    agent: Entities
    keys: Entities
    """The one before last, and the last."""
    thrown_at: jax.Array


class FruitBot(Game):
    level_draws, top_speeds = 600, (TOP_SPEED, 0.5)

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._rules = Art(backdrops.FLOORS, SPRITES, look), RULES[mode]

    def start(self, draws: Draws) -> Orchard:
        first, width = self.art.first, self._rules.width
        opening = Opening.draw(draws, self.art.backdrops, width)
        walls, locks = self._walls(draws)
        r = AGENT_RADIUS
        body = {"x": opening.x, "y": r, "rx": r, "ry": r, "vx": 0, "vy": 0}
        agent = Entities.of(**body, rotation=-QUARTER_TURN, picture=first["agent"])
        counts = LEAST_FOOD + draws.below(1 + MOST_FOOD - LEAST_FOOD, np.ones((2, 1), bool))
        looks = first["present"] + draws.below(self.art.counts["present"], np.ones(width, bool))
        presents = locks.new(
            x=np.arange(width) + 0.5, y=HEIGHT - 0.5, rx=0.5, ry=0.5, picture=looks
        )

        food = locks.new((np.arange(MOST_FOOD) < counts).ravel(), rx=0.5, ry=0.5)
        everything = end_to_end(walls, locks, presents), agent
        food = chance.placed_in_turn(draws, food, chance.Area(0, 0, width, HEIGHT), *everything)
        picture = np.repeat([first["fruit"], first["junk"]], MOST_FOOD)
        aspect = self.art.aspect(picture := picture + draws.below(self._rules.looks, food.alive))
        food = food._replace(
            rx=0.5 * jnp.minimum(aspect, 1), ry=divide(0.5, jnp.maximum(aspect, 1)), picture=picture
        )
        keys = Entities.of(
            np.zeros(2, bool), x=0, y=0, rx=0.25, ry=0.25, age=0, picture=first["key"]
        )
        return Orchard(opening.backdrop, walls, locks, presents, food, agent, keys, jnp.int32(0))

    def step(
        self, state: Orchard, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Orchard, Result]:
        controls = controls._replace(y=jnp.float32(DRIFT))
        agent = walk(
            steered(state.agent, controls, TOP_SPEED), controls, beyond(self._rules.width, HEIGHT)
        )
        eaten, presents = state.food.touches(agent), state.presents.touches(agent).sum()
        fruit, junk = eaten.reshape(2, -1).sum(axis=1)
        over = (presents > 0) | state.walls.touches(agent).any()
        result = Result(fruit - PENALTY * junk + WIN_REWARD * presents, over, presents > 0)

        keys = state.keys._replace(y=state.keys.y + KEY_SPEED, age=state.keys.age + 1)
        key = keys.only(keys.age <= KEY_STEPS).map(lambda column: column[:, None, None])
        unlocks = key.touches(state.locks.map(lambda column: column[:, None]))
        spent = (unlocks | key.touches(state.walls.only(np.arange(3) < 2))).any(axis=(1, 2))
        keys, opened = keys.only(~spent & (keys.age <= KEY_STEPS)), unlocks.any(axis=0)
        throws = (controls.special == 1) & (time - state.thrown_at >= KEY_STEPS)
        thrown = keys.at(1)._replace(alive=True, x=agent.x, y=agent.y, age=0)
        return state._replace(
            walls=state.walls.only(~opened | (np.arange(3) < 2)),
            locks=state.locks.only(~opened[:, 0]),
            food=state.food.only(~eaten),
            agent=agent,
            keys=choose(throws, side_by_side(keys.at(1), thrown), keys),
            thrown_at=jnp.where(throws, time, state.thrown_at),
        ), result

    def scene(self, state: Orchard, time: jax.Array, side: int) -> Scene:
        width, agent = self._rules.width, state.agent
        centre = np.float32(width / 2), plus(agent.y, offset=width / 2 - 2 * float(AGENT_RADIUS))
        camera, aspects = (
            Camera.following(self.art, side, width, centre, (width, HEIGHT)),
            np.tile([1, 1, DOOR_ASPECT], self._rules.walls),
        )
        things = end_to_end(state.locks, state.presents, state.food, state.keys._replace(age=None))
        in_view = self._rules.walls_in_view if self.look.center_agent else self._rules.walls
        walls = camera.strips(state.walls.flat(), aspects, False, in_view * self._rules.bricks)
        inside = jnp.zeros((HEIGHT, width), jnp.int8)
        return Scene(
            camera.stacked_backdrop(state.backdrop, width, HEIGHT),
            (walls, camera.sprites(things), camera.sprites(agent)),
            camera.tiles(
                inside, 1, (None, self.art.as_type(self.art.first["wall"], OUTER_WALL_TYPE))
            ),
        )

    def _walls(self, draws: Draws) -> tuple[Entities, Entities]:
        """The height that their least spacing leaves over is dealt out among them."""
        width, count = self._rules.width, self._rules.walls
        spare = np.ones((HEIGHT - LEAST_APART * count - CLEAR_AT_THE_TOP, 1), bool)
        rises = LEAST_APART + (draws.below(count, spare) == np.arange(count)).sum(axis=0)

        def chances(_: None, index: jax.Array) -> tuple[None, Any]:
            roomy = rises[index] > LEAST_APART + 1
            door = roomy & (draws.uniform(roomy) < self._rules.door_chance)
            return None, (door, draws.uniform(), draws.uniform(), draws.below(2, door))

        door, wider, along, lock_on_the_right = draws.scan(chances, None, count)[1]
        share = times(wider, factor=0.2, offset=float(np.float32(self._rules.least_gap)))
        locks_share, door_share = 2 * (2 * LOCK_RX / width), WALL_RY * 2 * DOOR_ASPECT / width
        leaves = jnp.ceil(divide(rounded(share + 0.1) - locks_share, door_share))
        gap = mul(jnp.where(door, locks_share + mul(door_share, leaves), share), width)
        left = mul(along, width - gap)
        right, y, first = rounded(width - left) - gap, rises.cumsum(), self.art.first

        def part(alive: Any, x: jax.Array, rx: Any, name: str) -> Entities:
            return Entities.of(alive, x=x, y=y, rx=rx, ry=WALL_RY, picture=first[name])

        door_x = rounded(left + gap / 2) - (2 * lock_on_the_right - 1) * LOCK_RX
        walls = side_by_side(
            part(True, left / 2, left / 2, "wall"),
            part(True, width - right / 2, right / 2, "wall"),
            part(door, door_x, gap / 2 - LOCK_RX, "door"),
        )
        lock_x = rounded(left + LOCK_RX) + lock_on_the_right * (gap - 2 * LOCK_RX)
        lock = {"y": rounded(y - LOCK_RY) + WALL_RY, "ry": jnp.full(count, LOCK_RY)}
        return walls, part(door, lock_x, LOCK_RX, "lock")._replace(**lock)
