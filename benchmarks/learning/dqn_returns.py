"""Learning checks of DQN, on CartPole, Breakout and Slither, and Slither's baselines."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import envs
import jaxrl
from benchmarks.learning.runs import KEPT, finished_run, over_seeds
from envs.slither.opponents import choose_actions
from envs.slither.options import SlitherOptions
from envs.slither.snakes import TURNS
from jaxrl.backend.program import Program
from jaxrl.core.environment import Environment
from jaxrl.networks.policy import choose_action
from jaxrl.run.logging.machine import provenance
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder
from jaxrl.runners.compiled.vector_env import VectorEnv
from jaxrl.runners.play.evaluation import Episodes, play_out
from jaxrl.support.statistics import mean_interval

SEEDS, EPISODES, TRAINING_TAIL = (1, 2, 3), 200, 0.1
SCORES = ("steps", "food", "final_length")
TIMED = ("total_timesteps", "elapsed_sec", *KEPT)


def cartpole(runs: Path) -> dict[str, Any]:
    summary = finished_run(runs / "dqn-cartpole", envs.make("CartPole-v1"), "dqn", num_seeds=5)
    return {name: summary[name] for name in ("seeds", *TIMED)}


def breakout(runs: Path) -> dict[str, Any]:
    """Greedy returns, and those of training's last tenth, which published curves show."""
    env, seeds = envs.make("Breakout-MinAtar"), []
    for seed in SEEDS:
        folder = RunFolder(runs / f"dqn-breakout-{seed}")
        summary = finished_run(folder.path, env, "dqn", seed=seed, eval_episodes=100)
        since = (1 - TRAINING_TAIL) * summary["total_timesteps"]
        rows = [row for row in read_rows(folder.train_log) if row["timesteps"] > since]
        tail = np.average(
            [r["episode_return"] for r in rows], weights=[r["episodes"] for r in rows]
        )
        seeds.append(
            {"seed": seed, "training_return": tail, **{name: summary[name] for name in TIMED}}
        )
    return {"runs": seeds}


def slither(runs: Path) -> dict[str, Any]:
    """The default preset's promotions, and its greedy play with reflexes and without."""
    rows = [_slither_seed(RunFolder(runs / f"dqn-slither-{seed}"), seed) for seed in SEEDS]
    means = {
        trial: {name: over_seeds(row["played"][trial][name][0] for row in rows) for name in SCORES}
        for trial in rows[0]["played"]
    }
    return {"over_seeds": means, "runs": rows}


def _slither_seed(folder: RunFolder, seed: int) -> dict[str, Any]:
    summary = finished_run(folder.path, envs.make("slither"), "dqn", seed=seed, eval_episodes=0)
    policy = jaxrl.load(folder.path)

    def greedy(_: Any, games: Any) -> jax.Array:
        return choose_action(policy.network, policy.state, games.obs, None, None)

    played = {trial: _play(env, greedy) for trial, env in _slither_trials().items()}
    promotions = [row["timesteps"] for row in read_rows(folder.curriculum_log)]
    timed = {name: summary[name] for name in TIMED}
    return {"seed": seed, **timed, "promoted_at": promotions, "played": played}


def slither_baselines(_: Path) -> dict[str, Any]:
    """Random actions, and an opponent's rules in the agent's place."""

    def at_random(key: jax.Array, _: Any) -> jax.Array:
        return jax.random.randint(key, (EPISODES,), 0, len(TURNS))

    def forager(key: jax.Array, games: Any) -> jax.Array:
        choose = jax.vmap(lambda key, arena: choose_actions(key, arena, SlitherOptions())[0])
        return choose(jax.random.split(key, EPISODES), games.env.arena)

    played = {}
    for trial, env in _slither_trials().items():
        played[f"random, {trial}"] = _play(env, at_random)
        if not env.options.reflexes:
            played[f"an opponent's rules, {trial}"] = _play(env, forager)
    return {**provenance(), "played": played}


def _slither_trials() -> dict[str, Environment]:
    """Stage 1 ends after 600 steps, and stage 5 after 2,000."""
    return {
        f"stage {stage}, reflexes {name}": envs.make(
            "slither", stage=stage, reflexes=reflexes
        ).observing(["sectors"])
        for stage in (1, 5)
        for name, reflexes in {"on": True, "off": False}.items()
    }


def _play(env: Any, act: Callable[[jax.Array, Any], jax.Array]) -> dict[str, Any]:
    """The mean and 95% interval of each episode statistic."""

    def play(key: jax.Array) -> Episodes:
        act_key, key = jax.random.split(key)
        return play_out(
            VectorEnv(env, EPISODES),
            lambda games, t: act(jax.random.fold_in(act_key, t), games),
            key,
        )

    episodes = jax.device_get(Program(play, jax.random.key(0))(jax.random.key(2024)))
    shown = ("food", "final_length", "wall_death", "snake_death", "forced_share")
    columns = {"steps": episodes.lengths, **{name: episodes.stats[name] for name in shown}}
    result = {
        name: np.round(np.array(mean_interval(x), np.float64), 3).tolist()
        for name, x in columns.items()
    }
    print(result, flush=True)
    return {"episodes": EPISODES, **result}
