"""PQN's returns on MinAtar, beside those of its authors' purejaxql with the same settings."""

import json
import subprocess
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import envs
import jaxrl
from benchmarks.failures import last_line
from benchmarks.learning.runs import KEPT, finished_run
from benchmarks.speed.pqn_training import GAMES
from benchmarks.speed.timing import PEERS
from jaxrl.networks.policy import choose_action
from jaxrl.run.storage.folder import write_text
from jaxrl.runners.compiled.vector_env import VectorEnv
from jaxrl.support.errors import RunFailed
from jaxrl.support.progress import say

SEEDS, STEPS = (1, 2, 3), 5_000_000
# How purejaxql evaluates: the mean over all greedy episodes that end within these steps.
TEST_ENVS, TEST_STEPS = 128, 1000


def check(runs: Path, peer_python: str | None) -> dict[str, Any]:
    """Without an interpreter that has purejaxql, only ours."""
    results: dict[str, Any] = {"steps": STEPS}
    for game in GAMES:
        results[game] = {"jaxrl": {seed: _ours(runs, game, seed) for seed in SEEDS}}
        if peer_python:
            results[game]["purejaxql"] = {s: _theirs(runs, game, s, peer_python) for s in SEEDS}
    return results


def _ours(runs: Path, game: str, seed: int) -> dict[str, Any]:
    env: Any = envs.make(game)
    path, settings = runs / f"pqn-{game}-{seed}", {"total_steps": STEPS, "eval_episodes": 128}
    summary = finished_run(path, env, "pqn", seed=seed, eval_interval=0, **settings)
    score = jax.jit(_as_purejaxql_tests, static_argnums=(0, 1))
    policy = jaxrl.load(path)
    return {
        "greedy_return": float(score(env, policy.network, policy.state)),
        **{name: summary[name] for name in KEPT},
    }


def _as_purejaxql_tests(env: jaxrl.JaxEnv, network: Any, state: Any) -> jax.Array:
    batch, keys = VectorEnv(env, TEST_ENVS), jax.random.split(jax.random.key(0), TEST_STEPS + 1)

    def one_step(games: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        action = choose_action(network, state, games.obs, None, None)
        games, step = batch.step_with_key(key, games, action)
        return games, jnp.where(step.ended, step.episode_return, jnp.nan)

    return jnp.nanmean(jax.lax.scan(one_step, batch.reset(keys[0]), keys[1:])[1])


def _theirs(runs: Path, game: str, seed: int, python: str) -> dict[str, Any]:
    """Their convolution is taken by patches: the same function, and far quicker on a CPU."""
    if not (kept := runs / f"purejaxql-{game}-{seed}.json").exists():
        say(f"purejaxql on {game}, seed {seed}")
        job = {"env": game, "total_steps": STEPS, "seed": seed, "learn": True, "patches": True}
        command = [python, str(PEERS / "purejaxql_pqn.py"), json.dumps(job)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RunFailed(f"purejaxql failed: {last_line(done.stderr, done.returncode)}")
        write_text(kept, done.stdout.splitlines()[-1])
    result = json.loads(kept.read_bytes())
    return {"greedy_return": result["final_eval"], "version": result["version"]}
