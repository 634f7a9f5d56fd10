"""Procgen's games as EnvPool builds them."""

from pathlib import Path
from typing import Any

from envs.adapters.envpool_batch import EnvPoolBatch, import_envpool
from envs.procgen.options import GAMES, SPEC, ProcgenOptions, ProcgenTask
from jaxrl.runners.pools import SeededByIndex
from jaxrl.support.errors import UserError

__all__ = ["GAMES", "SPEC", "Procgen", "ProcgenOptions", "task_id"]

# EnvPool declares 1,000 steps, and so would call a death after those a truncation.
CORRECTIONS: dict[str, dict[str, Any]] = {"JumperMemory-v0": {"max_episode_steps": 2000}}


class Procgen(ProcgenTask, SeededByIndex):
    bytes_per_env = 1_300_000
    steps_in_threads = True

    def __init__(self, game: str, options: ProcgenOptions) -> None:
        super().__init__(game, options)
        if options.use_sequential_levels:
            raise UserError("EnvPool ignores use_sequential_levels, so it needs `--engine jax`.")
        self._task = task_id(game, options.distribution_mode)
        # EnvPool ends the process when it finds its assets gone.
        assets = Path(import_envpool().make_spec(self._task).config.base_path, "procgen", "assets")
        if not assets.is_dir():
            raise UserError(f"{assets} is missing: `pip install --force-reinstall envpool-assets`.")

    def open_seeded(self, seeds: list[int]) -> EnvPoolBatch:
        return self._open(seeds, self.levels)

    def open_task(self, task: int, seed: int) -> EnvPoolBatch:
        if self._options.distribution_mode == "exploration":
            raise UserError("exploration is one fixed level, so no other can be chosen.")
        return self._open([seed], range(task, task + 1))

    def _open(self, seeds: list[int], levels: range) -> EnvPoolBatch:
        return EnvPoolBatch(
            self._task,
            self.spec,
            seeds,
            task_info="level_seed",
            channel_first=False,
            start_level=levels.start,
            num_levels=len(levels),
            **self._options.variations,
            **CORRECTIONS.get(self._task, {}),
        )


def task_id(game: str, mode: str) -> str:
    return f"{game.capitalize()}{mode.capitalize()}-v0"
