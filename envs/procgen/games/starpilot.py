"""Waves of enemies cross the screen. Shooting one down pays 1, and they and their shots kill.

After 500 steps a rocket as tall as the screen comes in, and reaching it wins. Easy mode has only
slow flyers, all from the right. Hard mode adds fast ones, turrets, meteors and clouds that hide.
In extreme mode the agent is slower, shots are smaller, and enemies take more of them.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, effects, unstable_sort
from envs.procgen.engine.arithmetic import QUARTER_TURN, divide, heading, in_float64, mul
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import numbered
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import Entities, first_rows, last_row, side_by_side
from envs.procgen.engine.game import AGENT_RADIUS, WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import Controls, fly
from envs.procgen.engine.random_numbers import Draws, below, uniform
from envs.procgen.engine.scene import Scene


class Kind(enum.IntEnum):
    AGENT, OWN_SHOT, FLYER_SHOT, TURRET_SHOT, FLYER, METEOR, CLOUD, TURRET = range(8)
    FAST_FLYER, ROCKET, EXPLOSION = range(8, 11)


class Traits(NamedTuple):
    """Of a kind that comes in waves."""

    frequency: int
    radius: float
    speed: float
    health: int


HARD = {
    Kind.FLYER: Traits(frequency=3, radius=0.5, speed=1.0, health=2),
    Kind.METEOR: Traits(frequency=1, radius=2.0, speed=0.5, health=500),
    Kind.CLOUD: Traits(frequency=1, radius=2.0, speed=0.5, health=0),
    Kind.TURRET: Traits(frequency=1, radius=2.0, speed=0.5, health=5),
    Kind.FAST_FLYER: Traits(frequency=1, radius=0.5, speed=1.5, health=1),
}
EASY = {Kind.FLYER: HARD[Kind.FLYER]._replace(speed=0.75)}
EXTREME = HARD | {
    kind: HARD[kind]._replace(health=health)
    for kind, health in {Kind.FLYER: 5, Kind.TURRET: 10, Kind.FAST_FLYER: 2}.items()
}
FLYERS = (Kind.FLYER, Kind.FAST_FLYER)
TARGETS = (*FLYERS, Kind.METEOR, Kind.TURRET)
DEADLY = (*TARGETS, Kind.FLYER_SHOT, Kind.TURRET_SHOT)
SPRITES = {
    # The kinds are numbered as the original's types are.
    kind: Pictures([f"misc_assets/{name}" for name in names], kind)
    for kind, names in {
        Kind.AGENT: ["playerShip2_blue"],
        Kind.OWN_SHOT: ["towerDefense_tile295"],
        Kind.FLYER_SHOT: ["towerDefense_tile296"],
        Kind.TURRET_SHOT: ["towerDefense_tile297"],
        Kind.FLYER: numbered("spaceShips_00", 7),
        Kind.METEOR: [*numbered("spaceMeteors_00", 4), *numbered("meteorGrey_big", 4)],
        Kind.CLOUD: numbered("spaceEffect", 9),
        Kind.TURRET: ["spaceStation_018", "spaceStation_019"],
        Kind.FAST_FLYER: numbered("spaceShips_00", 7),
        Kind.ROCKET: numbered("spaceRockets_00", 4),
    }.items()
} | {Kind.EXPLOSION: effects.EXPLOSION_PICTURES}

SIDE, ROCKET_TIME, SPEED_UNIT = 16, 500, np.float32(0.4)
# Waves are 10 to 29 steps apart and their members 5, so three at most come in on one step.
MOST_WAVES, WAVE_SIZE, MOST_ARRIVALS = 49, 5, 3
# There are at most 27 own shots and their sparks, 45 enemies, 68 shots of theirs and a rocket.
MOST_ENTITIES, MOST_OWN_SHOTS = 144, 24
# Enemies that fire or are shot down on one step, of which there is less than one on average.
MOST_EVENTS = 16
BODY = ("x", "y", "rx", "ry", "vx", "vy", "kind", "picture", "rotation")
COLUMNS = (*BODY, "age", "health", "timer", "doomed")


class Sky(NamedTuple):
    backdrop: jax.Array
    agent: Entities
    entities: Entities
    """An enemy's `timer` is the age at which it fires, or for a turret how often."""
    queue: Entities
    """The level's enemies, latest first. Here `age` is the time at which each comes in."""
    waiting: jax.Array


