"""EnvPool's Atari games, with the usual wrappers' lives, rewards, starts and stacks."""

from typing import Any

import numpy as np

from envs.adapters.atari_options import AtariOptions
from envs.adapters.envpool_batch import EnvPoolBatch
from envs.adapters.envpool_tasks import EnvPoolTask
from jaxrl.core.environment import Observation, Step
from jaxrl.core.spaces import Spec
from jaxrl.runners.pools import EpisodeTotals
from jaxrl.support.errors import UserError

NOOP, FIRE, AFTER_FIRE = 0, 1, 2
# The games whose minimal set of actions has no FIRE, according to ale-py 0.12.
WITHOUT_FIRE = frozenset(
    [
        *("asterix", "backgammon", "crazy_climber", "freeway", "frogger", "journey_escape"),
        *("koolaid", "kung_fu_master", "lost_luggage", "ms_pacman", "pacman", "skiing"),
        *("surround", "tutankham", "video_checkers"),
    ]
)
OURS_FOR_THEIRS = {
    "episodic_life": "episodic_life",
    "zero_discount_on_life_loss": "episodic_life",
    "reward_clip": "clip_rewards",
    "repeat_action_probability": "sticky_actions",
    "noop_max": "noop_max",
    "use_fire_reset": "fire_at_start",
}


class Atari(EnvPoolTask):
    def __init__(self, name: str, task: str, options: AtariOptions) -> None:
        for theirs in options.passed_on(name).keys() & OURS_FOR_THEIRS:
            raise UserError(f"In place of EnvPool's {theirs}, set {OURS_FOR_THEIRS[theirs]}.")
        super().__init__(name, task, options)
        self.options, self.has_lives = options, options.episodic_life
        self.frame_stack = self._config.stack_num
        frame = self._config.img_height, self._config.img_width
        if self.spec.images[0].shape[:2] != frame:
            raise UserError(f"{self.frame_stack} frames of {frame} are not read as one image.")
        can_fire = self._config.full_action_space or self._config.task not in WITHOUT_FIRE
        fires = options.fire_at_start == "steps" and can_fire
        self._opening = (NOOP, FIRE, AFTER_FIRE) if fires else (NOOP,)
        if self._config.max_episode_steps < len(self._opening):
            raise UserError("max_episode_steps leaves no step after the presses of fire_at_start.")

    def with_reading(self, reading: int) -> EnvPoolTask:
        env = super().with_reading(reading)
        if not env.spec.rules.stores_single_frames:
            env.frame_stack = 1
        return env

    def open_seeded(self, seeds: list[int], **options: Any) -> EnvPoolBatch:
        emulator = {
            "stack_num": 1,
            "noop_max": self.options.noop_max,
            "repeat_action_probability": self.options.sticky_actions,
            "use_fire_reset": self.options.fire_at_start == "frame",
        }
        rules = self.options, self._opening, self._config.stack_num
        return AtariBatch(self._task, self.spec, seeds, *rules, **self._passed | emulator | options)


class AtariBatch(EnvPoolBatch):
    """EnvPool's own episodic life neither clears the stack nor keeps the score, so this does both.

    The `opening` actions begin each game and each life. A game that is over takes the first as its
    reset.
    """

    def __init__(
        self,
        task: str,
        spec: Spec,
        seeds: list[int],
        rules: AtariOptions,
        opening: tuple[int, ...],
        depth: int,
        **options: Any,
    ) -> None:
        super().__init__(task, spec, seeds, **options)
        self._rules, self._opening, self._depth = rules, np.array(opening, np.int32), depth

    def reset(self) -> tuple[Observation, np.ndarray | None]:
        frames, self.info = self._pool.reset()
        self._totals, self._lives = EpisodeTotals(self.num_envs), self.info["lives"].copy()
        self._unpaid = np.zeros(self.num_envs)  # Scored by the opening, and not by the agent.
        self._open(frames, np.arange(self.num_envs), first=1)
        self._stack = np.tile(frames, (1, self._depth, 1, 1))
        return self._view(self._stack)

    def _receive(self, totals: EpisodeTotals, actions: np.ndarray, keep_final: bool) -> Step:
        frames, score, terminated, truncated, self.info = self._pool.recv()
        self._stack = np.concatenate([self._stack[:, frames.shape[1] :], frames], axis=1)
        obs = final = self._view(self._stack)[0]
        over, lives = terminated | truncated, self.info["lives"]
        lost_life = self._rules.episodic_life & ~over & (lives > 0) & (lives < self._lives)
        reward = np.sign(score) if self._rules.clip_rewards else score
        score, self._lives, self._unpaid = score + self._unpaid, lives.copy(), 0 * self._unpaid
        if (ended := np.flatnonzero(over | lost_life)).size:
            last_life = lost_life & self._open(frames, ended, first=0)
            lost_life, terminated = lost_life & ~last_life, terminated | last_life
            self._stack[ended] = np.tile(frames[ended], (1, self._depth, 1, 1))
            obs = self._view(self._stack)[0]
        step = totals.step(obs, reward, terminated, truncated, final, raw_reward=score)
        if not self._rules.episodic_life:
            return step
        return step._replace(terminated=terminated | lost_life, lost_life=lost_life)

    def _open(self, frames: np.ndarray, envs: np.ndarray, first: int) -> np.ndarray:
        """Plays the opening, and writes its last `frames`. Returns where a game ended meanwhile."""
        position, cut_short = np.full(len(envs), first), np.zeros(self.num_envs, bool)
        while (waiting := position < len(self._opening)).any():
            envs, position = envs[waiting], position[waiting]
            frames[envs], score, *ends, info = self._pool.step(self._opening[position], envs)
            over = np.any(ends, axis=0)
            self._unpaid[envs] = np.where(over, 0, self._unpaid[envs] + score)
            self._lives[envs], position = info["lives"], np.where(over, 0, position + 1)
            cut_short[envs] |= over
        return cut_short
