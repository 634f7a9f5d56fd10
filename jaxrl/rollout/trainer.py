"""What the run loop drives."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.agents.policy import PolicyState
from jaxrl.agents.ppo import PPO, PPOState
from jaxrl.program import Program


class TrainState(NamedTuple):
    """Whatever affects the future, except the inside of a host environment."""

    agent: PPOState
    env: Any
    key: jax.Array


class Trainer(abc.ABC):
    """An agent joined to a batch of environments. Making one starts its compilation."""

    state_shapes: TrainState

    def __init__(self, agent: PPO, num_envs: int, num_steps: int) -> None:
        self.agent = jax.device_put(agent)  # Once, not each of its numbers at every call.
        self.num_envs, self.num_steps = num_envs, num_steps
        self.programs: list[Program] = []

    @abc.abstractmethod
    def start(self, seed: int) -> TrainState:
        """The state before the first step."""

    @abc.abstractmethod
    def advance(self, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        """One rollout and one update. `state` is donated: only the result may be used.

        If the metric `finite` is false, the update was thrown away and the state is the old one.
        """

    def policy(self, state: TrainState, index: int) -> PolicyState:
        """The policy of the state's `index`th seed."""
        return state.agent.policy

    def close(self) -> None:  # noqa: B027 - only host environments hold anything
        """Frees the environments."""

    def wait(self) -> None:
        """Returns once every program is compiled."""
        for program in self.programs:
            program.wait()

    def _compile(self, *args: Any, **options: Any) -> Program:
        self.programs.append(Program(*args, **options))
        return self.programs[-1]


def keep_if_finite(
    old: TrainState, new: TrainState, metrics: dict[str, Any]
) -> tuple[TrainState, dict[str, Any]]:
    """Decided inside the program, because afterwards the old state's buffers are gone.

    With several seeds, the metric is for each, and one that fails holds all of them back.
    """
    watched = [metrics["loss"], metrics["grad_norm"], *jax.tree.leaves(new.agent.policy)]
    by_seed = [x.reshape(*metrics["loss"].shape, -1) for x in watched]
    finite = jnp.isfinite(jnp.concatenate(by_seed, axis=-1)).all(axis=-1)
    return jax.lax.cond(finite.all(), lambda: new, lambda: old), {**metrics, "finite": finite}
