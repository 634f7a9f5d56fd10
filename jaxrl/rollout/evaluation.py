"""Plays whole episodes in a batch.

Each environment counts its first episode and no other. Taking the first episodes to finish in a
batch that keeps resetting would favour short ones.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.policy import PolicyState, choose_action
from jaxrl.environment import Environment, HostEnv, JaxEnv
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.program import Program
from jaxrl.rollout.batch import Batch, BatchState, Chance
from jaxrl.spaces import shape_of

# Only so that an environment with no time limit cannot hang a run.
MAX_EPISODE_STEPS = 108_000
MAX_HOST_BATCH = 128
# Keeps evaluation's random streams apart from those that training draws from the same seed.
STREAM = 0x45564C


class Episodes(NamedTuple):
    returns: Any
    lengths: Any
    stats: Any = None

    def mean_stats(self) -> dict[str, float | None]:
        """None for a statistic that no episode had."""
        return {
            name: None if np.isnan(values).all() else float(np.nanmean(values))
            for name, values in (self.stats or {}).items()
        }


def play_out(
    batch: Batch, act: Callable[[BatchState, Any], jax.Array], key: jax.Array, wanted: Any = True
) -> Episodes:
    """One episode in each JAX environment, inside a program. `act` takes them and the time."""
    reset_key, step_key = jax.random.split(key)
    first = batch.reset_in_turn(reset_key)

    def advance(t: Any, envs: Any, action: Any) -> tuple[Any, Episodes, Any]:
        # A finished environment is never looked at again, so any episode will do as its next.
        keys = jax.random.split(jax.random.fold_in(step_key, t), batch.num_envs)
        envs, step = batch.step(Chance(keys, first), envs, action)
        return (
            envs,
            Episodes(step.episode_return, step.episode_length, step.episode_stats),
            step.ended,
        )

    def unfinished(carry: Any) -> jax.Array:
        t, _, playing, _ = carry
        return playing.any() & (t < MAX_EPISODE_STEPS)

    def one_step(carry: Any) -> Any:
        t, envs, playing, totals = carry
        envs, so_far, ended = advance(t, envs, act(envs, t))
        totals = jax.tree.map(functools.partial(jnp.where, playing), so_far, totals)
        return t + 1, envs, playing & ~ended, totals

    shapes = jax.eval_shape(advance, 0, first, shape_of(batch.env.spec.action, batch.num_envs))[1]
    start = (0, first, jnp.full(batch.num_envs, wanted), jax.tree.map(jnp.zeros_like, shapes))
    return jax.lax.while_loop(unfinished, one_step, start)[3]


class Evaluator:
    """Called with weights shaped like `policy` and a seed, which fixes the levels played."""

    def __init__(
        self,
        network: ActorCritic,
        policy: PolicyState,
        env: Environment,
        episodes: int,
        greedy: bool,
    ) -> None:
        self._network, self._env, self._episodes, self._greedy = network, env, episodes, greedy
        if isinstance(env, JaxEnv):
            self.program = Program(self._play_compiled, policy, 0)
        else:
            self._rounds = math.ceil(episodes / MAX_HOST_BATCH)
            self._size = size = math.ceil(episodes / self._rounds)
            inputs = env.spec.observation_shapes(size), env.spec.mask_shape(size)
            self.program = Program(self._act, policy, *inputs, 0, 0)

    def __call__(self, policy: PolicyState, seed: int) -> Episodes:
        policy = jax.device_put(policy)
        if isinstance(self._env, JaxEnv):
            return jax.device_get(self.program(policy, seed))
        seeds = np.random.default_rng([seed, STREAM]).integers(2**31, size=self._rounds).tolist()
        rounds = [self._play_hosted(policy, pool_seed) for pool_seed in seeds]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self._episodes], *rounds)

    def _act(self, policy: PolicyState, obs: Any, mask: Any, seed: Any, t: Any) -> jax.Array:
        key = None if self._greedy else jax.random.fold_in(_keys(seed)[0], t)
        return choose_action(self._network, policy, obs, mask, key)

    def _play_compiled(self, policy: PolicyState, seed: jax.Array) -> Episodes:
        assert isinstance(self._env, JaxEnv)

        def act(envs: BatchState, t: Any) -> jax.Array:
            return self._act(policy, envs.obs, envs.action_mask, seed, t)

        return play_out(Batch(self._env, self._episodes), act, _keys(seed)[1])

    def _play_hosted(self, policy: PolicyState, seed: int) -> Episodes:
        assert isinstance(self._env, HostEnv)
        totals = Episodes(np.zeros(self._size, np.float32), np.zeros(self._size, np.int32))
        playing = np.ones(self._size, bool)
        with contextlib.closing(self._env.open(self._size, seed)) as pool:
            obs, mask = pool.reset()
            for t in range(MAX_EPISODE_STEPS):
                step = pool.step(np.asarray(self.program(policy, obs, mask, seed, t)))
                np.copyto(totals.returns, step.episode_return, where=playing)
                totals.lengths[playing] += 1
                obs, mask, playing = step.obs, step.action_mask, playing & ~np.asarray(step.ended)
                if not playing.any():
                    break
        return totals


def _keys(seed: Any) -> jax.Array:
    """Keys for acting and for the environments."""
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), STREAM))