class StarPilot(Game):
    level_draws, step_draws = 5 + MOST_WAVES * (5 + 4 * WAVE_SIZE) + 1, 1

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art = Art(backdrops.SPACE, SPRITES, look)
        self._traits = {"easy": EASY, "hard": HARD, "extreme": EXTREME}[mode]
        self._top_speed, self._shot_radius = (0.5, 0.2) if mode == "extreme" else (0.75, 0.4)
        self.top_speeds = self._top_speed, 0.5

    def start(self, draws: Draws) -> Sky:
        opening = Opening.draw(draws, self.art.backdrops, SIDE)
        first_time = 11 + draws.below(20)
        enemies = draws.scan(lambda time, _: self._wave(time, draws), first_time, MOST_WAVES)[
            1
        ].flat()
        rows, count = first_rows(enemies.alive, len(enemies.alive))
        queue = enemies.at(rows[unstable_sort.argsort(-enemies.at(rows).age, count)])
        draws.bits()  # It chooses among the agent's pictures, of which there is one.
        entities = Entities.empty(MOST_ENTITIES, *COLUMNS)
        place = {"x": opening.x, "y": opening.y, "rotation": QUARTER_TURN}
        agent = self._new(entities, True, Kind.AGENT, AGENT_RADIUS, **place)
        return Sky(opening.backdrop, agent, entities, queue, count)

    def step(
        self, state: Sky, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Sky, Result]:
        agent = fly(state.agent, controls, self._top_speed, SIDE)
        entities = effects.aged(state.entities.drifted(), {Kind.EXPLOSION: effects.EXPLOSION})
        touching = entities.touches(agent)
        won = (touching & (entities.kind == Kind.ROCKET)).any()
        died = (touching & _among(entities.kind, DEADLY)).any()

        entities, sparks = self._land_shots(entities)
        entities = entities.only(~entities.doomed & entities.within(SIDE))
        shot_down = entities.alive & _among(entities.kind, TARGETS) & (entities.health <= 0)
        entities = entities._replace(doomed=shot_down)
        busy, _, unheard = entities.only(shot_down | _fires(entities)).newest_first(MOST_EVENTS)
        blasts = self._explosions(busy.alive & busy.doomed, busy, busy)
        shots_and_blasts = side_by_side(self._enemy_shots(busy, agent), blasts)
        rows = state.waiting - 1 - jnp.arange(MOST_ARRIVALS)
        due = state.queue.at(rows)
        arrivals = entities.new(**due._asdict() | _arriving(due, (rows >= 0) & (due.age == time)))
        entities, overflow = entities.joined_by(
            sparks.only(sparks.within(SIDE)),
            shots_and_blasts,
            arrivals,
            self._own_shot(agent, controls),
            self._rocket(entities, time == ROCKET_TIME, draws),
        )
        waiting = state.waiting - arrivals.alive.sum()
        result = Result(shot_down.sum() + WIN_REWARD * won, won | died, won, overflow + unheard)
        return state._replace(agent=agent, entities=entities, waiting=waiting), result

    def scene(self, state: Sky, time: jax.Array, side: int) -> Scene:
        camera, entities = Camera(self.art, side, SIDE), state.entities
        scrolled = divide(time * side / SIDE, 5)
        backdrop = camera.repeating_backdrop(state.backdrop, -scrolled, -side, 3 * side)
        others = camera.sprites(entities, layer=entities.kind == Kind.CLOUD)
        return Scene(backdrop, (camera.sprites(state.agent, layer=1), others))

    def _wave(self, time: jax.Array, draws: Draws) -> tuple[jax.Array, Entities]:
        """The next wave's time, and this one: one thing, or up to five flyers from one height."""
        with draws.only_if(comes := time <= ROCKET_TIME):
            columns = map(jnp.array, zip(*self._traits.values(), strict=True))
            frequency, radius, speed, health = columns
            pick = (mul(draws.uniform(), frequency.sum()) > frequency.cumsum()).sum()
            kind, radius = jnp.array(list(self._traits))[pick], radius[pick]
            flies, is_turret = _among(kind, FLYERS), kind == Kind.TURRET
            size = jnp.where(flies, 1 + draws.below(WAVE_SIZE, when=flies), 1)
            ship = draws.bits(when=flies)
            y = mul(SIDE - 2 * radius, draws.uniform()) + radius
            members = jnp.arange(WAVE_SIZE) < size
            needed = jnp.stack([True, True, True, is_turret, flies, ~flies])
            timer, slant, level, period, edge, look = draws.bits(members[:, None] & needed).T
            next_time = time + 10 + draws.below(20)

        slant = jnp.where(flies & (below(level, 2) == 0), _slant(uniform(slant)), 0)
        vx, vy = heading(slant, mul(speed[pick], SPEED_UNIT))
        from_left = flies & (uniform(edge) > np.float32(0.9)) & (not self.easy)
        first, count = (
            jnp.array(list(x.values()))[kind] for x in (self.art.first, self.art.counts)
        )
        picture = first + below(jnp.where(flies, ship, look), count)
        return next_time, Entities.of(
            comes & members,
            x=jnp.where(from_left, -radius, SIDE + radius),
            y=y,
            rx=radius,
            ry=jnp.where(is_turret, divide(radius, self.art.aspect(picture)), radius),
            vx=jnp.where(from_left, vx, -vx),
            vy=vy,
            kind=kind,
            picture=picture,
            age=time + 5 * jnp.arange(WAVE_SIZE),
            health=health[pick],
            timer=jnp.where(is_turret, 20 + below(period, 10), flies * (10 + below(timer, 90))),
        )

    def _land_shots(self, entities: Entities) -> tuple[Entities, Entities]:
        """Each of the agent's shots is spent on the newest target that it touches, with a spark."""
        standing = entities.only(~entities.doomed)
        shots, rows, _ = standing.only(entities.kind == Kind.OWN_SHOT).newest_first(MOST_OWN_SHOTS)
        targets = standing.only(_among(entities.kind, TARGETS))
        target = last_row(jax.tree.map(lambda x: x[:, None], shots).touches(targets))
        hit = target >= 0
        after = entities._replace(
            health=entities.health.at[target].add(-hit.astype(jnp.int32)),
            doomed=entities.doomed.at[rows].max(hit),
        )
        return after, self._explosions(hit, shots, entities.at(target))

    def _explosions(self, alive: jax.Array, source: Entities, carrier: Entities) -> Entities:
        motion = {"x": source.x, "y": source.y, "vx": carrier.vx, "vy": carrier.vy}
        return self._new(source, alive, Kind.EXPLOSION, source.rx / 2, **motion)

    def _enemy_shots(self, enemies: Entities, agent: Entities) -> Entities:
        """Aimed at where the agent is."""
        is_turret = enemies.kind == Kind.TURRET
        dx, dy = agent.x - enemies.x, agent.y - enemies.y
        scale = _over_root((1.25 if self.easy else 2) * SPEED_UNIT, mul(dx, dx) + mul(dy, dy))
        kind = jnp.where(is_turret, Kind.TURRET_SHOT, Kind.FLYER_SHOT)
        return self._shot(enemies, _fires(enemies), kind, enemies.x, mul(dx, scale), mul(dy, scale))

    def _own_shot(self, agent: Entities, controls: Controls) -> Entities:
        """To the right, or for one action to the left. That one sinks, since π is rounded."""
        backward = controls.special == 2
        vx, vy = heading(jnp.where(backward, 2 * QUARTER_TURN, 0), 2 * SPEED_UNIT)
        x = agent.x + jnp.where(backward, -agent.rx, agent.rx)
        return self._shot(agent, controls.special > 0, Kind.OWN_SHOT, x, vx, vy)

    def _shot(self, source: Entities, alive: Any, kind: Any, x: Any, vx: Any, vy: Any) -> Entities:
        motion = {"x": x, "y": source.y, "vx": vx, "vy": vy}
        rotation = -jnp.arctan2(vy, vx) - QUARTER_TURN
        return self._new(source, alive, kind, self._shot_radius, rotation=rotation, **motion)

    def _rocket(self, table: Entities, comes: jax.Array, draws: Draws) -> Entities:
        look = draws.below(self.art.counts[Kind.ROCKET], when=comes)
        picture = self.art.first[Kind.ROCKET] + look
        rx, ry = SIDE / 2 * self.art.aspect(picture), SIDE / 2
        place = {"x": SIDE + rx, "y": ry, "rx": rx, "ry": ry, "vx": -SPEED_UNIT / 2}
        return table.new(comes, kind=Kind.ROCKET, picture=picture, **place)

    def _new(self, like: Entities, alive: Any, kind: Any, radius: Any, **more: Any) -> Entities:
        picture = jnp.array(list(self.art.first.values()))[jnp.asarray(kind)]
        return like.new(alive, kind=kind, picture=picture, rx=radius, ry=radius, **more)


def _fires(enemies: Entities) -> jax.Array:
    age, timer = enemies.age, enemies.timer
    phase = jnp.where(enemies.kind == Kind.TURRET, age % timer, age - timer)
    return enemies.alive & (timer > 0) & (phase == 0)


def _arriving(due: Entities, now: jax.Array) -> dict[str, Any]:
    """The columns that the queue does not hold. A flyer's nose points the way that it crosses."""
    rotation = _among(due.kind, FLYERS) * jnp.where(due.vx > 0, -QUARTER_TURN, QUARTER_TURN)
    return {"alive": now, "age": 0, "rotation": rotation, "doomed": False}


def _among(kind: jax.Array, kinds: tuple[Kind, ...]) -> jax.Array:
    return (sum(1 << member for member in kinds) >> kind) & 1 == 1


@in_float64
def _slant(chance: jax.Array) -> jax.Array:
    return (chance - 0.5) * float(QUARTER_TURN)


@in_float64
def _over_root(number: jax.Array, square: jax.Array) -> jax.Array:
    return number / jnp.sqrt(square)
