"""Turns play into episodes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import Environment, HostEnv
from jaxrl.parts.demonstrations.file import Episode
from jaxrl.runners.play.evaluation import turns
from jaxrl.runners.play.player import Player, RandomPlayer
from jaxrl.runners.pools import open_pool
from jaxrl.support.errors import UserError
from jaxrl.support.progress import Progress

AT_ONCE = 32
STREAM = 0x524543  # Keeps these episodes apart from those that a run of the same seed plays.


def oracle_of(env: Environment) -> Environment:
    if (played := env.with_oracle()) is None:
        raise UserError(
            f"{env.name} has no oracle. Record a trained run with `python -m train.record FILE "
            "--policy RUN`, and learn from that with --data FILE."
        )
    return played


def play_episodes(
    env: Environment,
    count: int,
    seed: int,
    player_for: Callable[[int], Player] | None = None,
    successes_only: bool = False,
) -> Iterator[Episode]:
    """`player_for` takes the size of a batch. Without it the actions are random, or an oracle's."""
    if successes_only and not env.success_stat:
        raise UserError(f"{env.name} does not say which episodes are successes.")
    size = min(count, (isinstance(env, HostEnv) and env.evaluation_envs) or AT_ONCE)
    seed = int(np.random.default_rng([seed, STREAM]).integers(2**31))
    player = player_for(size) if player_for else RandomPlayer(env.spec.action, seed)
    running: list[list[Any]] = [[] for _ in range(size)]
    with (
        contextlib.closing(open_pool(env, size, seed)) as pool,
        Progress(count, 1, unit="episodes") as progress,
        progress.phase("recording"),
    ):
        done = 0
        for obs, mask, action, step, episode in turns(pool, player, count):
            taken = action if step.executed_action is None else step.executed_action
            columns, structure = jax.tree.flatten((obs, mask, taken, step.reward))
            ended = step.game_over
            for index in np.flatnonzero(episode >= 0):
                running[index].append([np.array(column[index]) for column in columns])
                if not ended[index]:
                    continue
                rows, running[index] = zip(*running[index], strict=True), []
                progress.update(done := done + 1, 0)
                stats: Any = step.episode_stats
                success = float(stats[env.success_stat][index]) if env.success_stat else None
                if success or not successes_only:
                    arrays = jax.tree.unflatten(structure, map(np.array, rows))
                    score, cut = float(step.episode_return[index]), bool(step.truncated[index])
                    yield Episode(*arrays)._replace(success=success, score=score, truncated=cut)
