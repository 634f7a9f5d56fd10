"""Moves a curriculum on inside the compiled update: by its trials, or by how training goes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.agents.policy import PolicyState
from jaxrl.curriculum import Curriculum, Review
from jaxrl.devices.layout import WHOLE, Layout
from jaxrl.environment import JaxEnv
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.rollout.batch import Batch
from jaxrl.rollout.evaluation import play_policy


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
    network: ActorCritic,
    layout: Layout,
    policy: PolicyState,
    env: JaxEnv,
    before: Schooling,
    steps: int,
    key: jax.Array,
) -> tuple[Schooling, dict[str, Any]]:
    """Follows an update of `steps`. The metric `trial` holds a review's own, if `reviewed`."""
    assert env.curriculum
    assert env.curriculum.interval
    assert env.num_tasks
    batch, interval = Batch(env, env.num_tasks), env.curriculum.interval
    elapsed = before.steps_since_trial + steps
    due = (elapsed >= interval) & ~before.finished

    def trial(policy: PolicyState, key: jax.Array, due: jax.Array) -> Any:
        # A loop of no steps, not a `cond`, which under vmap would always play.
        return play_policy(batch, network, policy, key, wanted=due).stats

    stats = layout.on_each(trial, WHOLE, WHOLE)(policy, key, due)
    review = env.curriculum.review(before.lesson, stats)
    after = Schooling(review.lesson, review.frontier, review.finished, elapsed)
    after = jax.tree.map(lambda new, old: jnp.where(due, new, old).astype(old.dtype), after, before)
    return after._replace(steps_since_trial=elapsed % interval), _news(review, due, after)


def follow_training(
    curriculum: Curriculum, before: Schooling, episodes: dict[str, Any], progress: jax.Array
) -> tuple[Schooling, dict[str, Any]]:
    """For a curriculum without trials. Only its milestones count as `reviewed`."""
    review = curriculum.follow(before.lesson, episodes, progress)
    after = Schooling(review.lesson, review.frontier, review.finished, before.steps_since_trial)
    after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, before)
    return after, _news(review, review.milestone, after)


def _news(review: Review, due: jax.Array, after: Schooling) -> dict[str, Any]:
    return {
        "reviewed": due,
        "milestone": due & (review.milestone | review.finished),
        "finished": after.finished,
        "frontier": after.frontier,
        "trial": dict(review.metrics),
    }
