"""The six stages: their reward, discount, step limit and rule of promotion."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from envs.slither.senses import Surroundings

NAMES = ("food", "wall", "enemy", "mass", "mastery", "apex")
NEVER = 1e9


class Stage(NamedTuple):
    """The defaults are the table itself, with a column for each stage."""

    number: Any = (0, 1, 2, 3, 4, 5)
    survival: Any = (0.1, 0.3, 0.3, 0.2, 0.12, 0.1)
    survival_growth: Any = (0, 0.002, 0.001, 0.001, 0.0002, 0.0001)
    food: Any = (3, 5, 5, 8, 6, 8)
    shaping: Any = (0.5, 0.15, 0.1, 0.3, 0.03, 0.03)
    mass_loss: Any = (0, 0, 0, 2, 1.2, 0.5)
    length: Any = (0, 0, 0, 0.02, 0.015, 0.01)
    straight: Any = (0, 0, 0, 0.05, 0, 0)
    wall: Any = (0.3, 1.5, 0.5, 0.5, 0.8, 0.5)
    wall_alarm: Any = (2000, 2500, 2000, 2000, 2500, 2000)
    enemy: Any = (0, 0, 1.5, 1.2, 0.7, 0.15)
    enemy_alarm: Any = (800, 800, 2000, 2000, 2500, 1500)
    approach: Any = (0, 0, 0.5, 0.8, 0.2, 0)
    boost: Any = (0, 0, 0.1, 0.5, 0.05, 0)
    hunger: Any = (0, 0.005, 0.008, 0.1, 0.008, 0.012)
    hunger_grace: Any = (0, 80, 60, 20, 100, 80)
    hunger_cap: Any = (0, 1, 1.5, 3, 1.5, 2.5)
    contest: Any = (0, 0, 0, 0, 0.75, 1)
    zone: Any = (0, 0, 0, 0, 0.04, 0.06)
    kill: Any = (0, 0, 0, 0, 12, 18)
    wall_death: Any = (-15, -40, -40, -35, -45, -40)
    snake_death: Any = (-15, -20, -40, -50, -50, -30)
    discount: Any = (0.85, 0.93, 0.95, 0.97, 0.95, 0.99)
    step_limit: Any = (600, 500, 2000, 2000, 2000, 99_999)


class Promotion(NamedTuple):
    """What the means over a window of episodes must reach."""

    window: Any = (400, 400, 500, 500, 500, 500)
    steps: Any = (80, 120, 350, 1000, 1500, NEVER)
    food: Any = (12, 0, 0, 0, 0, 0)
    most_wall_deaths: Any = (1, 0.1, 1, 1, 1, 1)
    peak_length: Any = (0, 0, 0, 30, 80, 0)


def column[T: (Stage, Promotion)](table: T, number: Any) -> T:
    return type(table)(*jnp.float32(table)[:, number])


class Move(NamedTuple):
    """A step that the agent survived."""

    steps: Any
    """So far, this one included."""
    hungry: Any
    """Steps since it last grew."""
    length: Any
    growth: Any
    ate: Any
    straight: Any
    boosted: Any


def reward(stage: Stage, move: Move, before: Surroundings, now: Surroundings) -> jax.Array:
    gain, to_enemy = jnp.maximum(0, move.growth), now.enemy_distance
    danger, closing = (
        jnp.maximum(0, 1 - to_enemy / stage.enemy_alarm),
        before.enemy_distance - to_enemy,
    )
    spoils = now.food_nearby - before.food_nearby
    earned = [
        stage.survival * (1 + stage.survival_growth * move.steps),
        stage.food * gain,
        # The nearest pellet jumps away when it is eaten, for which the reference charges.
        jnp.clip(stage.shaping * (before.food_distance - now.food_distance), -2, 2) * ~move.ate,
        stage.length * move.length,
        stage.contest * gain * danger,
        stage.zone * danger * ((to_enemy > 250) & (closing <= 40)),
        stage.kill
        * jnp.minimum(spoils / 40, 1)
        * ((spoils > 12) & (before.enemy_distance < stage.enemy_alarm)),
    ]
    charged = [
        stage.mass_loss * jnp.maximum(0, -move.growth),
        stage.straight * move.straight,
        stage.wall * jnp.maximum(0, 1 - now.wall_distance / stage.wall_alarm),
        stage.enemy * danger,
        stage.approach * jnp.maximum(0, closing) / stage.enemy_alarm * (danger > 0),
        stage.boost * jnp.clip((move.length - 30) / 70, 0, 1) * move.boosted,
        jnp.clip(stage.hunger * (move.hungry - stage.hunger_grace), 0, stage.hunger_cap),
    ]
    return jnp.array(earned).sum() - jnp.array(charged).sum()
