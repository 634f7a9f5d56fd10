"""Dodge a boss's patterns of shots until its shield drops, and then shoot it.

It lasts up to five rounds, each of which pays 1, and the last wins. The boss, its shots and the
meteors kill. Meteors also stop shots. In hard mode shots are faster, and the shield stays longer.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, chance, effects
from envs.procgen.engine.arithmetic import (
    HALF_TURN,
    divide,
    heading,
    in_float64,
    mul,
    rounded,
    times,
)
from envs.procgen.engine.art import Art
from envs.procgen.engine.backdrops import numbered, within
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import (
    Entities,
    choose,
    end_to_end,
)
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import (
    Controls,
    fly,
)
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene
from jaxrl.backend.platforms import unrolled_scan

Kind = enum.IntEnum("Kind", "OWN_SHOT DEFLECTED BOSS_SHOT TRAIL EXPLOSION", start=0)

SIDE, TOP_SPEED, RELOAD, BOSS_RADIUS, FLOOR = 20, 0.85, 3, 3, 6
MOST_ROUNDS, PATTERNS, LEG_STEPS, STUN_STEPS, OPEN_LEGS = 5, 4, 20, 40, 500
MOST_METEORS, METEOR_RADIUS, SPIN = 3, np.float32(0.6), float(HALF_TURN / 8)
FATES = {
    Kind.OWN_SHOT: effects.Fate(steps=25),
    Kind.DEFLECTED: effects.Fate(steps=4, fading=0.8),
    Kind.BOSS_SHOT: effects.Fate(steps=50, spin=SPIN),
    Kind.TRAIL: effects.Fate(steps=8, fading=0.7, spin=SPIN),
    Kind.EXPLOSION: effects.EXPLOSION,
}
# Four shots in five steps, of which few stay for 40, and each has a trail of nine.
MOST_BOSS_SHOTS, MOST_OWN_SHOTS, MOST_STOPPED, VOLLEY = 40, 8, 8, 8
MOST_ENTITIES = {"easy": 340, "hard": 260}
OWN_SHOT_TYPE, BOSS_SHOT_TYPE = 1, 4
SPRITES = {
    "agent": Pictures(
        within(
            "misc_assets", "playerShip1_blue playerShip1_green playerShip2_orange playerShip3_red"
        ),
        0,
    ),
    "boss": Pictures(
        within("misc_assets", "enemyShipBlack1 enemyShipBlue2 enemyShipGreen3 enemyShipRed4"), 2
    ),
    "laser": Pictures(within("misc_assets", "laserGreen14 laserRed11 laserBlue09"), BOSS_SHOT_TYPE),
    "shield": Pictures(["misc_assets/shield2"], 3),
    "meteor": Pictures(
        (
            *numbered("misc_assets/spaceMeteors_00", 4),
            *numbered("misc_assets/meteorGrey_big", 4),
        ),
        7,
    ),
    "explosion": effects.EXPLOSION_PICTURES,
}
BODY = ("x", "y", "rx", "ry", "vx", "vy", "picture")


class Plan(NamedTuple):
    """What a level fixes."""

    round_health: jax.Array
    shielded_legs: jax.Array
    patterns: jax.Array
    """Each round's."""
    own_laser: jax.Array
    boss_laser: jax.Array


class Boss(NamedTuple):
    """It flies in legs, each to a random place, and its shield changes after some of them."""

    body: Entities
    health: jax.Array
    round: jax.Array
    shielded: jax.Array
    legs_left: jax.Array
    steps_left: jax.Array
    stunned_until: jax.Array


class Arena(NamedTuple):
    opening: Opening
    plan: Plan
    boss: Boss
    meteors: Entities
    entities: Entities
    agent: Entities
    fired_at: jax.Array
    deflection: jax.Array
    """The chance that sets the angle at which the shield next returns a shot."""


