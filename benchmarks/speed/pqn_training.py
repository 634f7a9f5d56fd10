"""PQN on MinAtar, beside its authors' purejaxql."""

from typing import Any

import envs
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.timing import Contender, race, ratios
from jaxrl.config.methods import default_config
from jaxrl.config.presets import preset_for

GAMES = ("Breakout-MinAtar", "Asterix-MinAtar")
ROUND_STEPS = 40_960
# Their convolution meets a slow spot of XLA's CPU back end, so they also run without it.
PEERS = {"purejaxql": {}, "purejaxql, convolving by patches": {"patches": True}}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    races, skipped = {}, dict[str, Any]()
    wanted = [name for name in PEERS if options.wants(name)]
    command = options.peer("purejaxql", "purejaxql_pqn.py", skipped) if wanted else None
    for game in GAMES:
        job = preset_for(default_config("pqn"), envs.make(game).preset)
        job |= {"algo": "pqn", "env": game, "total_steps": ROUND_STEPS, "num_devices": 1}
        job["anneal_lr"] = False  # Our rounds follow each other, past the budget.
        contenders = [Contender("jaxrl", OURS, job)] if options.wants("jaxrl") else []
        if command:
            contenders += [Contender(name, command, job | PEERS[name]) for name in wanted]
        results = race(contenders, options.rounds) | skipped
        compared = ratios(results, [("jaxrl", name) for name in PEERS])
        races[game] = {"settings": job, "contenders": results, "ratios": compared}
    return {"races": races}
