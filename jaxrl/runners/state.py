"""The one pytree that a run carries, and the guard that keeps it finite."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.backend.platforms import select
from jaxrl.core.experience import Metrics


class TrainState(NamedTuple):
    """Whatever affects the future, except the inside of a host environment."""

    agent: Any
    """The agent's state, without its replay."""
    env: Any
    key: jax.Array
    updates: jax.Array
    curriculum: Any = None
    replay: Any = None
    memory: Any = None
    """A recurrent network's, of a host environment's running episodes."""
    lagging: Any = None
    """With overlap, the agent's state of one update ago."""

    @classmethod
    def start(cls, agent_state: Any, key: jax.Array, env: Any = None, **rest: Any) -> "TrainState":
        agent_state, replay = split_replay(jax.tree.map(_strongly_typed, agent_state))
        return cls(agent_state, env, key, jnp.int32(0), replay=replay, **rest)

    @property
    def whole_agent(self) -> Any:
        return join_replay(self.agent, self.replay)

    def with_agent(self, agent_state: Any) -> "TrainState":
        agent_state, replay = split_replay(agent_state)
        return self._replace(agent=agent_state, replay=replay)


def split_replay(agent_state: Any) -> tuple[Any, Any]:
    replay = getattr(agent_state, "replay", None)
    return agent_state if replay is None else agent_state._replace(replay=None), replay


def join_replay(agent_state: Any, replay: Any) -> Any:
    return agent_state if replay is None else agent_state._replace(replay=replay)


def choose_state(first: jax.Array, old: TrainState, new: TrainState) -> TrainState:
    """`old` if `first`, else `new`. The replay is always the new one: a choice would copy it."""
    chosen = select(first, old._replace(replay=None), new._replace(replay=None))
    return chosen._replace(replay=new.replay)


def keep_if_finite(
    old: TrainState, new: TrainState, metrics: Metrics
) -> tuple[TrainState, Metrics]:
    """Decided inside the program, because afterwards the old state's buffers are gone."""
    watched = [metrics.get("loss"), metrics.get("grad_norm"), new.agent.policy]
    finite = jnp.isfinite(jnp.concatenate([jnp.ravel(x) for x in jax.tree.leaves(watched)])).all()
    for fault in filter(metrics.__contains__, ("empty_mask", "foreign_task")):
        finite &= ~metrics[fault]
    return choose_state(~finite, old, new), {**metrics, "finite": finite}


def _strongly_typed(leaf: Any) -> jax.Array:
    """A Python number in a state must match the array that an update or a checkpoint gives."""
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if getattr(array, "weak_type", False) else array
