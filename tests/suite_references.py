"""Each suite played through its own public functions, for the adapters to be held to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np


class Seen(NamedTuple):
    obs: Any
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    mask: Any = None
    stats: Any = None


class Reference(NamedTuple):
    reset: Callable  # key -> state, Seen
    step: Callable  # key, state, action -> state, Seen


def craftax(name, max_timesteps):
    from craftax.craftax_env import make_craftax_env_from_name

    env = make_craftax_env_from_name(name, auto_reset=False)
    params = env.default_params.replace(max_timesteps=max_timesteps)

    def shown(obs):
        return jnp.round(obs * 255) if "Pixels" in name else obs

    def reset(key):
        obs, state = env.reset(key, params)
        return state, Seen(shown(obs))

    def step(key, state, action):
        obs, state, reward, done, info = env.step(key, state, action, params)
        dead = (state.player_health <= 0) | (done & (state.timestep < max_timesteps))
        stats = {name: info[f"Achievements/{name}"] for name in ("collect_wood", "wake_up")}
        return state, Seen(shown(obs), reward, dead, done & ~dead, stats=stats)

    return Reference(reset, step)


def _braxlike(env, episode_length):
    """The time limit is counted here, on the bare task."""

    def reset(key):
        state = env.reset(key)
        return (state, 0), Seen(state.obs)

    def step(key, carry, action):
        state, steps = env.step(carry[0], action), carry[1] + 1
        done = state.done != 0
        return (state, steps), Seen(
            state.obs, state.reward, done, (steps >= episode_length) & ~done
        )

    return Reference(reset, step)


def brax(name, episode_length):
    from brax import envs

    return _braxlike(envs.get_environment(name), episode_length)


def falling_pole():
    """Playground's tasks that need no download have no true end, so this one is given one."""
    from mujoco_playground import registry

    config = registry.get_default_config("CartpoleBalance")
    config.update({"impl": "jax", "episode_length": 30})

    class FallingPole(type(registry.load("CartpoleBalance", config))):
        def step(self, state, action):
            state = super().step(state, action)
            return state.replace(done=jnp.float32(jnp.abs(state.data.qpos[1]) > 0.05))

    return FallingPole(swing_up=False, sparse=False, config=config)


def playground():
    return _braxlike(falling_pole(), 30)


def jumanji(env, obs, mask=jnp.ravel, action=lambda ours: ours):
    def seen(timestep):
        ended, theirs = timestep.last(), timestep.observation
        over = ended & jnp.all(timestep.discount == 0)
        return Seen(
            obs(theirs), timestep.reward.sum(), over, ended & ~over, mask(theirs.action_mask)
        )

    def reset(key):
        state, timestep = env.reset(key)
        return state, seen(timestep)

    def step(key, state, ours):
        state, timestep = env.step(state, action(ours))
        return state, seen(timestep)

    return Reference(reset, step)


def small_foraging():
    from jumanji.environments import LevelBasedForaging
    from jumanji.environments.routing.lbf.generator import RandomGenerator

    return LevelBasedForaging(RandomGenerator(5, num_agents=2, num_food=1, fov=5), time_limit=40)


def foraging():
    return jumanji(small_foraging(), lambda x: {"agents_view": x.agents_view + 1})


def minesweeper():
    """An action is a row and a column, of which the mask allows only some pairs."""
    from jumanji import make

    def action(place):
        return jnp.stack(jnp.unravel_index(place, (10, 10)))

    return jumanji(make("Minesweeper-v0"), lambda x: {"board": x.board + 1}, action=action)


def navix(name, max_steps):
    from navix import make

    env = make(name, max_steps=max_steps)

    def seen(timestep):
        kind = timestep.step_type
        return timestep, Seen(timestep.observation, timestep.reward, kind == 2, kind == 1)

    return Reference(lambda key: seen(env.reset(key)), lambda _, *x: seen(env.step(*x)))


def short_2048():
    """None of pgx's games has a time limit, so this one is given one."""
    from pgx.play2048 import Play2048

    class Short2048(Play2048):
        def _step(self, state, action, key):
            state = super()._step(state, action, key)
            return state.replace(truncated=state._step_count >= 110)

    return Short2048()


def pgx(name=None):
    from pgx import make

    env = make(name) if name else short_2048()

    def seen(state):
        flags = state.terminated, state.truncated & ~state.terminated
        mask = None if name else state.legal_action_mask
        return state, Seen(state.observation, state.rewards[0], *flags, mask)

    return Reference(lambda key: seen(env.init(key)), lambda key, *x: seen(env.step(*x, key)))


def xminigrid(name, max_steps):
    from xminigrid import make

    env, params = make(name)
    params = params.replace(max_steps=max_steps)

    def seen(timestep):
        won = timestep.reward > 0
        return timestep, Seen(timestep.observation, timestep.reward, won, timestep.last() & ~won)

    return Reference(
        lambda key: seen(env.reset(params, key)), lambda _, *x: seen(env.step(params, *x))
    )


def write_benchmark(path):
    """Three rulesets in XLand-MiniGrid's format, whose goals are to hold balls of three colours."""
    from xminigrid.benchmarks import save_bz2_pickle
    from xminigrid.core.constants import Tiles
    from xminigrid.core.goals import AgentHoldGoal
    from xminigrid.core.rules import EmptyRule

    balls = np.uint8([[Tiles.BALL, colour] for colour in (1, 2, 3)])
    rulesets = {
        "goals": jnp.stack([AgentHoldGoal(jnp.asarray(ball)).encode() for ball in balls]),
        "rules": jnp.tile(EmptyRule().encode(), (3, 1, 1)),
        "init_tiles": jnp.asarray(balls[:, None]),
        "num_rules": jnp.ones(3, jnp.int32),
    }
    save_bz2_pickle(rulesets, str(path))
    return balls
