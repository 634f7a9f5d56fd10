"""Runs a curriculum's trials inside the compiled update."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.agents.policy import PolicyState, choose_action
from jaxrl.agents.ppo import PPO
from jaxrl.devices.layout import WHOLE
from jaxrl.environment import JaxEnv
from jaxrl.rollout.batch import Batch
from jaxrl.rollout.evaluation import play_out


class Schooling(NamedTuple):
    """How far one seed is through its curriculum."""

    lesson: Any
    frontier: jax.Array
    finished: jax.Array
    steps_since_trial: jax.Array
    """Counted from the last multiple of the interval."""

    @classmethod
    def start(cls, lesson: Any) -> "Schooling":
        return cls(lesson, jnp.int32(0), jnp.bool(False), jnp.uint32(0))


def review_if_due(
    agent: PPO, policy: PolicyState, env: JaxEnv, before: Schooling, steps: int, key: jax.Array
) -> tuple[Schooling, dict[str, Any]]:
    """Follows an update of `steps`. The metric `trial` holds a review's own, if `reviewed`."""
    assert env.curriculum
    assert env.num_tasks
    batch, curriculum = Batch(env, env.num_tasks), env.curriculum
    elapsed = before.steps_since_trial + steps
    due = (elapsed >= curriculum.interval) & ~before.finished

    def trial(policy: PolicyState, key: jax.Array, due: jax.Array) -> Any:
        def greedy(obs: Any, mask: Any, _: Any) -> jax.Array:
            return choose_action(agent.network, policy, obs, mask, None)

        # A loop of no steps, not a `cond`, which under vmap would always play.
        return play_out(batch, greedy, key, wanted=due).stats

    stats = agent.layout.on_each(trial, WHOLE, WHOLE)(policy, key, due)
    review = curriculum.review(before.lesson, stats)
    after = Schooling(review.lesson, review.frontier, review.finished, elapsed)
    after = jax.tree.map(lambda new, old: jnp.where(due, new, old).astype(old.dtype), after, before)
    metrics = {
        "reviewed": due,
        "milestone": due & (review.milestone | review.finished),
        "finished": after.finished,
        "frontier": after.frontier,
        "trial": dict(review.metrics),
    }
    return after._replace(steps_since_trial=elapsed % curriculum.interval), metrics
