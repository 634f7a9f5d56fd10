"""What the run loop drives."""

import abc
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.policy import PolicyState
from jaxrl.devices.layout import WHOLE
from jaxrl.devices.transfers import fetch, place
from jaxrl.environment import HostEnv, Observation
from jaxrl.program import Program


class TrainState(NamedTuple):
    """Whatever affects the future, except the inside of a host environment."""

    agent: Any
    env: Any
    key: jax.Array
    curriculum: Any = None
    replay: Any = None
    memory: Any = None
    """A recurrent network's, of a host environment's running episodes."""


class Trainer(abc.ABC):
    """An agent joined to a batch of environments. Making one starts its compilation."""

    state_shapes: TrainState

    def __init__(self, agent: Any, num_envs: int, num_steps: int) -> None:
        self.agent, self.layout = jax.tree.map(np.float32, agent), agent.layout
        self.num_envs, self.num_steps = num_envs, num_steps
        self.programs: list[Program] = []

    @functools.cached_property
    def placed_agent(self) -> Any:
        """On the devices, so that its numbers are not sent again with every call."""
        sharding = self.layout.shardings(WHOLE)
        return jax.tree.map(lambda x: place(np.asarray(x), sharding), self.agent)

    @abc.abstractmethod
    def start(self, seed: int) -> TrainState:
        """The state before the first step."""

    @abc.abstractmethod
    def advance(self, state: TrainState) -> tuple[TrainState, dict[str, Any]]:
        """One rollout and one update. `state` is donated: only the result may be used.

        If the metric `finite` is false, the update was thrown away and the state is the old one,
        apart from its replay.
        """

    def policies(self, state: TrainState) -> list[PolicyState]:
        """Each seed's policy, as NumPy arrays. Every host must call this."""
        return [jax.tree.map(fetch, state.agent.policy)]

    @property
    def policy_shapes(self) -> PolicyState:
        return self.state_shapes.agent.policy

    def close(self) -> None:  # noqa: B027 - only host environments hold anything
        """Frees the environments."""

    def wait(self) -> None:
        """Returns once every program is compiled."""
        for program in self.programs:
            program.wait()

    def _compile(self, *args: Any, **options: Any) -> Program:
        self.programs.append(self.layout.program(*args, **options))
        return self.programs[-1]


class PoolTrainer(Trainer):
    """One that steps a host environment, which only its seed and actions can bring back."""

    env: HostEnv
    actions: np.ndarray
    """Those of the last `advance`, on all hosts."""
    last_obs: list[Observation]

    @abc.abstractmethod
    def open_pool(self, seed: int) -> None: ...

    @abc.abstractmethod
    def repeat(self, actions: np.ndarray) -> list[Observation]:
        """Takes one rollout's actions again, and returns the observations that follow."""


def choose_state(first: jax.Array, old: TrainState, new: TrainState) -> TrainState:
    """`old` if `first`, else `new`. The replay is always the new one: a choice would copy it."""
    without_replay = (lambda state=state: state._replace(replay=None) for state in (old, new))
    return jax.lax.cond(first, *without_replay)._replace(replay=new.replay)


def keep_if_finite(
    old: TrainState, new: TrainState, metrics: dict[str, Any]
) -> tuple[TrainState, dict[str, Any]]:
    """Decided inside the program, because afterwards the old state's buffers are gone.

    With several seeds, the metric is for each, and one that fails holds all of them back.
    """
    watched = [metrics["loss"], metrics["grad_norm"], *jax.tree.leaves(new.agent.policy)]
    by_seed = [x.reshape(*metrics["loss"].shape, -1) for x in watched]
    finite = jnp.isfinite(jnp.concatenate(by_seed, axis=-1)).all(axis=-1)
    return choose_state(~finite.all(), old, new), {**metrics, "finite": finite}
