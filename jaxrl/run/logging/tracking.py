"""Sends the logs to TensorBoard, and to Weights & Biases. A failure of W&B never stops a run."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl.config.groups import Config, TrackingSettings
from jaxrl.run.logging.tensorboard import Boards
from jaxrl.support.progress import say

STEP = "global_step"
NAMES = {
    "timesteps": STEP,
    "episode_return": "episode/reward",
    "episode_is_replay": "curriculum/is_replay",
    "episode_frontier_return": "curriculum/rolling_mean",
    "sps": "system/steps_per_sec",
    "elapsed_hours": "system/elapsed_hours",
    "eval_mean": "eval/reward",
    "eval_std": "eval/reward_std",
}
UNSENT = ("seed", "episodes")
UNDER_PPO = ("a2c", "bc", "dt")
WAIT_SECONDS = 30


class Tracker:
    """One W&B run for each seed, grouped under the id of the whole."""

    def __init__(self, config: Config, folder: Path, run_id: str, values: dict[str, Any]) -> None:
        options = self._options = config.tracking
        self._folder, self._config, self._section = folder.absolute(), values, _section(config)
        self._id = options.wandb_id or run_id
        self._on = options != TrackingSettings(tensorboard=options.tensorboard)
        self._boards = Boards(folder) if options.tensorboard else None
        self._runs: dict[int, Any] = {}
        self._logging = threading.Lock()

    def log(self, row: Mapping[str, Any]) -> None:
        named = {
            _name(column, self._section): value
            for column, value in row.items()
            if value is not None and column not in UNSENT
        }
        if self._boards:
            scalars = {k: v for k, v in named.items() if k != STEP and not isinstance(v, Path)}
            self._boards.log(row["seed"], named[STEP], scalars)
        if not self._on:
            return
        with self._logging, self._forgiving():
            if (seed := row["seed"]) not in self._runs:
                self._runs[seed] = self._start(seed)
            sent = {name: _sendable(value) for name, value in named.items()}
            if "entropy" in row and "entropy_coef" in self._config:
                sent[f"{self._section}/entropy_coef"] = self._config["entropy_coef"]
            # Not `step=`: W&B drops rows whose step goes back, as it does after a resume.
            self._runs[seed].log(sent)

    def close(self, seeds: range | None = None) -> None:
        if self._boards and seeds is None:
            self._boards.close()
        for seed in [seed for seed in list(self._runs) if seeds is None or seed in seeds]:
            with self._forgiving():
                self._runs.pop(seed).finish()

    def _start(self, seed: int) -> Any:
        import wandb

        options, several = self._options, self._config["num_seeds"] > 1
        suffix = f"-seed{seed}" if several else ""
        run = wandb.init(
            project=options.wandb_project or "jaxrl",
            id=self._id + suffix,
            name=(options.wandb_run_name or self._folder.name) + suffix,
            group=self._id if several else None,
            config={**self._config, "seed": seed},
            dir=self._folder,
            mode="offline" if options.wandb_offline else None,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(
                console="off",
                quiet=True,
                init_timeout=WAIT_SECONDS,
                login_timeout=WAIT_SECONDS,
                finish_timeout=4 * WAIT_SECONDS,
                x_disable_stats=True,  # Its system monitor asks a cloud metadata server.
            ),
        )
        run.define_metric("*", step_metric=STEP)
        return run

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            missing = isinstance(error, ImportError) and error.name == "wandb"
            reason = "`pip install wandb`" if missing else " ".join(str(error).split())[:200]
            if self._on:
                say(f"W&B failed ({reason}). Training goes on without it.")
            self._on = False


def _section(config: Config) -> str:
    """Where the agent's metrics go. Relatives share one, so that their panels overlay."""
    section = config.agent.preset_section or config.agent.algo
    return "ppo" if section in UNDER_PPO else section


def _name(column: str, learning: str) -> str:
    group, _, rest = column.partition("_")
    if column in NAMES or "/" in column:
        return NAMES.get(column, column)
    if group in ("episode", "eval"):
        return f"{group}/{rest}"
    return f"{'system' if column.endswith('_sec') else learning}/{column}"


def _sendable(value: Any) -> Any:
    import wandb

    return wandb.Video(str(value), format="mp4") if isinstance(value, Path) else value
