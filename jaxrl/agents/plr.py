"""Prioritized Level Replay (Jiang et al., 2021): PPO that returns to the levels it is learning."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxrl as rl

MOST_LEVELS = 1_000_000


class Levels(NamedTuple):
    score: jax.Array
    """[member of a mix, level]: the mean |advantage| of its latest episode, or -1 before that."""
    drawn_at: jax.Array
    """The count of `draws` when each was last drawn."""
    draws: jax.Array
    starting: jax.Array
    """For each environment, whether its next step is an episode's first."""


class PLR(rl.PPO):
    """Level replay. It keeps its `Levels` in `state.extra`."""

    needs_next_obs = needs_unread_parts = False

    score_temperature: rl.Positive = 0.1
    """β. A level's chance goes by its score's rank to the power -1/β."""
    staleness_coef: rl.Fraction = 0.1
    """ρ, the share of the chances that goes by the draws since a level's last."""

    def init_extra(self, key: jax.Array) -> Levels:
        never = jnp.zeros((self.num_members, len(self.tasks)), jnp.int32)
        return Levels(never - 1.0, never, jnp.int32(0), jnp.ones(self.num_envs, bool))

    def step_scores(self, advantage: jax.Array) -> jax.Array:
        """What an episode's score is the mean of."""
        return abs(advantage)

    def chances(self, levels: Levels) -> jax.Array:
        """Nothing is replayed until every level has a score."""
        rank = 1 + jnp.argsort(jnp.argsort(-levels.score))
        by_score = jax.nn.softmax(-jnp.log(rank) / self.score_temperature)
        by_staleness = _shares(1.0 * (levels.draws - levels.drawn_at))
        replay = (1 - self.staleness_coef) * by_score + self.staleness_coef * by_staleness
        unscored = levels.score < 0
        return jnp.where(unscored.any(-1, keepdims=True), _shares(unscored), replay)

    def choose_tasks(self, state: Any, key: jax.Array, count: int) -> jax.Array:
        def draw(chances: jax.Array) -> jax.Array:
            return jax.random.choice(key, len(self.tasks), (count,), p=chances)

        places = jnp.arange(count)
        drawn = jax.vmap(draw)(self.chances(state.extra))
        return self.tasks.start + drawn[places % self.num_envs % self.num_members, places]

    def estimate(self, state: Any, rollout: rl.Rollout) -> tuple[Any, rl.Estimate]:
        state, estimate = super().estimate(state, rollout)
        levels = self._scored(state.extra, rollout, self.step_scores(estimate.advantage))
        metrics = {
            "levels_scored": (levels.score >= 0).mean(),
            "top_level_score": levels.score.max(),
        }
        return state._replace(extra=levels), estimate._replace(
            metrics={**estimate.metrics, **metrics}
        )

    def _scored(self, levels: Levels, rollout: Any, scores: jax.Array) -> Levels:
        """An episode that the rollout cuts is scored on its part, which the rest later replaces."""
        real, envs = rollout.valid > 0, jnp.arange(self.num_envs)
        starts = jnp.concatenate([levels.starting[None], rollout.ended[:-1]]) & real
        episode = starts.cumsum(axis=0) * self.num_envs + envs
        totals = jnp.zeros(episode.size + self.num_envs)
        means = totals.at[episode].add(scores * real) / totals.at[episode].add(1.0 * real)

        def latest(table: jax.Array, counts: jax.Array, where: jax.Array) -> jax.Array:
            level = envs % self.num_members, rollout.task - self.tasks.start
            return table.at[level].max(where * counts.reshape(where.shape), mode="drop")

        last_step = latest(0 * levels.drawn_at, 1 + jnp.arange(real.size), real)
        score = jnp.where(last_step > 0, means[episode.ravel()[last_step - 1]], levels.score)
        draws = levels.draws + starts.ravel().cumsum()
        starting = rollout.ended[-1] | ~real[-1]
        return Levels(score, latest(levels.drawn_at, draws, starts), draws[-1], starting)

    def check(self) -> None:
        super().check()
        if len(self.tasks) > MOST_LEVELS:
            raise rl.UserError(
                f"PLR keeps a score for each level, so it takes at most {MOST_LEVELS:,}. "
                "On Procgen, give --num-levels 200 or --preset generalisation."
            )


def _shares(weights: jax.Array) -> jax.Array:
    return weights / jnp.maximum(weights.sum(-1, keepdims=True), 1)
