"""Promotion from stage to stage, and the optional tuner of rewards."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from envs.slither.options import SlitherOptions
from envs.slither.stages import NAMES, Promotion, Stage, column
from jaxrl.core.curriculum import Curriculum, Review
from jaxrl.core.recent import Recent

WATCHED = ("length", "food", "wall_death", "snake_death", "peak_length")
FIRST_TUNED_STAGE = 2
# Each tuned weight's step, and the most that it may rise above the stage's own value. The
# reference's caps are absolute, and so cut weights that they were meant to raise.
TUNED = {"wall": (0.02, 0.3), "straight": (0.01, 0.1), "enemy": (0.02, 0.5), "food": (0.5, 15)}


class CurriculumState(NamedTuple):
    stage: Stage
    recent: Recent


class Promotions(Curriculum):
    def __init__(self, options: SlitherOptions) -> None:
        self._options = options

    def init(self) -> tuple[CurriculumState, None]:
        return _begin(self._options.stage - 1), None

    def choose(self, key: jax.Array, state: CurriculumState, per_env: None) -> tuple[Any, None]:
        return state.stage, None

    def follow(
        self, state: CurriculumState, episodes: Mapping[str, Any], progress: jax.Array
    ) -> Review:
        """Episodes from before the last promotion end under their own stage, and do not count."""
        number = state.stage.number.astype(jnp.int32)
        counted, rule = (
            episodes["ended"] & (episodes["stage"] == number + 1),
            column(Promotion(), number),
        )
        recent = state.recent.add(counted, *(episodes[name] for name in WATCHED))
        steps, food, wall_deaths, _, peak = means = recent.means(rule.window)
        promoted = (recent.held >= rule.window) & (steps >= rule.steps) & (food >= rule.food)
        promoted &= (wall_deaths <= rule.most_wall_deaths) & (peak >= rule.peak_length)
        promoted &= self._options.promotion

        stage = (
            self._tuned(state.stage, recent, counted.sum()) if self._options.tuner else state.stage
        )
        after = jax.tree.map(
            lambda *both: jnp.where(promoted, *both),
            _begin(number + 1),
            CurriculumState(stage, recent),
        )
        metrics = {"level": number + promoted + 1, **dict(zip(WATCHED, means, strict=True))}
        return Review(after, number + promoted, promoted, jnp.bool(False), metrics)

    def remark(self, row: Mapping[str, float]) -> str:
        return f"promoted to stage {row['level']:.0f}, {NAMES[int(row['level']) - 1]}."

    def _tuned(self, stage: Stage, recent: Recent, episodes: jax.Array) -> Stage:
        """One step of each weight for each of the `episodes` that have just ended."""
        window, base = self._options.tuner_window, column(Stage(), stage.number.astype(jnp.int32))
        steps, food, wall_deaths, snake_deaths, _ = recent.means(window)
        rate = food / jnp.maximum(steps, 1)
        wall, enemy = (
            1.0 * (share > 0.55) - (share < 0.385) for share in (wall_deaths, snake_deaths)
        )
        signs = {
            "wall": wall,
            "straight": wall,
            "enemy": enemy,
            "food": 1.0 * (rate < 0.15) - (rate > 0.35),
        }
        times = episodes * ((recent.held >= window) & (stage.number >= FIRST_TUNED_STAGE))
        changed = {}
        for name, (step, most) in TUNED.items():
            least = getattr(base, name)
            changed[name] = jnp.clip(
                getattr(stage, name) + times * signs[name] * step, least, least + most
            )
        return stage._replace(**changed)


def _begin(number: Any) -> CurriculumState:
    return CurriculumState(
        column(Stage(), number), Recent.none(max(Promotion().window), len(WATCHED))
    )
