"""The final evaluation that every method gets, and its results file."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from envs.minihack.maps import SPLITS
from jaxrl.core.environment import HostEnv
from jaxrl.run.storage.folder import RunFolder, write_json
from jaxrl.run.storage.loading import load
from jaxrl.runners.play.evaluation import Episodes, Evaluator, play_hosted
from jaxrl.runners.play.player import RandomPlayer
from jaxrl.runners.play.recording import oracle_of
from jaxrl.support.errors import counted
from jaxrl.support.progress import Progress, say

MODES = ("greedy", "sampled")
type Metrics = dict[str, float]


def results_file(folder: RunFolder) -> Path:
    algo, count = folder.identity()["algo"], len(folder.saved_seeds())
    return folder.path / f"results_{algo}_{count}seeds.json"


def conclude(env: HostEnv, run_dir: Path) -> None:
    """Greedy results are at the file's top level, and those of sampled actions under `sampled`."""
    folder, results = RunFolder(run_dir), {}
    policies = {seed: load(run_dir, seed=seed) for seed in folder.saved_seeds()}
    first = next(iter(policies.values()))
    for mode in MODES:
        with Progress.waiting(f"evaluating {mode} actions"):
            play = Evaluator(first.network, first.state, env, _count(env), mode == "greedy")
            rows = {seed: _metrics(play(policy.state, seed)) for seed, policy in policies.items()}
        results[mode] = over_seeds(rows)
        wins = split_means(results[mode]["aggregated"], "win_rate").items()
        shares = ", ".join(f"{x:.1f}% {split}" for split, x in wins)
        episodes = counted(env.options.final_episodes, f"{mode} episode")
        say(f"Wins in {episodes} of each map: {shares}.")
    about = {
        "algorithm": folder.identity()["algo"],
        "seeds": list(policies),
        "n_seeds": len(policies),
        "checkpoint_steps": [policy.timesteps for policy in policies.values()],
        "episodes_per_map": env.options.final_episodes,
    }
    write_json(results_file(folder), about | results["greedy"] | {"sampled": results["sampled"]})
    say(f"Results: {results_file(folder)}")


def random_play(env: HostEnv, passes: int) -> dict[str, Any]:
    """Each pass counts as a seed."""
    size = min(_count(env), env.evaluation_envs or 1)
    players = {seed: RandomPlayer(env.spec.action, seed) for seed in range(passes)}
    return over_seeds(
        {s: _metrics(play_hosted(env, p, size, _count(env), 0)) for s, p in players.items()}
    )


def oracle_play(env: HostEnv) -> dict[str, Any]:
    oracle = oracle_of(env)
    assert isinstance(oracle, HostEnv)
    return random_play(oracle, 1)


def over_seeds(rows: dict[int, Metrics]) -> dict[str, Any]:
    columns = {key: [row[key] for row in rows.values()] for key in next(iter(rows.values()))}
    return {
        "per_seed_results": [{"seed": seed, **row} for seed, row in rows.items()],
        "aggregated": {
            key: {"mean": statistics.fmean(values), "std": statistics.pstdev(values)}
            for key, values in columns.items()
        },
    }


def split_means(aggregated: dict[str, Metrics], measure: str) -> Metrics:
    """The mean over the maps of each split that was played."""
    return _by_split({key: row["mean"] for key, row in aggregated.items()}, measure)


def split_figures(scores: dict[str, Any], measure: str) -> dict[str, list[float]]:
    """The same for each seed."""
    seeds = [_by_split(row, measure) for row in scores["per_seed_results"]]
    return {split: [means[split] for means in seeds] for split in seeds[0]}


def _by_split(metrics: Metrics, measure: str) -> Metrics:
    def of(split: str) -> Iterable[float]:
        return [x for key, x in metrics.items() if key.startswith(split) and key.endswith(measure)]

    return {split: statistics.fmean(of(split)) for split in SPLITS if of(split)}


def _count(env: HostEnv) -> int:
    assert env.test_episodes
    return env.test_episodes


def _metrics(episodes: Episodes) -> Metrics:
    means: dict[str, Any] = episodes.mean_stats()
    return {key: round(mean, 4) for key, mean in means.items() if key.startswith(SPLITS)}
