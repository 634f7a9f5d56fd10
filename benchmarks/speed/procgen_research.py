"""What Procgen's methods cost beside PPO, and all 16 games in one run beside each game alone."""

import statistics
from typing import Any

import envs
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.procgen_ugtc import SHORTENED
from benchmarks.speed.timing import Contender, race, ratios, spread
from envs.procgen import GAMES

MIX, MEAN_GAME = "procgen", "mean game"
# One of the published preset's minibatches, and two updates of the quick one.
ROUNDS: dict[str, dict[str, Any]] = {
    "easy": SHORTENED | {"total_steps": 2048},
    "fast": {"total_steps": 4096},
}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    """--only picks races by their titles."""
    races = {}
    for preset in ROUNDS:
        if options.wants(title := f"methods, {preset}"):
            races[title] = _methods(preset, options.rounds)
        for engine in ("envpool", "jax"):
            if options.wants(title := f"16 games, {preset}, {engine}"):
                races[title] = _all_games(preset, engine, options.rounds)
    return {"races": races}


def _job(game: str, algo: str, preset: str, engine: str) -> dict[str, Any]:
    options = {"preset": preset, "engine": engine, "num_levels": 200}
    job = {**envs.make("bigfish", preset=preset).preset, "algo": algo, "env": game}
    return job | ROUNDS[preset] | {"env_options": options, "num_devices": 1}


def _methods(preset: str, rounds: int) -> dict[str, Any]:
    algos = "ppo", "plr", "drac"
    results = race([Contender(x, OURS, _job("bigfish", x, preset, "jax")) for x in algos], rounds)
    return {"contenders": results, "ratios": ratios(results, [(x, "ppo") for x in algos[1:]])}


def _all_games(preset: str, engine: str, rounds: int) -> dict[str, Any]:
    names = MIX, *GAMES
    results = race([Contender(x, OURS, _job(x, "ppo", preset, engine)) for x in names], rounds)
    if any("rounds" not in result for result in results.values()):
        return {"contenders": results, "ratios": {}}
    by_round = zip(*(results[name]["rounds"] for name in names), strict=True)
    shares = [mixed / statistics.fmean(alone) for mixed, *alone in by_round]
    return {"contenders": results, "ratios": {f"{MIX} / {MEAN_GAME}": spread(shares)}}
