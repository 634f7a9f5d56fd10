"""Which difficulty each episode has: the present stage's, or an earlier one's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from envs.pyre.options import DIFFICULTIES, Difficulty, PyreOptions
from jaxrl.core.curriculum import Curriculum, Review

LEAST_EPISODES = 500


class CurriculumState(NamedTuple):
    stage: jax.Array
    successes: jax.Array
    """At the stage's difficulty, since the last verdict."""
    episodes: jax.Array


class Stages(Curriculum):
    def __init__(self, stages: tuple[Difficulty, ...], options: PyreOptions) -> None:
        self._stages, self._options = stages, options

    def init(self) -> tuple[CurriculumState, None]:
        return CurriculumState(jnp.int32(0), jnp.float32(0), jnp.int32(0)), None

    def choose(
        self, key: jax.Array, state: CurriculumState, per_env: None
    ) -> tuple[jax.Array, None]:
        whether, which = jax.random.uniform(key, (2,))
        earlier = (which * state.stage).astype(jnp.int32)
        return self._task(
            jnp.where(whether < self._options.replay_frac, earlier, state.stage)
        ), None

    def follow(
        self, state: CurriculumState, episodes: Mapping[str, Any], progress: jax.Array
    ) -> Review:
        counted = episodes["ended"] & (episodes["difficulty"] == self._task(state.stage))
        won = state.successes + (episodes["evacuated"] * counted).sum()
        played = state.episodes + counted.sum()
        rate, judged = won / jnp.maximum(played, 1), played >= LEAST_EPISODES
        stage = state.stage + (judged & (rate >= self._options.promote_at))
        if self._options.advance_by == "schedule":
            due = (progress * len(self._stages) + 1e-6).astype(jnp.int32)
            stage = jnp.maximum(state.stage, due)
        stage = jnp.minimum(stage, len(self._stages) - 1)
        advanced = stage > state.stage
        kept = ~judged & ~advanced
        after, metrics = (
            CurriculumState(stage, won * kept, played * kept),
            {"level": stage + 1, "success_rate": rate},
        )
        return Review(after, self._task(stage), advanced, jnp.bool(False), metrics)

    def remark(self, row: Mapping[str, float]) -> str:
        stage = int(row["level"])
        return f"on to stage {stage} of {len(self._stages)}, {self._stages[stage - 1]}."

    def _task(self, stage: jax.Array) -> jax.Array:
        return jnp.array([DIFFICULTIES.index(name) for name in self._stages])[stage]
