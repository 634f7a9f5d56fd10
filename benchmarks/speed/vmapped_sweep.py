"""Eight learning rates by four seeds of PPO on CartPole in one `jit(vmap(...))`, beside Rejax."""

import sys
import time
from typing import Any

import jax
import numpy as np

import envs
import jaxrl
from benchmarks.peers.worker import read_job, serve
from benchmarks.speed.gymnax_ppo import ROUND_STEPS, SHARED, TASKS
from benchmarks.speed.options import BenchmarkOptions
from benchmarks.speed.timing import Contender, race, ratios

ENV = "CartPole-v1"
RATES, SEEDS = np.logspace(-4.5, -1, 8).tolist(), [1, 2, 3, 4]
SETTINGS = {k: v for k, v in (SHARED | TASKS[ENV]).items() if k not in ("seed", "num_devices")}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    job = SETTINGS | {"env": ENV, "rates": RATES, "seeds": SEEDS, "steps_of_a_run": ROUND_STEPS}
    job["total_steps"] = ROUND_STEPS * len(RATES) * len(SEEDS)
    contenders, skipped = [], dict[str, Any]()
    if options.wants("jaxrl"):
        contenders.append(Contender("jaxrl", [sys.executable, "-m", __name__], job))
    if options.wants("Rejax") and (command := options.peer("rejax", "rejax_ppo.py", skipped)):
        contenders.append(Contender("Rejax", command, job))
    results = race(contenders, options.rounds) | skipped
    compared = ratios(results, [("jaxrl", "Rejax")])
    return {"races": {ENV: {"settings": job, "contenders": results, "ratios": compared}}}


def main() -> None:
    """As a user would write it: a plain `jax.jit`, with none of the commands' compiler options."""
    job = read_job()

    def run(key: jax.Array, rate: jax.Array) -> Any:
        settings: Any = SETTINGS | {"learning_rate": rate, "total_steps": job["steps_of_a_run"]}
        state, metrics = jaxrl.make_train(envs.make(ENV), "ppo", **settings).run(key)
        return state.agent.policy, metrics["episode_return"]

    rates, seeds = np.meshgrid(np.float32(job["rates"]), job["seeds"])
    inputs, started = (jax.vmap(jax.random.key)(seeds.ravel()), rates.ravel()), time.perf_counter()
    train = jax.jit(jax.vmap(run)).lower(*inputs).compile()

    def one_round() -> dict[str, float]:
        jax.block_until_ready(train(*inputs))
        return {}

    serve(one_round, compile_sec=time.perf_counter() - started, version=f"jax {jax.__version__}")


if __name__ == "__main__":
    main()
