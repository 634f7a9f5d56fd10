"""Moves a curriculum on inside the compiled update: by its trials, or by how training goes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.backend.layout import REPLICATED, Layout
from jaxrl.core.curriculum import Curriculum, Review
from jaxrl.core.environment import JaxEnv
from jaxrl.networks.base import Network
from jaxrl.networks.policy import PolicyState
from jaxrl.runners.compiled.vector_env import VectorEnv
from jaxrl.runners.play.evaluation import play_policy


class CurriculumProgress(NamedTuple):
    """How far one seed is through its curriculum."""

    state: Any
    frontier: jax.Array
    finished: jax.Array
    steps_since_trial: jax.Array
    """Counted from the last multiple of the interval."""

    @classmethod
    def start(cls, state: Any) -> "CurriculumProgress":
        return cls(state, jnp.int32(0), jnp.bool(False), jnp.uint32(0))


def review_if_due(
    network: Network,
    layout: Layout,
    policy: PolicyState,
    env: JaxEnv,
    before: CurriculumProgress,
    steps: int,
    key: jax.Array,
) -> tuple[CurriculumProgress, dict[str, Any]]:
    """Follows an update of `steps`. The metric `trial` holds a review's own, if `reviewed`."""
    assert env.curriculum
    assert env.curriculum.interval
    assert env.num_tasks
    batch, interval = VectorEnv(env, env.num_tasks), env.curriculum.interval
    elapsed = before.steps_since_trial + steps
    due = (elapsed >= interval) & ~before.finished

    def trial(policy: PolicyState, key: jax.Array, due: jax.Array) -> Any:
        # A loop of no steps, not a `cond`, which under vmap would always play.
        return play_policy(batch, network, policy, key, wanted=due).stats

    stats = layout.shard_map(trial, REPLICATED, REPLICATED)(policy, key, due)
    review = env.curriculum.review(before.state, stats)
    after = CurriculumProgress(review.state, review.frontier, review.finished, elapsed)
    after = jax.tree.map(lambda new, old: jnp.where(due, new, old).astype(old.dtype), after, before)
    return after._replace(steps_since_trial=elapsed % interval), _review_metrics(review, due, after)


def follow_training(
    curriculum: Curriculum,
    before: CurriculumProgress,
    episodes: dict[str, Any],
    progress: jax.Array,
) -> tuple[CurriculumProgress, dict[str, Any]]:
    """For a curriculum without trials. Only its milestones count as `reviewed`."""
    review = curriculum.follow(before.state, episodes, progress)
    after = CurriculumProgress(
        review.state, review.frontier, review.finished, before.steps_since_trial
    )
    after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, before)
    return after, _review_metrics(review, review.milestone, after)


def _review_metrics(review: Review, due: jax.Array, after: CurriculumProgress) -> dict[str, Any]:
    return {
        "reviewed": due,
        "milestone": due & (review.milestone | review.finished),
        "finished": after.finished,
        "frontier": after.frontier,
        "trial": dict(review.metrics),
    }
