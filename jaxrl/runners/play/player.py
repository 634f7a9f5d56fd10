"""Players of a pool that is stepped from Python."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import Observation, Step
from jaxrl.core.readings import Rules
from jaxrl.core.spaces import Box, Space
from jaxrl.networks.base import Network
from jaxrl.networks.policy import PolicyState, choose_from_memory, reset_memory


class Player(abc.ABC):
    @abc.abstractmethod
    def act(self, obs: Observation, mask: Any = None) -> np.ndarray:
        """The actions for a batch."""

    def observe(self, step: Step) -> None:  # noqa: B027 - most players remember nothing
        """What came of them."""


class RandomPlayer(Player):
    """Even over the legal actions. An unbounded Box is taken to run from -1 to 1."""

    def __init__(self, space: Space, seed: Any) -> None:
        self._space, self._random = space, np.random.default_rng(seed)

    def act(self, obs: Observation, mask: Any = None) -> np.ndarray:
        space, count = self._space, len(jax.tree.leaves(obs)[0])
        if not isinstance(space, Box):
            draws = self._random.random((count, sum(space.sizes))) * (1 if mask is None else mask)
            choices = np.split(draws, np.cumsum(space.sizes)[:-1], axis=1)
            return np.stack([x.argmax(axis=1) for x in choices], 1).reshape(count, *space.shape)
        low, high = space.bounds
        bounded = (low > -Rules().no_bound) & (high < Rules().no_bound)
        return self._random.uniform(
            np.where(bounded, low, -1), np.where(bounded, high, 1), (count, *space.shape)
        )


class PolicyPlayer(Player):
    """Keeps a network's memory of `count` running episodes. It is greedy without a key."""

    def __init__(
        self,
        network: Network,
        state: PolicyState,
        count: int,
        key: jax.Array | None,
        compiled_move: Callable[..., Any] | None = None,
    ) -> None:
        self._state, self._key, self._t = state, key, 0
        self._move = compiled_move or functools.partial(_move, network)
        space, memory = network.spec.action, network.initial_memory(count)
        self._action = np.zeros((count, *space.shape), space.dtype)
        results = self._action, np.zeros(count, np.float32), np.ones(count, bool)
        self.past: Any = None if memory is None else (memory, *results)

    def act(self, obs: Observation, mask: Any = None) -> np.ndarray:
        action, self._memory = self._move(self._state, obs, mask, self._key, self._t, self.past)
        self._action, self._t = np.asarray(action), self._t + 1
        return self._action

    def observe(self, step: Step) -> None:
        if self.past:
            taken = self._action if step.executed_action is None else step.executed_action
            results = np.asarray(taken, self.past[1].dtype), np.float32(step.reward), step.ended
            self.past = self._memory, *results


def move(
    network: Network, state: PolicyState, obs: Any, mask: Any, key: Any, t: Any, past: Any
) -> tuple[jax.Array, Any]:
    """`past` is the last memory, with the action, reward and episode end that followed it."""
    memory = None
    if past is not None:
        memory, action, reward, ended = past
        memory = reset_memory(network.remember_result(memory, action, reward), ended)
    key = None if key is None else jax.random.fold_in(key, t)
    return choose_from_memory(network, state, obs, mask, key, memory)


_move = jax.jit(move, static_argnums=0)
