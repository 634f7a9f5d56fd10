"""Procgen's JAX engine beside EnvPool: the games alone on one core, and the main job on each."""

import dataclasses
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import jax

import envs
from benchmarks.peers.worker import read_job, serve
from benchmarks.speed.hardware import hardware
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.procgen_collector import bare_envpool
from benchmarks.speed.procgen_ugtc import SHORTENED
from benchmarks.speed.timing import Contender, race, ratios
from envs.procgen.games import GAMES
from jaxrl.backend.program import Program
from jaxrl.runners.compiled.vector_env import StepRandomness, VectorEnv

ENVPOOL, JAX, MANY, SEEDS = "EnvPool", "jax", "4,096 games", "jax, 4 seeds"
SIZES = {ENVPOOL: (64, 256), JAX: (64, 256), MANY: (4096, 32)}


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    games = [game for game in GAMES if game in options.only]
    options = dataclasses.replace(options, only=tuple(x for x in options.only if x not in games))
    races = {f"{game}, one core": _alone(game, options) for game in games or GAMES}
    if games:
        return {"races": races}
    return {"races": {**races, "UGTC on bigfish": _main_job(options)}}


def _alone(game: str, options: BenchmarkOptions) -> dict[str, Any]:
    """Random actions in hard mode, with frames and new levels."""
    command, contenders = [sys.executable, "-m", __name__], []
    for name, (num_envs, num_steps) in SIZES.items():
        job = {"env": game, "distribution_mode": "hard", "num_levels": 0, "bare": name == ENVPOOL}
        job |= {"num_envs": num_envs, "num_steps": num_steps, "total_steps": num_envs * num_steps}
        contenders.append(Contender(name, command, job, environment={"JAX_PLATFORMS": "cpu"}))
    results = race([c for c in contenders if options.wants(c.name)], options.rounds)
    return {"contenders": results, "ratios": ratios(results, [(JAX, ENVPOOL), (MANY, JAX)])}


def _main_job(options: BenchmarkOptions) -> dict[str, Any]:
    job = {**envs.make("bigfish").preset, **(SHORTENED if hardware().platform == "cpu" else {})}
    job |= {"algo": "ugtc", "env": "bigfish", "anneal_lr": False, "num_devices": 1}
    job["total_steps"] = job["num_envs"] * job["num_steps"]
    on_device = job | {"env_options": {"engine": "jax"}}
    together = on_device | {"num_seeds": 4, "total_steps": 4 * job["total_steps"]}
    jobs = {ENVPOOL: job, JAX: on_device, SEEDS: together}
    contenders = [Contender(name, OURS, job) for name, job in jobs.items() if options.wants(name)]
    results = race(contenders, options.rounds)
    pairs = [(JAX, ENVPOOL), (SEEDS, ENVPOOL)]
    return {"settings": job, "contenders": results, "ratios": ratios(results, pairs)}


def _rollouts(job: dict[str, Any]) -> Callable[[], None]:
    """As training takes them, but like bare EnvPool it keeps only the latest frames."""
    env: Any = envs.make(job["env"], engine="jax", num_levels=job["num_levels"])
    batch, shape = VectorEnv(env, job["num_envs"]), (job["num_steps"], job["num_envs"])

    def rollout(games: Any, key: jax.Array) -> Any:
        key, reset_key, action_key, step_key = jax.random.split(key, 4)
        upcoming = batch.upcoming(reset_key, shape[0])

        def step(carry: Any, drawn: tuple[StepRandomness, jax.Array]) -> Any:
            (games, ended), (randomness, actions) = carry, drawn
            games, step = batch.step(randomness, games, actions, None, upcoming, ended)
            return (games, ended + step.ended), None

        actions = jax.random.randint(action_key, shape, 0, env.spec.action.n)
        drawn = batch.randomness(step_key, shape[0]), actions
        return jax.lax.scan(step, (games, 0 * games.episode_length), drawn)[0][0], key

    key = jax.random.key(0)
    state = Program(batch.reset, key, runs_once=True)(key), key
    program = Program(rollout, *state, donate=0)
    program.wait()

    def one_rollout() -> None:
        nonlocal state
        state = jax.block_until_ready(program(*state))

    return one_rollout


def main() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    job, started = read_job(), time.perf_counter()
    rollout = (bare_envpool if job["bare"] else _rollouts)(job)
    compile_sec = time.perf_counter() - started
    serve(lambda: rollout() or {}, compile_sec=compile_sec, version=f"jax {jax.__version__}")


if __name__ == "__main__":
    main()
