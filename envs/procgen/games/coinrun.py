"""Run right and jump to the coin, which wins. Saws, monsters and lava are death.

Crates hold up an agent that falls on them, unless it presses down. Easy mode has one look, and
monsters only in pits.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.procgen.engine import backdrops, effects, footing
from envs.procgen.engine.arithmetic import mul, rounded
from envs.procgen.engine.art import Art
from envs.procgen.engine.camera import Camera
from envs.procgen.engine.entities import Entities, choose, last_row
from envs.procgen.engine.game import WIN_REWARD, Game, Opening, Result
from envs.procgen.engine.grid import cell_at
from envs.procgen.engine.look import USUAL, Look, Pictures
from envs.procgen.engine.movement import SLACK, Controls, Solid, move, nudge, stopped_by, to_clear
from envs.procgen.engine.random_numbers import Draws
from envs.procgen.engine.scene import Scene
from envs.procgen.games.coinrun_levels import (
    MOST_DRAWS,
    MOST_SECTIONS,
    SIDE,
    Cell,
    Kind,
    is_ground,
    make_level,
)
from jaxrl.backend.platforms import unrolled_loop

CELLS_IN_VIEW = 13
# Ground is 24 cells high at most, a pile 3 and a jump 7, and the view reaches 7 above that.
HIGHEST_IN_VIEW = 42
TOP_SPEED, JUMP_SPEED, GRAVITY = 0.5, 1.5, 0.2
GRIP = np.float32(0.2)
AIR_GRIP = GRIP * np.float32(0.15)
AGENT_RX, AGENT_RY = np.float32(0.5), np.float32(0.5787)
MOST_SUBSTEPS, MOST_PUSHES = 6, 5
# The agent's picture has empty room above its head.
HEADROOM = {"shift": -0.7415, "stretch": 1.7415}

COLOURS = ("Beige", "Blue", "Green", "Pink", "Yellow")
GROUNDS = ("Dirt", "Grass", "Planet", "Sand", "Snow", "Stone")
SLIMES = ("slimeBlock", "slimePurple", "slimeBlue", "slimeGreen")
MONSTERS = (*SLIMES, "mouse", "snail", "ladybug", "wormGreen", "wormPink")
SPRITES = {
    **{
        pose: Pictures([f"kenney/Players/128x256/{x}/alien{x}_{pose}" for x in COLOURS], type_)
        for pose, type_ in {"stand": 0, "walk1": 12, "walk2": 13}.items()
    },
    "monster": Pictures(
        [f"kenney/Enemies/{name}{pose}" for pose in ("", "_move") for name in MONSTERS], (6, 7)
    ),
    "saw": Pictures(["kenney/Enemies/sawHalf", "kenney/Enemies/sawHalf_move"], (2, 3)),
    "crate": Pictures(
        [f"kenney/Tiles/boxCrate{look}" for look in ("", "_double", "_single", "_warning")], 20
    ),
    "puff": effects.PUFF_PICTURES,
    "earth": Pictures([f"kenney/Ground/{name}/{name.lower()}Center" for name in GROUNDS], 15),
    "surface": Pictures([f"kenney/Ground/{name}/{name.lower()}Mid" for name in GROUNDS], 16),
    "lava": Pictures(["kenney/Tiles/lava", "kenney/Tiles/lavaTop_low"], (17, 18)),
    "coin": Pictures(["kenney/Items/coinGold"], 1),
}


class Course(NamedTuple):
    opening: Opening
    colour: jax.Array
    ground: jax.Array
    cells: jax.Array
    things: Entities
    """The table has a row for all that a level can hold, so it cannot overflow."""
    puffs: Entities
    """[age, thing]"""
    agent: Entities
    on_crate: jax.Array


class CoinRun(Game):
    level_draws, exploration_level = 6 + MOST_DRAWS, 1949448038
    top_speeds = TOP_SPEED, JUMP_SPEED

    def __init__(self, mode: str, look: Look = USUAL) -> None:
        super().__init__(mode, look)
        scenery = backdrops.PLATFORM[:1] if self.easy else backdrops.PLATFORM
        unseen = 1 - HIGHEST_IN_VIEW / SIDE if look.center_agent else 0
        self.art = Art(scenery, SPRITES, look, unseen)

    def start(self, draws: Draws) -> Course:
        opening = Opening.draw(draws, self.art.backdrops, SIDE)
        colour, ground = (
            jnp.int32(0) if self.easy else draws.below(len(looks)) for looks in (COLOURS, GROUNDS)
        )
        cells, things = make_level(draws, monsters_on_plateaus=not self.easy)
        puffs = effects.no_puffs(len(things.x))
        body = {
            "x": 1 + AGENT_RX,
            "y": 1 + AGENT_RY,
            "rx": AGENT_RX,
            "ry": AGENT_RY,
            "vx": 0,
            "vy": 0,
        }
        agent = Entities.of(**body, picture=self.art.first["walk1"] + colour, mirrored=False)
        return Course(opening, colour, ground, cells, things, puffs, agent, jnp.array(False))

    def step(
        self, state: Course, controls: Controls, time: jax.Array, draws: Draws
    ) -> tuple[Course, Result]:
        cells, things, supported = state.cells, state.things, _supported(state)
        controls = controls._replace(y=jnp.where(supported, controls.y, jnp.minimum(controls.y, 0)))
        agent = _accelerated(state.agent, controls, supported)
        # Those that the agent began the step above.
        crates = things.only((things.kind == Kind.CRATE) & (controls.y >= 0))
        crates = crates.only(agent.y >= rounded(crates.y + crates.ry) + agent.ry)

        monsters = things.only(things.kind == Kind.MONSTER)
        nudge_monsters = functools.partial(_nudge_monsters, cells, crates.only(agent.vy < 0))
        moved, at_crates = move(monsters, controls.x_first(monsters), nudge_monsters)
        things = choose(monsters.alive, moved, things)
        agent, landed = _moved(agent, controls.x_first(agent, steered=True), cells, crates)

        touched = _cells_touched(cells, agent)
        won = (touched == Cell.COIN).any()
        burnt = ((touched == Cell.LAVA) | (touched == Cell.LAVA_SURFACE)).any()
        caught = (things.touches(agent) & (things.kind != Kind.CRATE)).any()

        poses = (self.art.first[name] for name in ("stand", "walk1", "walk2", "walk1"))
        picture = state.colour + footing.pose(agent, controls, supported, time, *poses)
        agent = controls.facing(agent)._replace(picture=picture)
        puffs = effects.with_new_puffs(state.puffs, moved)
        state = state._replace(
            things=things, puffs=puffs, agent=agent, on_crate=landed | at_crates.any()
        )
        return state, Result(WIN_REWARD * won, won | burnt | caught, won)

    def scene(self, state: Course, time: jax.Array, side: int) -> Scene:
        first, things, opening = self.art.first, state.things, state.opening
        centre = state.agent.x, state.agent.y
        camera = Camera.following(self.art, side, CELLS_IN_VIEW, centre, (SIDE, SIDE))
        ground = first["earth"] + state.ground, first["surface"] + state.ground
        by_cell = None, *ground, first["lava"], first["lava"] + 1, first["coin"], None
        striding = len(MONSTERS) * (time // 5 % 2)
        by_kind = jnp.array([first["saw"] + time % 2, first["monster"] + striding, first["crate"]])
        things = things._replace(
            picture=by_kind[things.kind] + things.picture, mirrored=(things.vx > 0) & (time > 0)
        )
        sprites = (
            camera.sprites(state.agent, layer=1, **HEADROOM),
            camera.sprites(things, layer=things.kind == Kind.MONSTER),
            camera.sprites(effects.puffs_to_draw(state.puffs, first["puff"])),
        )
        backdrop = camera.backdrop(opening.backdrop, opening.backdrop_shift, SIDE)
        return Scene(
            backdrop, sprites, camera.tiles(state.cells, Cell.EARTH, by_cell, one_size=True)
        )


def _supported(state: Course) -> jax.Array:
    on_ground = footing.stands(_ground_of(state.cells), state.agent, AGENT_RX, AGENT_RY)
    return (state.on_crate | on_ground) & (state.agent.vy == 0)


def _ground_of(cells: jax.Array) -> Solid:
    return lambda x, y: is_ground(cell_at(cells, x, y, Cell.EARTH))


def _accelerated(agent: Entities, controls: Controls, supported: jax.Array) -> Entities:
    grip = jnp.where(supported, GRIP, AIR_GRIP)
    vx = mul(1 - grip, agent.vx) + grip * TOP_SPEED * controls.x
    falling = rounded(agent.vy + jnp.where(supported, GRAVITY * controls.y, 0)) - GRAVITY
    return agent._replace(
        vx=jnp.where(abs(vx) < grip * TOP_SPEED, 0, vx),
        vy=jnp.where(controls.y > 0, JUMP_SPEED, jnp.clip(falling, -JUMP_SPEED, JUMP_SPEED)),
    )


def _moved(
    agent: Entities, x_first: jax.Array, cells: jax.Array, crates: Entities
) -> tuple[Entities, jax.Array]:
    """A falling agent is pushed clear of a crate, up or down, and then of any it meets there.

    That ends its fall, so it happens once at most. A rehearsal finds where, which costs less than
    allowing for pushes in every substep.
    """
    terrain = stopped_by(_ground_of(cells))

    def nudged(agent: Entities, dx: Any, dy: Any) -> tuple[Entities, jax.Array, jax.Array]:
        agent, blocked = nudge(terrain, agent, dx, dy)
        return agent, blocked, (dx == 0) & (agent.vy < 0) & crates.touches(agent, SLACK).any()

    def until_it_lands(agent: Entities, dx: Any, dy: Any) -> Any:
        after, blocked, lands = nudged(agent, dx, dy)
        return choose(agent.alive, after.only(~lands), agent), blocked, False

    def push(_: Any, agent: Entities) -> Entities:
        row = last_row(crates.touches(agent, SLACK))
        crate = crates.at(row)
        clear = to_clear(crate.y, agent.y, crate.ry + agent.ry)
        return choose(row >= 0, nudge(terrain, agent, 0.0, clear)[0], agent)

    landing = move(agent, x_first, until_it_lands, MOST_SUBSTEPS)[0]._replace(alive=agent.alive)
    pushed = unrolled_loop(MOST_PUSHES, push, landing)

    def with_its_landing(agent: Entities, dx: Any, dy: Any) -> Any:
        agent, blocked, lands = nudged(agent, dx, dy)
        y, vy = choose(lands, (pushed.y, 0), (agent.y, agent.vy))
        return agent._replace(y=y, vy=vy), blocked | lands, lands

    return move(agent, x_first, with_its_landing, MOST_SUBSTEPS)


def _nudge_monsters(
    cells: jax.Array, crates: Entities, monsters: Entities, dx: Any, dy: Any
) -> Any:
    """They turn at ground and fences, and plain earth also slows them.

    One that passes a crate on which the agent could land counts as the agent's landing there.
    """

    def terrain(x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        cell = cell_at(cells, x, y, Cell.EARTH)
        return cell == Cell.EARTH, is_ground(cell) | (cell == Cell.FENCE)

    monsters, blocked = nudge(terrain, monsters, dx, dy)
    # A monster never leaves its section.
    own_crates = jax.tree.map(lambda x: x.reshape(MOST_SECTIONS, -1, 1), crates)
    by_section = jax.tree.map(lambda x: x.reshape(MOST_SECTIONS, 1, -1), monsters)
    in_crate = own_crates.touches(by_section, SLACK).any(1).ravel()
    return monsters, blocked | (in_crate & (dx == 0)), in_crate & (dx == 0)


def _cells_touched(cells: jax.Array, agent: Entities) -> jax.Array:
    """The agent is two cells wide at most, and three high."""
    xs = agent.x + np.array([-1, 1], np.float32) * (AGENT_RX + SLACK)
    ys = agent.y + np.array([-1, 0, 1], np.float32) * (AGENT_RY + SLACK)
    return cell_at(cells, xs, ys[:, None], Cell.EARTH)
