"""Which track each episode plays: the frontier, a replay of an earlier one, or a priority one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from envs.racer.options import RacerOptions
from envs.racer.tracks import Track
from jaxrl.core.curriculum import Curriculum, Review

PRIORITY_SHARE = 0.3


class CurriculumState(NamedTuple):
    frontier: jax.Array
    priority: jax.Array
    """For each track, whether it is on the priority list."""


class PerEnvState(NamedTuple):
    """What one environment remembers."""

    replays: jax.Array
    is_replay: jax.Array
    """Whether its episode is on another track than the frontier was when it began."""


class TrackCurriculum(Curriculum):
    def __init__(self, tracks: list[Track], options: RacerOptions) -> None:
        self._tracks, self._options, self.interval = tracks, options, options.curriculum_interval

    def init(self) -> tuple[CurriculumState, PerEnvState]:
        state = CurriculumState(jnp.int32(0), jnp.zeros(len(self._tracks), bool))
        return state, PerEnvState(jnp.int32(0), jnp.bool(False))

    def choose(
        self, key: jax.Array, state: CurriculumState, per_env: PerEnvState
    ) -> tuple[jax.Array, PerEnvState]:
        first, second, third = jax.random.uniform(key, (3,))
        urgent = state.priority.any() & (first < PRIORITY_SHARE)
        replay = ~urgent & (state.frontier > 0) & (second < self._options.replay_frac)
        member = (state.priority.cumsum() > third * state.priority.sum()).argmax()
        track = jnp.where(replay, per_env.replays % jnp.maximum(state.frontier, 1), state.frontier)
        track = jnp.where(urgent, member, track)
        return track, PerEnvState(per_env.replays + replay, track != state.frontier)

    def episode_stats(
        self, per_env: PerEnvState, episode_return: jax.Array
    ) -> dict[str, jax.Array]:
        on_frontier = jnp.where(per_env.is_replay, jnp.nan, episode_return)
        return {"is_replay": per_env.is_replay, "frontier_return": on_frontier}

    def review(self, state: CurriculumState, stats: Mapping[str, jax.Array]) -> Review:
        passed, index = stats["laps"] > 0, jnp.arange(len(self._tracks))
        complete, reached_pass = passed.all(), (passed | (index > state.frontier)).all()
        advanced = reached_pass & ~complete
        frontier = state.frontier + advanced
        priority = ~passed & ((index <= state.frontier) | (self._options.priority == "all"))
        metrics = {
            "level": frontier + 1,
            "greedy_pass": reached_pass,
            "greedy_n_pass": passed.sum(),
            **{f"greedy_track{i + 1:02}": passed[i] for i in range(len(self._tracks))},
            "priority_n_tracks": priority.sum(),
            "advanced": advanced,
            "complete": complete,
        }
        return Review(CurriculumState(frontier, priority), frontier, advanced, complete, metrics)

    def remark(self, row: Mapping[str, float]) -> str | None:
        passed = f"{row['greedy_n_pass']:.0f} of {len(self._tracks)} tracks pass"
        if row["complete"]:
            return f"{passed}, so the curriculum is complete."
        if not row["advanced"]:
            return None
        return f"{passed}. On to level {row['level']:.0f}, {self._track(row).name}."

    def tracked(self, row: Mapping[str, float]) -> dict[str, Any]:
        """Adds the reference's other names."""
        track = self._track(row)
        named: dict[str, Any] = {name: value for name, value in row.items() if name != "advanced"}
        named |= {"track_level": row["level"], "tier": track.tier}
        if row["advanced"]:
            named |= {"advanced_to_level": row["level"], "advanced_to_name": track.name}
        return named

    def _track(self, row: Mapping[str, float]) -> Track:
        return self._tracks[int(row["level"]) - 1]
