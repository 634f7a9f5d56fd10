"""Plays whole episodes in a batch.

Each environment counts a number of episodes that is fixed beforehand. Taking the first episodes to
finish in a batch that keeps resetting would favour short ones.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.backend.program import Program
from jaxrl.core.environment import Environment, HostEnv, JaxEnv, Pool, Step
from jaxrl.core.spaces import shape_of
from jaxrl.networks.base import Network
from jaxrl.networks.policy import PolicyState, choose_from_memory, next_memory
from jaxrl.runners.compiled.vector_env import StepRandomness, VectorEnv, VectorState
from jaxrl.runners.play.player import Player, PolicyPlayer, move
from jaxrl.runners.pools import require_legal_action

# Only so that an environment with no time limit cannot hang a run.
MAX_EPISODE_STEPS = 108_000
# To see whether all have ended, a GPU must wait for the host.
STEPS_BETWEEN_CHECKS = 8
MAX_HOST_BATCH = 128
# Keeps evaluation's random streams apart from those that training draws from the same seed.
STREAM = 0x45564C
SEED_AXIS = "evaluated seeds"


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
    batch: VectorEnv,
    act: Callable[[VectorState, Any], jax.Array],
    key: jax.Array,
    wanted: Any = True,
) -> Episodes:
    """One episode in each JAX environment, inside a program. `act` takes them and the time."""
    return _play_out(batch, lambda envs, t: (act(envs, t), None), key, wanted, None)


def play_policy(
    batch: VectorEnv,
    network: Network,
    policy: PolicyState,
    key: jax.Array,
    act_key: jax.Array | None = None,
    wanted: Any = True,
    axis_name: str | None = None,
) -> Episodes:
    """As `play_out`, by a policy, which is greedy without `act_key`.

    Under a `vmap` with `axis_name`, all go on until the last has ended, so no state is held back.
    """

    def act(envs: VectorState, t: Any) -> tuple[jax.Array, Any]:
        now = None if act_key is None else jax.random.fold_in(act_key, t)
        return choose_from_memory(network, policy, envs.obs, envs.action_mask, now, envs.memory)

    return _play_out(batch, act, key, wanted, network, axis_name)


def _play_out(
    batch: VectorEnv,
    act: Callable[..., Any],
    key: jax.Array,
    wanted: Any,
    network: Network | None,
    axis_name: str | None = None,
) -> Episodes:
    reset_key, step_key = jax.random.split(key)
    first = batch.reset_in_turn(reset_key)

    def advance(t: Any, envs: Any, action: Any, memory: Any = None) -> tuple[Any, Episodes, Any]:
        # A finished environment is never looked at again, so any episode will do as its next.
        keys = jax.random.split(jax.random.fold_in(step_key, t), batch.num_envs)
        envs, step = batch.step(StepRandomness(keys, first), envs, action)
        return (
            envs._replace(memory=network and next_memory(network, memory, action, step)),
            Episodes(step.episode_return, step.episode_length, step.episode_stats),
            step.ended,
        )

    def unfinished(carry: Any) -> jax.Array:
        t, _, playing, _ = carry
        count = jax.lax.psum(playing.sum(), axis_name) if axis_name else playing.sum()
        return (count > 0) & (t < MAX_EPISODE_STEPS)

    def some_steps(carry: Any) -> Any:
        return jax.lax.fori_loop(0, STEPS_BETWEEN_CHECKS, lambda _, carry: one_step(carry), carry)

    def one_step(carry: Any) -> Any:
        t, envs, playing, totals = carry
        envs, so_far, ended = advance(t, envs, *act(envs, t))
        totals = jax.tree.map(functools.partial(jnp.where, playing), so_far, totals)
        return t + 1, envs, playing & ~ended, totals

    memory = network and network.initial_memory(batch.num_envs)
    action, envs = shape_of(batch.env.spec.action, batch.num_envs), first._replace(memory=memory)
    shapes = jax.eval_shape(advance, 0, first, action, memory)[1]
    start = (0, envs, jnp.full(batch.num_envs, wanted), jax.tree.map(jnp.zeros_like, shapes))
    return jax.lax.while_loop(unfinished, some_steps, start)[3]


class Turn(NamedTuple):
    obs: Any
    mask: Any
    action: np.ndarray
    step: Step
    episode: np.ndarray
    """Each environment's, by number, or -1 once it has played its share."""


def turns(pool: Pool, player: Player, episodes: int) -> Iterator[Turn]:
    """Plays a pool from Python. Of n environments, number i has the episodes i, i + n and so on."""
    obs, mask = pool.reset()
    size = len(jax.tree.leaves(obs)[0])
    episode = np.arange(size)
    for _ in range(MAX_EPISODE_STEPS * math.ceil(episodes / size)):
        step = pool.step(action := player.act(obs, mask))
        player.observe(step)
        yield Turn(obs, mask, action, step, np.where(episode < episodes, episode, -1))
        obs, mask, episode = step.obs, step.action_mask, episode + size * np.asarray(step.game_over)
        if (episode >= episodes).all():
            return
        pool.rest(episode >= episodes)


