"""Tiny environments whose right answers are known, and helpers that train on them."""

import jax
import jax.numpy as jnp

from envs.racer.curriculum import TrackCurriculum
from envs.racer.options import RacerOptions
from envs.racer.tracks import LEVELS
from jaxrl import Box, Discrete, HostEnv, JaxEnv, Outcome, Spec
from jaxrl.config.factory import make_agent, make_trainer
from jaxrl.config.methods import default_config
from jaxrl.kernels.paths import Kernels
from jaxrl.runners.pools import JaxPool


class Corridor(JaxEnv):
    """Pays 1 a step and ends after `length`. It sees its position, or with `blind` nothing."""

    def __init__(self, length, ending, blind=False, discount=None):
        self.length, self.ending, self.blind, self.discount = length, ending, blind, discount
        self.spec = Spec(Discrete(length + 1), Discrete(2))

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, position, action):
        position += 1
        over = position == self.length
        terminated, truncated = (
            over & (self.ending != "truncated"),
            over & (self.ending != "terminated"),
        )
        obs = position * (not self.blind)
        return position, Outcome(obs, 1.0, terminated, truncated, self.discount)


class MaskedBandit(JaxEnv):
    """Arm i pays i, but one arm is forbidden each episode and costs 1,000. It is not observed."""

    spec = Spec({"noise": Box((2,)), "flag": Discrete(2)}, Discrete(3), masked=True)

    def reset(self, key):
        obs = {"noise": 50 + jax.random.normal(key, (2,)), "flag": jnp.int32(1)}
        return (jax.random.randint(key, (), 0, 3), obs), obs

    def action_mask(self, state):
        return jnp.arange(3) != state[0]

    def step(self, key, state, action):
        return state, Outcome(state[1], jnp.where(action == state[0], -1000, action), True)


class Target(JaxEnv):
    """Pays for an action near the observation."""

    spec = Spec(Box((1,)), Box((1,), low=-1, high=1))

    def reset(self, key):
        goal = jax.random.uniform(key, (1,), minval=-0.5, maxval=0.5)
        return goal, goal

    def step(self, key, goal, action):
        outside = 1000 * (jnp.abs(action[0]) > 1)
        return goal, Outcome(goal, -((action[0] - goal[0]) ** 2) - outside, True)


class Lottery(JaxEnv):
    """Lasts 1 step or 50 on a coin toss, and pays 1 a step."""

    spec = Spec(Box((1,)), Discrete(2))

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 50, 1), jnp.zeros(1)

    def step(self, key, left, action):
        return left - 1, Outcome(jnp.zeros(1), 1.0, left == 1)


class Cue(JaxEnv):
    """Shows one of two cues, then nothing for two steps, and pays for naming the cue at the end."""

    spec = Spec(Discrete(3), Discrete(2))

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (cue, jnp.int32(0)), cue + 1

    def step(self, key, state, action):
        cue, t = state
        return (cue, t + 1), Outcome(jnp.int32(0), (t == 2) & (action == cue), t == 2)


class Counter(JaxEnv):
    """Pays its action, 0 or 1, for six steps. It sees the time."""

    spec = Spec(Discrete(7), Discrete(2))

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, t, action):
        return t + 1, Outcome(t + 1, action, t == 5)


class Ladder(JaxEnv):
    """Ten tasks under the racer's curriculum. Each is passed by one of three arms."""

    spec, num_tasks = Spec(Discrete(10), Discrete(3)), 10
    curriculum = TrackCurriculum(LEVELS, RacerOptions(curriculum_interval=100, priority="all"))

    def reset(self, key):
        return self.reset_task(key, jnp.int32(0))

    def reset_task(self, key, task):
        return task, task

    def step(self, key, task, action):
        right = action == task % 3
        return task, Outcome(task, right, True, episode_stats={"laps": right})


class OnHost(HostEnv):
    """The same environment, stepped from Python."""

    def __init__(self, env):
        self.env, self.spec = env, env.spec
        self.sets_discount = getattr(env, "discount", None) is not None

    def open(self, num_envs, seed):
        return JaxPool(self.env, num_envs, seed)


KINDS = {"jax": lambda env: env, "host": OnHost}


def playable(algo, env):
    """`env`, unless the algorithm takes only continuous actions, or needs levels or images."""
    if algo in ("plr", "drac", "plr-drac"):
        return PatchLevels()
    return Target() if algo in ("sac", "td3") else env


def configure(algo="ppo", **settings):
    small = {"num_envs": 8, "num_steps": 8, "num_minibatches": 1, "head_sizes": ()}
    small |= {"reward_norm": False, "obs_norm": False}
    return default_config(algo).override(small | settings)


def trainer_for(config, env, kernels):
    return make_trainer(config, env, make_agent(config, env, kernels))


def fit(env, updates, algo="ppo", **settings):
    """The trainer, its final state and every update's metrics."""
    config = configure(algo, **settings)
    config = config.override({"total_steps": updates * config.run.steps_per_update})
    trainer = trainer_for(config, env, Kernels("portable"))
    state, history = trainer.start(config.run.seed), []
    for _ in range(updates):
        state, metrics = trainer.advance(state)
        history.append(jax.device_get(metrics))
    return trainer, state, history


class Locks(JaxEnv):
    """Eight tasks of three steps. Only task 5 pays: for each step, if the action is the time."""

    spec, num_tasks = Spec(Discrete(24), Discrete(3)), 8

    def reset(self, key):
        return self.reset_task(key, jax.random.randint(key, (), 0, 8))

    def reset_task(self, key, task):
        return (task, jnp.int32(0)), 3 * task

    def step(self, key, state, action):
        task, t = state
        obs, stats = 3 * task + (t + 1) % 3, {"on_lock": task == 5}
        return (task, t + 1), Outcome(obs, (task == 5) & (action == t), t == 2, episode_stats=stats)


class Patch(JaxEnv):
    """Pays for naming a patch's tint. In training its place gives that away, and in tests lies."""

    spec = Spec(Box((12, 12, 3), "uint8", 0, 255), Discrete(2))

    def __init__(self, lies=False):
        self.lies = lies

    def with_split(self, split):
        return Patch(split == "test")

    def reset(self, key):
        tint = jax.random.randint(key, (), 0, 2)
        patch = jnp.full((2, 2, 3), 150, jnp.uint8).at[..., tint].set(255)
        place = 5, 4 + 2 * (tint ^ self.lies), 0
        frame = jax.lax.dynamic_update_slice(jnp.zeros((12, 12, 3), jnp.uint8), patch, place)
        return (tint, frame), frame

    def step(self, key, state, action):
        return state, Outcome(state[1], action == state[0], True)


class PatchLevels(Patch):
    num_tasks = 2

    def with_split(self, split):
        return self

    def reset_task(self, key, task):
        return super().reset(jax.random.key(task))
