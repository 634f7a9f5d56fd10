"""Stepping from Python: the parts that every pool needs, and a pool of JAX environments."""

import abc
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.backend.program import Program
from jaxrl.core.environment import Environment, HostEnv, JaxEnv, Observation, Pool, Step
from jaxrl.core.spaces import Box, Discrete, Space, allows_an_action
from jaxrl.runners.compiled.mixed_envs import batch_of
from jaxrl.runners.compiled.vector_env import VectorState
from jaxrl.support.errors import UserError

EMPTY_MASK = (
    "The environment's action mask left no action legal. It must allow one until the episode ends."
)


class SeededByIndex(HostEnv):
    """Each environment has a seed of its own, which follows from the pool's seed and its number."""

    @abc.abstractmethod
    def open_seeded(self, seeds: list[int]) -> Pool: ...

    def open(self, num_envs: int, seed: int) -> Pool:
        return self.open_seeded(environment_seeds(seed, num_envs))

    def open_part(self, indices: Sequence[int], seed: int) -> Pool:
        seeds = environment_seeds(seed, max(indices) + 1)
        return self.open_seeded([seeds[index] for index in indices])


def environment_seeds(seed: int, num_envs: int) -> list[int]:
    """Unrelated 31-bit seeds. An environment's does not depend on how many others there are."""
    for name, value, least in (("seed", seed, 0), ("num_envs", num_envs, 1)):
        if not isinstance(value, numbers.Integral) or value < least:
            raise UserError(f"{name} is {value!r}, but must be a whole number of at least {least}.")
    return (np.random.SeedSequence(seed).generate_state(num_envs) >> 1).tolist()


def checked_actions(actions: Any, space: Space, num_envs: int) -> np.ndarray:
    """`actions` in the space's type. Box actions are clipped; anything else amiss is refused."""
    actions, shape = np.asarray(actions), (num_envs, *space.shape)
    if actions.shape != shape:
        raise UserError(f"Actions must have shape {shape}, not {actions.shape}.")
    if not isinstance(space, Box):
        last = space.n - 1 if isinstance(space, Discrete) else np.array(space.sizes) - 1
        if actions.dtype.kind not in "iu" or actions.min() < 0 or (actions > last).any():
            raise UserError(f"Actions must be integers from 0 to {last}, not {actions}.")
        return actions.astype(np.int32)
    if actions.dtype.kind not in "iuf" or np.isnan(actions).any():
        raise UserError(f"Actions must be numbers, not {actions}.")
    return np.clip(actions, *space.bounds).astype(space.dtype)


def require_legal_action(masks: Any, space: Space) -> None:
    if masks is not None and not allows_an_action(masks, space).all():
        raise UserError(EMPTY_MASK)


class EpisodeTotals:
    """Keeps each running episode's return and length."""

    def __init__(self, num_envs: int) -> None:
        self._returns = np.zeros(num_envs)  # float32 would drift over a long episode.
        self._lengths = np.zeros(num_envs, np.int32)

    def step(
        self,
        obs: Observation,
        reward: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        final_obs: Observation,
        action_mask: np.ndarray | None = None,
        raw_reward: np.ndarray | None = None,
    ) -> Step:
        """Counts one step and returns it whole. Returns add up `raw_reward`, if that differs."""
        self._returns += reward if raw_reward is None else raw_reward
        self._lengths += 1
        reward, ended = reward.astype(np.float32), terminated | truncated
        returns, lengths = self._returns.astype(np.float32), self._lengths.copy()
        self._returns[ended] = self._lengths[ended] = 0
        truncated = truncated & ~terminated
        return Step(obs, reward, terminated, truncated, final_obs, returns, lengths, action_mask)


class JaxPool(Pool):
    """A batch of JAX environments, one compiled call a step."""

    def __init__(self, env: JaxEnv, num_envs: int, seed: int) -> None:
        self._env, self._batch = env, (batch := batch_of(env, num_envs))

        def reset(key: jax.Array, task: jax.Array | None) -> tuple[jax.Array, VectorState]:
            key, now = jax.random.split(key)
            tasks = None if task is None else jnp.full(num_envs, task)
            return key, batch.reset_each(jax.random.split(now, num_envs), tasks)

        def step(
            key: jax.Array, state: VectorState, actions: Any
        ) -> tuple[jax.Array, VectorState, Step]:
            key, now = jax.random.split(key)
            return key, *batch.step_with_key(now, state, actions)

        self.num_envs, self._space, self._key = num_envs, env.spec.action, jax.random.key(seed)
        self._reset, self._step = _compiled_on_use(reset), _compiled_on_use(step)

    @property
    def running_tasks(self) -> np.ndarray | None:  # type: ignore[override]
        return jax.device_get(self._batch.tasks_of(self.state))

    def reset(self, task: int | None = None) -> tuple[Observation, np.ndarray | None]:
        self._key, self.state = self._reset(self._key, task)
        return jax.device_get((self.state.obs, self.state.action_mask))

    def step(self, actions: np.ndarray) -> Step:
        actions = checked_actions(actions, self._space, self.num_envs)
        self._key, self.state, step = self._step(self._key, self.state, actions)
        return jax.device_get(step)

    def render(self) -> np.ndarray | None:
        return self._env.render(jax.tree.map(lambda x: x[0], jax.device_get(self.state.env)))


def _compiled_on_use(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `jax.jit`, for arguments whose shapes never change, and with large constants left out."""
    programs: dict[Any, Program] = {}

    def call(*args: Any) -> Any:
        if (structure := jax.tree.structure(args)) not in programs:
            programs[structure] = Program(function, *args)
        return programs[structure](*args)

    return call


def open_pool(env: Environment, num_envs: int, seed: int) -> Pool:
    """A pool of either kind of environment."""
    if isinstance(env, JaxEnv):
        return JaxPool(env, num_envs, seed)
    assert isinstance(env, HostEnv)
    return env.open(num_envs, seed)
