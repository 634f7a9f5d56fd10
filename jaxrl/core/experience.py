"""What a runner hands to an agent, and to the log."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.environment import Observation, Step

type Metrics = dict[str, Any]


class Rollout(NamedTuple):
    """[time, environment] arrays. Row t holds what was seen and chosen, and what came of it."""

    obs: Observation
    action_mask: jax.Array | None
    decision: Any
    """Whatever `act` returned."""
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    discount: jax.Array | None
    """The environment's own γ for each step, if it sets one."""
    next_value: Any
    """If decisions have a `value`: that of `next_obs`, or 0 where the episode terminated."""
    valid: jax.Array
    """1 for a real step and 0 for the padding of whole episodes."""
    memory: Any = None
    """A recurrent network's, before the step."""
    next_obs: Observation = None
    """What the step led to, within its own episode."""
    next_mask: jax.Array | None = None
    episode_return: Any = None
    step_metrics: Any = None
    """What `observe` returned beside the state, for an agent that learns after every step."""
    task: jax.Array | None = None
    """That of each step's episode, where there are tasks. On Procgen it is the level's number."""

    @property
    def action(self) -> jax.Array:
        """The decision's `action`, or the decision itself if it has no such field."""
        return action_of(self.decision)

    @property
    def ended(self) -> jax.Array:
        """Where the step was its episode's last, for either reason."""
        return self.terminated | self.truncated


class Record(NamedTuple):
    """The agent's side of one step, or of many stacked."""

    obs: Observation
    action_mask: Any
    decision: Any
    final_value: Any
    """The value of the final observation; meaningful only where the step was truncated."""
    memory: Any = None


def action_of(decision: Any) -> jax.Array:
    return getattr(decision, "action", decision)


def value_of(decision: Any) -> Any:
    return getattr(decision, "value", None)


def assemble(records: Record, steps: Any, last_value: Any, step_metrics: Any = None) -> Rollout:
    """Joins stacked records and steps; `last_value` is of the observation after the last step."""

    def where(condition: jax.Array, then: Any, otherwise: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(condition, range(2, otherwise.ndim)), then, otherwise)

    next_value = None
    if last_value is not None:
        following = jnp.concatenate([records.decision.value[1:], last_value[None]])
        following = where(steps.terminated, 0, following)
        next_value = where(steps.truncated, records.final_value, following)
    return Rollout(
        obs=records.obs,
        action_mask=records.action_mask,
        decision=records.decision,
        reward=steps.reward,
        terminated=steps.terminated,
        truncated=steps.truncated,
        discount=steps.discount,
        next_value=next_value,
        valid=jnp.ones_like(steps.reward),
        memory=records.memory,
        next_obs=steps.final_obs,
        next_mask=steps.final_mask,
        episode_return=steps.episode_return,
        step_metrics=step_metrics,
        task=steps.task,
    )


def to_keep(step: Step, next_obs: bool) -> Step:
    """What a rollout holds of a step: no observation, or only the one that the step led to."""
    step = step._replace(obs=None, action_mask=None, executed_action=None)
    return step if next_obs else step._replace(final_obs=None, final_mask=None)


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
        counted = steps.game_over & ~jnp.isnan(stat)
        return jnp.where(counted, stat, 0).sum(), counted.sum()

    return {
        "stat_totals": jax.tree.map(sum_and_count, dict(steps.episode_stats or {})),
        "episodes": jnp.sum(steps.game_over),
        "return_sum": jnp.where(steps.game_over, steps.episode_return, 0).sum(),
        "length_sum": jnp.where(steps.game_over, steps.episode_length, 0).sum(dtype=jnp.float32),
    }
