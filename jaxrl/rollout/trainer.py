"""What the run loop drives."""

import abc
from typing import Any, NamedTuple

import jax

from jaxrl.agents.ppo import PPO, PPOState


class TrainState(NamedTuple):
    """Whatever affects the future, except the inside of a host environment."""

    agent: PPOState
    env: Any
    key: jax.Array


class Trainer(abc.ABC):
    """An agent joined to a batch of environments."""

    def __init__(self, agent: PPO, num_envs: int, num_steps: int, seed: int) -> None:
        self.agent = jax.device_put(agent)  # Once, not its every number at every call.
        self.num_envs, self.num_steps, self.seed = num_envs, num_steps, seed

    @abc.abstractmethod
    def start(self) -> TrainState:
        """Compiles every program, and returns the state before the first step."""

    @abc.abstractmethod
    def advance(self, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        """One rollout and one update. `state` is donated: only the result may be used."""

    def close(self) -> None:  # noqa: B027 - only host environments hold anything
        """Frees the environments."""
