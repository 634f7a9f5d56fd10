"""Plays whole episodes in a batch.

Each environment counts its first episode and no other. Taking the first episodes to finish in a
batch that keeps resetting would favour short ones.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.policy import PolicyState, choose_action
from jaxrl.environment import Environment, HostEnv, JaxEnv
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.rollout.batch import Batch

# Only so that an environment with no time limit cannot hang a run.
MAX_EPISODE_STEPS = 108_000
MAX_HOST_BATCH = 128
# Keeps evaluation's random streams apart from those that training draws from the same seed.
STREAM = 0x45564C


class Episodes(NamedTuple):
    returns: Any
    lengths: Any


type Evaluator = Callable[[PolicyState, int], Episodes]


def make_evaluator(
    network: ActorCritic, env: Environment, episodes: int, greedy: bool
) -> Evaluator:
    """A function of weights and a seed. One seed always plays the same levels."""

    @jax.jit
    def act(policy: PolicyState, obs: Any, mask: Any, key: jax.Array, t: Any) -> jax.Array:
        return choose_action(
            network, policy, obs, mask, None if greedy else jax.random.fold_in(key, t)
        )

    if isinstance(env, JaxEnv):
        program = jax.jit(
            lambda policy, seed: _play_compiled(act, policy, Batch(env, episodes), seed)
        )
        return lambda policy, seed: jax.device_get(program(policy, seed))
    assert isinstance(env, HostEnv)
    return lambda policy, seed: _play_hosted(act, policy, env, episodes, seed)


def _play_compiled(act: Callable, policy: PolicyState, batch: Batch, seed: jax.Array) -> Episodes:
    reset_key, act_key, step_key = jax.random.split(
        jax.random.fold_in(jax.random.key(seed), STREAM), 3
    )

    def one_step(carry: Any) -> Any:
        t, envs, playing, totals = carry
        action = act(policy, envs.obs, envs.action_mask, act_key, t)
        envs, step = batch.step_with_key(jax.random.fold_in(step_key, t), envs, action)
        totals = Episodes(
            jnp.where(playing, step.episode_return, totals.returns), totals.lengths + playing
        )
        return t + 1, envs, playing & ~step.ended, totals

    envs = batch.reset(reset_key)
    start = (
        0,
        envs,
        jnp.ones(batch.num_envs, bool),
        Episodes(envs.episode_return, envs.episode_length),
    )
    return jax.lax.while_loop(lambda c: c[2].any() & (c[0] < MAX_EPISODE_STEPS), one_step, start)[3]


def _play_hosted(
    act: Callable, policy: PolicyState, env: HostEnv, episodes: int, seed: int
) -> Episodes:
    rounds = -(-episodes // MAX_HOST_BATCH)
    size = -(-episodes // rounds)
    returns, lengths = np.zeros((rounds, size), np.float32), np.zeros((rounds, size), np.int32)
    pool_seeds = np.random.default_rng([seed, STREAM]).integers(2**31, size=rounds).tolist()
    for index, pool_seed in enumerate(pool_seeds):
        key, playing = jax.random.key(pool_seed), np.ones(size, bool)
        with contextlib.closing(env.open(size, pool_seed)) as pool:
            obs, mask = pool.reset()
            for t in range(MAX_EPISODE_STEPS):
                step = pool.step(np.asarray(act(policy, obs, mask, key, t)))
                np.copyto(returns[index], step.episode_return, where=playing)
                lengths[index] += playing
                obs, mask, playing = step.obs, step.action_mask, playing & ~np.asarray(step.ended)
                if not playing.any():
                    break
    return Episodes(returns.ravel()[:episodes], lengths.ravel()[:episodes])
