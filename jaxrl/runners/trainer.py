"""What the run loop drives."""

import abc
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.backend.layout import REPLICATED
from jaxrl.backend.program import Program
from jaxrl.core.distributions import is_key
from jaxrl.networks.policy import PolicyState
from jaxrl.parts.agent import Agent
from jaxrl.runners.compiled.chunks import Chunk
from jaxrl.runners.devices.transfers import fetch, place
from jaxrl.runners.play.playing import played_state
from jaxrl.runners.state import TrainState


class Trainer(abc.ABC):
    """An agent joined to a batch of environments. Making one starts its compilation."""

    state_shapes: TrainState
    longest_chunk = 1
    """The most updates that `launch` takes."""
    queues = False
    """Whether a chunk may be launched before the last has been read."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.layout = jax.tree.map(np.float32, agent), agent.layout
        self.num_envs, self.num_steps = agent.num_envs, agent.num_steps
        self.programs: list[Program] = []

    @functools.cached_property
    def placed_agent(self) -> Any:
        """On the devices, so that its numbers are not sent again with every call."""
        sharding = self.layout.shardings(REPLICATED)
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

    def launch(
        self, state: TrainState, count: int, learning: Sequence[bool], after: Chunk | None = None
    ) -> tuple[TrainState, Chunk]:
        """Starts `count` updates. `learning` has a flag for each seed: see `run_chunk`."""
        state, metrics = self.advance(state)
        return state, Chunk(lambda: ([jax.device_get(metrics)], False))

    def before_advance(self, state: TrainState) -> TrainState | None:
        """What can be saved after an `advance` that raised, or whose update was thrown away.

        `state` is the one that it was given, or the one that it returned.
        """
        if any(x.is_deleted() for x in jax.tree.leaves(state._replace(replay=None))):
            return None
        replay = jax.tree.leaves(state.replay)
        floats = (x for x in replay if jnp.issubdtype(x.dtype, jnp.floating))
        usable = not any(x.is_deleted() for x in replay) and all(
            jnp.isfinite(x).all() for x in floats
        )
        return state if usable else state._replace(replay=None)

    def policies(self, state: TrainState) -> list[PolicyState]:
        """Each seed's policy, as NumPy arrays. Every host must call this."""
        return [jax.tree.map(_fetched, played_state(self.agent, state.agent))]

    @property
    def policy_shapes(self) -> PolicyState:
        return played_state(self.agent, self.state_shapes.agent)

    def close(self) -> None:  # noqa: B027 - only host environments hold anything
        """Frees the environments."""

    def wait(self) -> None:
        """Returns once every program is compiled."""
        for program in self.programs:
            program.wait()

    def _compile(self, *args: Any, **options: Any) -> Program:
        self.programs.append(self.layout.program(*args, **options))
        return self.programs[-1]

    def _compile_whole(self, function: Any, *examples: Any, **options: Any) -> Program:
        """For a program whose arguments and results are on every device."""
        inputs = ((example, REPLICATED) for example in examples)
        return self._compile(function, *inputs, outputs=REPLICATED, **options)


def _fetched(x: jax.Array) -> Any:
    return (
        jax.random.wrap_key_data(jnp.asarray(fetch(jax.random.key_data(x))))
        if is_key(x)
        else fetch(x)
    )
