"""What acts outside training: the network, or an agent that has a `play` of its own."""

import dataclasses
from typing import Any

from jaxrl.kernels.paths import Kernels
from jaxrl.networks.policy import as_loaded
from jaxrl.parts.agent import Agent, placed


@dataclasses.dataclass(frozen=True, eq=False)
class PlayingAgent:
    """Stands in for the agent's network. Its weights are the agent's whole state."""

    agent: Agent

    def __getattr__(self, name: str) -> Any:
        return getattr(self.agent.network, name)

    def clone(self, kernels: Kernels) -> "PlayingAgent":
        return PlayingAgent(placed(self.agent, kernels))

    def play(self, state: Any, obs: Any, mask: Any, key: Any, memory: Any) -> tuple[Any, Any]:
        return self.agent.play(state, self.spec.select(obs), mask, key, memory)


def has_own_play(agent: Agent | type[Agent]) -> bool:
    return (agent if isinstance(agent, type) else type(agent)).play is not Agent.play


def player_of(agent: Agent) -> Any:
    """The network or its stand-in, as a loaded run has it."""
    player: Any = PlayingAgent(agent) if has_own_play(agent) else agent.network
    return as_loaded(player)


def played_state(agent: Agent, state: Any) -> Any:
    """The part of the agent's state that its player takes."""
    return state if has_own_play(agent) else state.policy