def play_hosted(env: HostEnv, player: Player, size: int, episodes: int, seed: int) -> Episodes:
    """`player` is for `size` environments."""
    totals = Episodes(
        np.zeros(episodes, np.float32),
        np.zeros(episodes, np.int32),
        {name: np.full(episodes, np.nan, np.float32) for name in env.stat_names} or None,
    )
    with contextlib.closing(env.open(size, seed)) as pool:
        for _, mask, _, step, episode in turns(pool, player, episodes):
            playing, ended = episode >= 0, (episode >= 0) & np.asarray(step.game_over)
            require_legal_action(None if mask is None else mask[playing], env.spec.action)
            totals.returns[episode[playing]] = np.asarray(step.episode_return)[playing]
            totals.lengths[episode[playing]] += 1
            for name in env.stat_names if ended.any() else ():
                assert step.episode_stats
                totals.stats[name][episode[ended]] = step.episode_stats[name][ended]
    return totals


class Evaluator:
    """Called with weights shaped like `policy` and a seed, which fixes the levels played.

    On a JAX environment, `play_each` plays `together` seeds in one program.
    """

    def __init__(
        self,
        network: Network,
        policy: PolicyState,
        env: Environment,
        episodes: int,
        greedy: bool,
        together: int = 1,
    ) -> None:
        self._network, self._env, self._episodes, self._greedy = network, env, episodes, greedy
        self._vmapped = isinstance(env, JaxEnv) and together > 1
        if self._vmapped:
            stacked = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((together, *x.shape), x.dtype),
                (policy, np.int32(0), np.True_),
            )
            self.program = Program(jax.vmap(self._play_compiled, axis_name=SEED_AXIS), *stacked)
        elif isinstance(env, JaxEnv):
            self.program = Program(self._play_compiled, policy, 0)
        else:
            assert isinstance(env, HostEnv)
            self._rounds = 1 if env.evaluation_envs else math.ceil(episodes / MAX_HOST_BATCH)
            self._each_round = math.ceil(episodes / self._rounds)
            self._size = min(self._each_round, env.evaluation_envs or MAX_HOST_BATCH)
            inputs = env.spec.observation_shapes(self._size), env.spec.mask_shape(self._size)
            past = self._player(policy, 0).past
            key = None if greedy else jax.random.key(0)
            self.program = Program(self._act, policy, *inputs, key, 0, past)
        self.programs = [self.program]

    def __call__(self, policy: PolicyState, seed: int) -> Episodes:
        policy = jax.device_put(policy)
        if isinstance(self._env, JaxEnv):
            return jax.device_get(self.program(policy, seed))
        assert isinstance(self._env, HostEnv)
        seeds = np.random.default_rng([seed, STREAM]).integers(2**31, size=self._rounds).tolist()
        rounds = [
            play_hosted(self._env, self._player(policy, own), self._size, self._each_round, own)
            for own in seeds
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self._episodes], *rounds)

    def play_each(self, policies: dict[int, PolicyState], wanted: list[int]) -> dict[int, Episodes]:
        """Both are by seed."""
        if not self._vmapped:
            return {seed: self(policies[seed], seed) for seed in wanted}
        stacked = jax.tree.map(lambda *each: jnp.stack(each), *policies.values())
        seeds = np.array(list(policies), np.int32)
        played = jax.device_get(self.program(stacked, seeds, np.isin(seeds, wanted)))
        return {
            seed: jax.tree.map(operator.itemgetter(index), played)
            for index, seed in enumerate(policies)
            if seed in wanted
        }

    def _player(self, policy: PolicyState, seed: int) -> PolicyPlayer:
        key = None if self._greedy else _keys(seed)[0]
        return PolicyPlayer(self._network, policy, self._size, key, lambda *x: self.program(*x))

    def _act(self, *inputs: Any) -> tuple[jax.Array, Any]:
        return move(self._network, *inputs)

    def _play_compiled(self, policy: PolicyState, seed: jax.Array, wanted: Any = True) -> Episodes:
        assert isinstance(self._env, JaxEnv)
        batch, (act_key, key) = VectorEnv(self._env, self._episodes), _keys(seed)
        keys = key, None if self._greedy else act_key
        axis_name = SEED_AXIS if self._vmapped else None
        return play_policy(batch, self._network, policy, *keys, wanted, axis_name)


def _keys(seed: Any) -> jax.Array:
    """Keys for acting and for the environments."""
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), STREAM))
