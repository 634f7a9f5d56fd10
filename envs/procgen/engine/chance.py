"""Random choices that take a varying number of draws: without repeats, and of a free place."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from envs.procgen.engine.arithmetic import mul, rounded
from envs.procgen.engine.entities import Entities, first_rows
from envs.procgen.engine.random_numbers import Draws, below

TRIES = 101


class Area(NamedTuple):
    x: Any
    y: Any
    width: Any
    height: Any


def nth(mask: jax.Array, n: Any) -> jax.Array:
    """For each `n`, counted from 0, the flat index of that place among those where `mask` holds."""
    ranks = mask.ravel().cumsum(dtype=jnp.int32)
    return jnp.searchsorted(ranks, n, "right", method="scan_unrolled").astype(jnp.int32)


def one_of(draws: Draws, mask: jax.Array) -> jax.Array:
    return nth(mask, draws.below(jnp.maximum(mask.sum(), 1)))


def dealt(draws: Draws, total: Any, count: Any, most: int) -> jax.Array:
    """The first `count` of `total` cards, each taken at random from those that are left."""
    turns = jnp.arange(most, dtype=jnp.int16)
    picks = draws.below(jnp.maximum(total - turns, 1), when=turns < count).astype(jnp.int16)

    def put_back(cards: jax.Array, taken: Any) -> tuple[jax.Array, None]:
        turn, pick = taken
        return cards + ((turns > turn) & (cards >= pick)), None

    return jax.lax.scan(put_back, picks, (turns, picks), reverse=True)[0].astype(jnp.int32)


def distinct(draws: Draws, limit: Any, count: Any, most: int, tries: int) -> jax.Array:
    """`count` different numbers below `limit`, then padding up to `most`. A repeat is redrawn."""
    numbers, turns = below(draws.peek(tries), limit).astype(jnp.int16), jnp.arange(tries)
    repeats = ((numbers[:, None] == numbers) & (turns[:, None] > turns)).any(axis=1)
    rows, found = first_rows(~repeats, most)
    draws.skip(jnp.where(count > 0, rows[count - 1] + 1, 0))
    draws.require(found >= count)
    return numbers.at[rows].get(mode="clip").astype(jnp.int32)


def within(chance: jax.Array, radius: Any, start: Any, length: Any) -> jax.Array:
    """The centre of something that lies whole in a stretch, along one axis."""
    return rounded(mul(jnp.float32(length) - 2 * radius, chance) + radius) + start


def placed(
    draws: Draws, body: Entities, area: Area, *obstacles: Entities, tries: int = TRIES
) -> Entities:
    """Somewhere in `area`, touching no obstacle unless every try does. A dead one draws nothing."""

    def along(radius: jax.Array, start: Any, length: Any) -> jax.Array:
        roomy = length > 2 * radius
        return jnp.where(
            roomy, within(draws.uniform(roomy), radius, start, length), start + length / 2
        )

    def try_again(carry: Any) -> Any:
        x, y = along(body.rx, area.x, area.width), along(body.ry, area.y, area.height)
        blocked = jnp.array([o.touches(body._replace(x=x, y=y)).any() for o in obstacles]).any()
        return x, y, carry[2] + 1, blocked

    first = body.x, body.y, jnp.int32(0), body.alive
    x, y, *_ = draws.while_loop(lambda carry: carry[3] & (carry[2] < tries), try_again, first)
    return body._replace(x=x, y=y)


def placed_in_turn(draws: Draws, bodies: Entities, area: Area, *obstacles: Entities) -> Entities:
    """As `placed`, where each is an obstacle to those that follow."""

    def place(bodies: Entities, index: jax.Array) -> tuple[Entities, None]:
        earlier = bodies.only(jnp.arange(len(bodies.x)) < index)
        body = placed(draws, bodies.at(index), area, earlier, *obstacles)
        return bodies._replace(
            x=bodies.x.at[index].set(body.x), y=bodies.y.at[index].set(body.y)
        ), None

    return draws.scan(place, bodies, len(bodies.x))[0]


def agent_placed(draws: Draws, agent: Entities, side: int, *obstacles: Entities) -> Entities:
    return placed(draws, agent, Area(0, 0, side, side), *obstacles, tries=TRIES - 1)
