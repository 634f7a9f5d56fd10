"""What a collector hands to an agent, and to the log."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.policy import Decision
from jaxrl.environment import HostEnv, Observation, Step


class Rollout(NamedTuple):
    """[time, environment] arrays. Row t holds what was seen and chosen, and what came of it."""

    obs: Observation
    action_mask: jax.Array | None
    decision: Decision
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    discount: jax.Array | None
    next_value: jax.Array
    """The value of the observation that the step led to, within its own episode."""
    valid: jax.Array
    memory: Any = None
    """What a recurrent network had in mind before the step."""


class Record(NamedTuple):
    """The agent's side of one step, or of many stacked."""

    obs: Observation
    action_mask: Any
    decision: Decision
    final_value: jax.Array
    """The value of the final observation; meaningful only where the step was truncated."""
    memory: Any = None


def without_observations(step: Step) -> Step:
    return step._replace(
        obs=None, final_obs=None, action_mask=None, final_mask=None, executed_action=None
    )


def for_the_log(step: Step, env: HostEnv) -> Step:
    """A pool's step without observations, and with the statistics that were declared."""
    stats: Any = step.episode_stats
    declared = {name: np.asarray(stats[name], np.float32) for name in env.stat_names}
    return without_observations(step)._replace(episode_stats=declared)


def assemble(records: Record, steps: Any, last_value: jax.Array) -> Rollout:
    """Joins stacked records and steps; `last_value` is of the observation after the last step."""
    following = jnp.concatenate([records.decision.value[1:], last_value[None]])
    following = jnp.where(steps.terminated[..., None], 0, following)
    return Rollout(
        obs=records.obs,
        action_mask=records.action_mask,
        decision=records.decision,
        reward=steps.reward,
        terminated=steps.terminated,
        truncated=steps.truncated,
        discount=steps.discount,
        next_value=jnp.where(steps.truncated[..., None], records.final_value, following),
        valid=jnp.ones_like(steps.reward),
        memory=records.memory,
    )


def first_episodes(rollout: Rollout, steps: Step) -> tuple[Rollout, Step]:
    """All that follows each environment's first episode is padding. The last row cuts it."""
    ends = jnp.asarray(steps.ended).at[-1].set(True)
    real = ends.cumsum(axis=0) - ends == 0
    cut = ends & ~steps.terminated
    rollout = rollout._replace(truncated=cut, valid=real.astype(jnp.float32))
    return rollout, steps._replace(terminated=steps.terminated & real, truncated=cut & real)


def episode_table(steps: Step) -> dict[str, Any]:
    """Every step's episode so far, and whether it ended there."""
    totals = {"ended": steps.ended, "return": steps.episode_return, "length": steps.episode_length}
    return {**(steps.episode_stats or {}), **totals}


def episode_totals(steps: Step) -> dict[str, Any]:
    """Sums over the episodes that ended, which add up from one rollout to the next."""

    def sum_and_count(stat: jax.Array) -> tuple[jax.Array, Any]:
        counted = steps.ended & ~jnp.isnan(stat)
        return jnp.where(counted, stat, 0).sum(), counted.sum()

    return {
        "stat_totals": jax.tree.map(sum_and_count, dict(steps.episode_stats or {})),
        "episodes": jnp.sum(steps.ended),
        "return_sum": jnp.where(steps.ended, steps.episode_return, 0).sum(),
        "length_sum": jnp.where(steps.ended, steps.episode_length, 0).sum(dtype=jnp.float32),
    }