class BossFight(Game):
    time_limit, level_draws, step_draws = 4000, 90, 4
    steps_for_each_level, top_speeds = 16, (TOP_SPEED, 0.5)

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        self.art, self._shot_speed = Art(backdrops.SPACE, SPRITES, look), 0.5 if self.easy else 0.75

    def start(self, draws: Draws) -> Arena:
        opening, zero = Opening.draw(draws, self.art.backdrops, SIDE), jnp.int32(0)
        body = self._body(draws, "boss", BOSS_RADIUS, x=SIDE / 2, y=SIDE / 2)
        round_health, rounds = 1 + draws.below(9), 1 + draws.below(MOST_ROUNDS)
        legs, agent = 2 + draws.below(2 if self.easy else 4), self._body(draws, "agent", 0.75)
        lasers = [self.art.first["laser"] + draws.below(self.art.counts["laser"]) for _ in range(2)]
        plan = Plan(
            round_health, legs, draws.below(PATTERNS, np.arange(MOST_ROUNDS) < rounds), *lasers
        )
        boss = Boss(body, round_health * rounds, zero, jnp.bool(True), legs, zero + LEG_STEPS, zero)
        agent = chance.agent_placed(draws, agent, SIDE, self._shield(body))._replace(y=agent.ry)
        draws.bits()  # It chooses a direction for the meteors, which do not move.
        meteors = self._meteors(draws, agent, self._shield(body))
        entities = Entities.empty(
            MOST_ENTITIES[self.mode], *BODY, "kind", "rotation", "opacity", "age", "doomed"
        )
        return Arena(opening, plan, boss, meteors, entities, agent, zero, jnp.float32(0))

    def step(
        self, state: Arena, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Arena, Result]:
        agent, plan = fly(state.agent, controls, TOP_SPEED, SIDE), state.plan
        entities = effects.aged(state.entities.drifted(), FATES)
        dangers = (
            state.boss.body.drifted(),
            state.meteors,
            entities.only(entities.kind == Kind.BOSS_SHOT),
        )
        died = jnp.array([danger.touches(agent).any() for danger in dangers]).any()
        boss, entities, sparks, rounds, won = self._land_shots(
            state, entities.only(~entities.doomed), time
        )
        entities, dust, unheard = self._stop_at_meteors(entities, state.meteors)
        entities = entities.only(entities.within(SIDE))

        aim, firing, across, up = draws.uniform(np.ones(4, bool))
        boss = _flying_on(boss, plan, across, up)
        fires = (controls.special == 1) & (time - state.fired_at >= RELOAD)
        own = self._new(entities, agent.only(fires), Kind.OWN_SHOT, 0.25, plan.own_laser, vy=1)
        stunned = time <= boss.stunned_until
        wound = boss.body._replace(
            alive=stunned & (time % 3 == 0),
            x=boss.body.x + mul(2 * across - 1, boss.body.rx),
            y=boss.body.y + mul(2 * up - 1, boss.body.ry),
        )
        volley = self._volley(entities, boss, plan, time, aim, firing).only(~stunned)
        shots = end_to_end(entities.only(entities.kind == Kind.BOSS_SHOT), volley)
        shots, _, untrailed = shots.newest_first(MOST_BOSS_SHOTS)
        trails = entities.new(
            **shots._asdict()
            | {"kind": Kind.TRAIL, "age": 0, "vx": shots.vx / 2, "vy": shots.vy / 2}
        )
        entities, overflow = entities.joined_by(
            sparks.only(sparks.within(SIDE)),
            dust,
            own,
            self._explosions(entities, wound, 0.75),
            volley,
            trails,
        )
        fired_at = jnp.where(fires, time, state.fired_at)
        state = Arena(state.opening, plan, boss, state.meteors, entities, agent, fired_at, aim)
        return state, Result(
            rounds + WIN_REWARD * won, won | died, won, overflow + unheard + untrailed
        )

    def scene(self, state: Arena, time: jax.Array, side: int) -> Scene:
        camera, boss, opening = Camera(self.art, side, SIDE), state.boss, state.opening
        fixtures = end_to_end(boss.body, self._shield(boss.body).only(boss.shielded), state.meteors)
        entities = state.entities
        if self.art.flat:
            own = self.art.as_type(entities.picture, OWN_SHOT_TYPE)
            is_own = (entities.kind == Kind.OWN_SHOT) | (entities.kind == Kind.DEFLECTED)
            entities = entities._replace(picture=jnp.where(is_own, own, entities.picture))
        sprites = tuple(camera.sprites(x) for x in (fixtures, entities, state.agent))
        return Scene(camera.backdrop(opening.backdrop, opening.backdrop_shift, SIDE), sprites)

    def _body(self, draws: Draws, name: str, rx: Any, **place: Any) -> Entities:
        picture = self.art.first[name] + draws.below(self.art.counts[name])
        ry = divide(rx, self.art.aspect(picture))
        return Entities.empty(1, *BODY).new(rx=rx, ry=ry, picture=picture, **place)

    def _shield(self, boss: Entities) -> Entities:
        rx, ry = (times(r, factor=1.2) for r in (boss.rx, boss.ry))
        return boss._replace(rx=rx, ry=ry, picture=jnp.int32(self.art.first["shield"]))

    def _meteors(self, draws: Draws, agent: Entities, shield: Entities) -> Entities:
        """Low down. One that would touch anything is left out."""
        count, r, placed = 1 + draws.below(MOST_METEORS), METEOR_RADIUS, [agent, shield]
        lowest = rounded(2 * agent.ry + r) + 0.5
        for index in range(MOST_METEORS):
            with draws.only_if(index < count):
                y = mul(draws.uniform(), rounded(FLOOR - lowest) - r) + lowest
                meteor = self._body(
                    draws, "meteor", r, x=chance.within(draws.uniform(), r, 0, SIDE), y=y
                )
            placed.append(meteor.only((index < count) & ~end_to_end(*placed).touches(meteor).any()))
        return end_to_end(*placed[2:])

    def _land_shots(self, state: Arena, entities: Entities, time: jax.Array) -> tuple[Any, ...]:
        """The boss, the entities, the sparks, how many rounds ended, and whether the last did.

        The newest shot lands first. The shield is still where the boss was a step ago.
        """
        plan, shield = state.plan, self._shield(state.boss.body)
        shots, rows, _ = entities.only(entities.kind == Kind.OWN_SHOT).newest_first(MOST_OWN_SHOTS)

        def land(boss: Boss, touches: Any) -> tuple[Boss, Any]:
            deflected, hits = boss.shielded & touches[0], ~boss.shielded & touches[1]
            boss = boss._replace(health=boss.health - hits)
            ends_round = hits & (boss.health % plan.round_health == 0)
            next_round = boss._replace(
                body=boss.body._replace(vx=0.0, vy=0.0),
                round=boss.round + 1,
                shielded=jnp.bool(True),
                legs_left=plan.shielded_legs,
                steps_left=jnp.int32(STUN_STEPS),
                stunned_until=time + STUN_STEPS,
            )
            wins = ends_round & (boss.health == 0)
            boss = choose(ends_round & ~wins, next_round, boss)
            return boss, (deflected, hits, ends_round, wins, boss.body.vx, boss.body.vy)

        boss = state.boss._replace(body=state.boss.body.drifted())
        boss, results = unrolled_scan(land, boss, (shots.touches(shield), shots.touches(boss.body)))
        deflected, hits, rounds, wins, vx, vy = results
        sparks = self._explosions(entities, shots.only(hits), shots.rx / 2, vx=vx, vy=vy)
        deflected, hits = (
            jnp.zeros_like(entities.alive).at[rows].max(x) for x in (deflected, hits)
        )
        vx, vy = heading(_deflected_angle(state.deflection), 0.5)
        returned = entities._replace(kind=Kind.DEFLECTED, age=0, vx=vx, vy=vy)
        return (
            boss,
            choose(deflected, returned, entities).only(~hits),
            sparks,
            rounds.sum(),
            wins.any(),
        )

    def _stop_at_meteors(
        self, entities: Entities, meteors: Entities
    ) -> tuple[Entities, Entities, Any]:
        """Shots explode there, and trails vanish."""
        touching = meteors.map(lambda column: column[:, None]).touches(entities).any(axis=0)
        is_shot = (entities.kind == Kind.OWN_SHOT) | (entities.kind == Kind.BOSS_SHOT)
        shots, _, unheard = entities.only(touching & is_shot).newest_first(MOST_STOPPED)
        left = entities.only(~(touching & (is_shot | (entities.kind == Kind.TRAIL))))
        return left, self._explosions(entities, shots, shots.rx / 2), unheard

    def _volley(
        self, like: Entities, boss: Boss, plan: Plan, time: Any, aim: Any, firing: Any
    ) -> Entities:
        """Shielded, it fires its round's pattern: a fan, a cross, a ring or single shots."""
        order = np.arange(VOLLEY, dtype=np.float32)
        fan = np.float32(1.5 * float(HALF_TURN) + np.float64((order - 2) * HALF_TURN / 8))
        cross = _swinging_angle(abs(8 - time // 5 % 16), order * HALF_TURN / 2)
        ring = 2 * HALF_TURN / VOLLEY * order + mul(2 * aim, HALF_TURN)
        single = jnp.full(VOLLEY, mul(HALF_TURN, 1 + aim))
        pattern = jnp.where(boss.shielded, plan.patterns[boss.round], PATTERNS - 1)
        count, period = jnp.array([(5, 8), (4, 5), (VOLLEY, 10), (1, 4)])[pattern]
        due = jnp.where(boss.shielded, time % period == 0, firing < 0.1)
        vx, vy = heading(jnp.stack([fan, cross, ring, single])[pattern], self._shot_speed)
        source = boss.body._replace(alive=due & (order < count))
        return self._new(like, source, Kind.BOSS_SHOT, 0.5, plan.boss_laser, vx=vx, vy=vy)

    def _explosions(self, like: Entities, source: Entities, radius: Any, **motion: Any) -> Entities:
        return self._new(
            like, source, Kind.EXPLOSION, radius, self.art.first["explosion"], **motion
        )

    def _new(
        self, like: Entities, source: Entities, kind: Any, radius: Any, picture: Any, **motion: Any
    ) -> Entities:
        place = {"x": source.x, "y": source.y, "rx": radius, "ry": radius}
        return like.new(source.alive, kind=kind, picture=picture, **place, **motion)


def _flying_on(boss: Boss, plan: Plan, across: jax.Array, up: jax.Array) -> Boss:
    x = chance.within(across, BOSS_RADIUS, 0, SIDE)
    y = chance.within(up, BOSS_RADIUS, FLOOR, SIDE - FLOOR)
    vx, vy = divide(x - boss.body.x, LEG_STEPS), divide(y - boss.body.y, LEG_STEPS)
    changes = boss.legs_left == 0
    legs = jnp.where(boss.shielded, OPEN_LEGS, plan.shielded_legs)
    new_leg = boss._replace(
        body=boss.body._replace(vx=vx, vy=vy),
        shielded=boss.shielded ^ changes,
        legs_left=jnp.where(changes, legs, boss.legs_left - 1),
        steps_left=jnp.int32(LEG_STEPS),
    )
    return choose(boss.steps_left <= 0, new_leg, boss._replace(steps_left=boss.steps_left - 1))


@in_float64
def _deflected_angle(chance: jax.Array) -> jax.Array:
    return float(HALF_TURN) * (1.25 + 0.5 * chance)


@in_float64
def _swinging_angle(phase: jax.Array, arm: jax.Array) -> jax.Array:
    return mul(float(HALF_TURN), 1.25 + phase / 16) + arm
