"""The arena's rules: spawning, moving, colliding and eating."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs.slither.options import SlitherOptions
from envs.slither.snakes import (
    FAR,
    FIRST_BOOST,
    MOST_MASS,
    SEGMENTS,
    START_MASS,
    TURNS,
    Arena,
    apart,
    in_disc,
    least,
    norm,
    squared,
    unit,
)
from jaxrl.backend.hashed_random import uniform

STRIDE, SPAWN_SHARE, SPAWN_CANDIDATES, HEAVIEST_SPAWN = 4, 2 / 3, 8, 60
REMAINS_SPACING, REMAINS_SIZE, REMAINS_MASS = 4, 10, 2


class Deaths(NamedTuple):
    by_wall: jax.Array
    by_snake: jax.Array


def new_arena(key: jax.Array, options: SlitherOptions) -> Arena:
    count, (food_key, key) = options.opponents + 1, jax.random.split(key)
    pellets = in_disc(uniform(food_key, (2, options.pellets)), options.arena_radius)
    empty = Arena(
        trail=jnp.full((2, count, SEGMENTS), FAR),
        heading=jnp.zeros(count),
        mass=jnp.full(count, START_MASS),
        speed=jnp.full(count, options.speed, jnp.float32),
        food=jnp.pad(pellets, [(0, 0), (0, options.remains)]),
        food_size=jnp.float32(np.arange(options.pellets + options.remains) < options.pellets),
        next_remains=jnp.int32(0),
    )

    def add(index: jax.Array, arena: Arena) -> Arena:
        return _spawn(jax.random.fold_in(key, index), arena, jnp.arange(count) == index, options)

    return jax.lax.fori_loop(0, count, add, empty)


def advance(
    key: jax.Array, arena: Arena, actions: jax.Array, options: SlitherOptions
) -> tuple[Arena, Deaths]:
    food_key, spawn_key = jax.random.split(key)
    arena = move(arena, actions, options)
    deaths = collisions(arena, options)
    dead = deaths.by_wall | deaths.by_snake
    arena, fallen = _eat(food_key, arena, ~dead, options), dead.at[0].set(False)
    return _spawn(spawn_key, _drop_remains(arena, fallen, options), fallen, options), deaths


def move(arena: Arena, actions: jax.Array, options: SlitherOptions) -> Arena:
    boosts = (actions >= FIRST_BOOST) & (arena.mass > START_MASS)
    heading = (arena.heading + jnp.asarray(TURNS)[actions] / 2) % (2 * np.pi)
    speed = jnp.where(boosts, options.boost_speed, options.speed)
    heads = arena.heads + STRIDE * speed * unit(heading)
    return arena._replace(
        trail=jnp.concatenate([heads[..., None], arena.trail[..., :-1]], axis=-1),
        heading=heading,
        speed=speed.astype(jnp.float32),
        mass=jnp.maximum(START_MASS, arena.mass - boosts * options.boost_cost),
    )


def collisions(arena: Arena, options: SlitherOptions) -> Deaths:
    heads, head_radius = arena.heads, arena.head_radius
    to_body = jnp.sqrt(least(squared(arena.bodies[:, None] - heads[:, :, None, None])))
    to_head = norm(heads[:, None] - heads[:, :, None])
    gaps = jnp.minimum(to_body - arena.body_radius, to_head - head_radius)
    touches = (gaps < head_radius[:, None]) & ~np.eye(len(gaps), dtype=bool)
    by_wall = options.arena_radius - norm(heads) <= head_radius
    return Deaths(by_wall, touches.any(axis=1) & ~by_wall)


def _eat(key: jax.Array, arena: Arena, alive: jax.Array, options: SlitherOptions) -> Arena:
    gaps = squared(arena.pellets[:, None] - arena.heads[:, :, None])
    reach = jnp.where(alive, (arena.head_radius + options.eating_reach) ** 2, -1)
    gaps = jnp.where(gaps <= reach[:, None], gaps, jnp.inf)
    nearest = gaps.view(jnp.int32).min(axis=0).view(jnp.float32)
    eaten, ordinary = nearest < jnp.inf, np.arange(gaps.shape[1]) < options.pellets
    gained = jnp.where((gaps == nearest) & eaten, np.where(ordinary, 1, REMAINS_MASS), 0).sum(
        axis=1
    )
    # Few are eaten in a step, so two rarely get the same one of a short list of new places.
    places = in_disc(uniform(key, (2, 32)), options.arena_radius)
    turn = apart(jnp.tile(apart(places), (1, -(-len(ordinary) // 32))))[:, : len(ordinary)]
    return arena._replace(
        mass=jnp.minimum(MOST_MASS, arena.mass + gained),
        food=jnp.where(eaten, turn, arena.food),
        food_size=arena.food_size * (ordinary | ~eaten),
    )


def _drop_remains(arena: Arena, fallen: jax.Array, options: SlitherOptions) -> Arena:
    drops = (arena.in_body & fallen[:, None])[:, ::REMAINS_SPACING].ravel()
    slots = options.pellets + (arena.next_remains + drops.cumsum() - 1) % options.remains
    slots = jnp.where(drops, slots, len(arena.food_size))
    points = arena.trail[:, :, ::REMAINS_SPACING].reshape(2, -1)
    return arena._replace(
        food=arena.food.at[:, slots].set(points, mode="drop"),
        food_size=arena.food_size.at[slots].set(REMAINS_SIZE, mode="drop"),
        next_remains=(arena.next_remains + drops.sum()) % options.remains,
    )


def _spawn(key: jax.Array, arena: Arena, which: jax.Array, options: SlitherOptions) -> Arena:
    """Each takes, of a few random places, the one farthest from the others' heads."""
    shares = uniform(key, (3, len(which), SPAWN_CANDIDATES))
    candidates = in_disc(shares, SPAWN_SHARE * options.arena_radius)
    others = jnp.where(which, FAR, arena.heads)
    room = least(squared(candidates[..., None] - others[:, None, None]))
    head = jnp.take_along_axis(candidates, room.argmax(axis=1)[None, :, None], axis=2)
    heading = 2 * np.pi * shares[2, :, 0]
    trail = head - unit(heading)[..., None] * STRIDE * options.speed * np.arange(SEGMENTS)
    mass = START_MASS + shares[2, :, 1] * (HEAVIEST_SPAWN - START_MASS) * (
        np.arange(len(which)) > 0
    )
    return arena._replace(
        trail=jnp.where(which[:, None], trail, arena.trail),
        heading=jnp.where(which, heading, arena.heading),
        mass=jnp.where(which, mass, arena.mass),
        speed=jnp.where(which, options.speed, arena.speed),
    )
