"""Learning checks and baselines on Pyre, on our plans and on any that the user names."""

import functools
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import envs
import jaxrl
from benchmarks.learning.runs import KEPT, evaluated, finished_run, over_seeds
from envs.pyre.fire import BURNING, burn, ignition_chance
from envs.pyre.options import DIFFICULTIES
from envs.pyre.oracle import shortest_path_action
from envs.pyre.world import TIME_LIMITS
from jaxrl.backend.hashed_random import uniform
from jaxrl.networks.policy import choose_action
from jaxrl.run.logging.machine import provenance
from jaxrl.run.logging.tables import read_columns, read_rows
from jaxrl.run.storage.folder import RunFolder
from jaxrl.runners.compiled.vector_env import VectorEnv
from jaxrl.runners.play.evaluation import play_out

EPISODES, BASELINE_EPISODES, REFERENCE_SEEDS = 500, 1200, range(7, 12)
MANY = 5000
# The agent, whether it observes the distance to an exit, and its seeds.
METHODS = {
    "ppo": ("ppo", True, (1, 2, 3)),
    "ppo-no-distance": ("ppo", False, (1,)),
    "a2c": ("a2c", True, (1,)),
}
BURNING_AFTER = (10, 20, 40)
MEASURES = ("success", "death", "return", "length", *(f"burning_{t}" for t in BURNING_AFTER))
# Means and standard errors, measured on openenv-pyre (201b36d) and its plans. An error that was
# recorded only as below 0.05 is given as half of that.
RECORDED = {
    "random": {
        "easy": ("0.227 0.003 0.18 172.0 1.2 0.5 0.2", "0.024 0.003 0.47 3.4 0.1 0.1 0.025"),
        "medium": ("0.163 0.520 -6.65 78.1 8.2 8.1 6.1", "0.021 0.029 0.53 3.1 0.3 0.4 0.3"),
        "hard": ("0.033 0.530 -9.63 61.7 19.4 9.9 2.7", "0.010 0.029 0.27 2.0 0.4 0.4 0.2"),
    },
    "shortest": {
        "easy": ("1.000 0.000 18.51 7.9 1.2 0.6 0.2", "0 0 0.05 0.2 0.025 0.025 0.025"),
        "medium": ("0.990 0.009 15.56 8.4 8.0 7.9 5.6", "0.003 0.003 0.09 0.3 0.1 0.2 0.2"),
        "hard": ("0.860 0.124 10.02 14.9 20.1 10.4 2.9", "0.012 0.011 0.29 0.4 0.2 0.2 0.1"),
    },
}


def baselines(_: Path, plans: str | None) -> dict[str, Any]:
    """Random and shortest-path play, with the reference's mask and rewards."""
    results: dict[str, Any] = {}
    for name, path in _plan_sets(plans).items():
        env = envs.make("pyre", floor_plans=path, rewards="reference", action_mask="reference")
        play = jax.jit(jax.vmap(functools.partial(_episode, env), (0, None, None)))
        for policy, recorded in RECORDED.items():
            for number, difficulty in enumerate(DIFFICULTIES):
                keys = jax.random.split(jax.random.key(len(results)), BASELINE_EPISODES)
                samples = np.array(play(keys, number, policy == "random"), np.float64)
                rows = _compared(samples, *recorded[difficulty]) if path else _means(samples)
                results[f"{name} plans, {policy}, {difficulty}"] = rows
    return {**provenance(), "episodes": BASELINE_EPISODES, "results": results}


def reference(runs: Path, plans: str | None) -> dict[str, Any]:
    """The figures that were recorded of the reference's one run, for each of five seeds."""
    env, seeds = envs.make("pyre", preset="reference", floor_plans=plans), []
    for seed in REFERENCE_SEEDS:
        folder = RunFolder(runs / f"pyre-reference-{seed}")
        summary = finished_run(folder.path, env, "a2c", seed=seed)
        table = read_columns(folder.episode_log)
        won, evals = np.array(table["evacuated"], int), read_rows(folder.eval_log)
        seeds.append(
            {
                "seed": seed,
                "evacuated_of_60_easy": int(won[:60].sum()),
                "evacuated_of_60_medium": int(won[60:].sum()),
                **{name: float(table[name][-1]) for name in ("success_rate_20", "reward_mean_20")},
                "evaluations_of_5": [round(5 * row["eval_evacuated"]) for row in evals],
                **{name: summary[name] for name in ("total_timesteps", *KEPT)},
            }
        )
    return {"runs": seeds}


def default(runs: Path, plans: str | None) -> dict[str, Any]:
    """Greedy success on fresh episodes. All train on our plans, and play any others unseen."""
    results: dict[str, Any] = {}
    for name, (algo, distance, seeds) in METHODS.items():
        env = envs.make("pyre", exit_distance=distance)
        rows = [_trained(runs / f"pyre-{name}-{seed}", env, algo, seed, plans) for seed in seeds]
        means = {
            trial: over_seeds(row["evacuated"][trial] for row in rows)
            for trial in rows[0]["evacuated"]
        }
        results[name] = {"over_seeds": means, "runs": rows}
    shortest = _many_hard(lambda games: jax.vmap(shortest_path_action)(games.env.world), True)
    return {"episodes": EPISODES, "many": MANY, "shortest path, many hard": shortest, **results}


def _trained(run: Path, env: Any, algo: str, seed: int, plans: str | None) -> dict[str, Any]:
    summary, policy = finished_run(run, env, algo, seed=seed), jaxrl.load(run)
    trials: dict[str, str] = {name: f"--difficulty {name}" for name in DIFFICULTIES}
    for name in ("easy", "medium") if plans else ():
        trials[f"{name}, given plans"] = f"{trials[name]} --floor-plans {shlex.quote(str(plans))}"
    played = {
        trial: evaluated(run, f"{words} --episodes {EPISODES}")["policies"][0]["stats"]["evacuated"]
        for trial, words in trials.items()
    }

    def greedy(games: Any) -> jax.Array:
        return choose_action(policy.network, policy.state, games.obs, games.action_mask, None)

    played["many hard"] = _many_hard(greedy, env.options.exit_distance)
    print(run.name, played, flush=True)
    kept = {name: summary[name] for name in ("total_timesteps", "elapsed_sec", *KEPT)}
    return {"seed": seed, "evacuated": played, **kept}


def _many_hard(act: Callable[[Any], jax.Array], exit_distance: bool) -> float:
    """500 episodes leave a standard error of 1.7 points. Every policy gets the same buildings."""
    env: Any = envs.make("pyre", difficulty=["hard"], exit_distance=exit_distance)
    play = jax.jit(
        functools.partial(play_out, VectorEnv(env, EPISODES), lambda games, _: act(games))
    )
    keys = jax.random.split(jax.random.key(2024), MANY // EPISODES)
    return round(float(np.mean([play(key).stats["evacuated"] for key in keys])), 4)


def _plan_sets(plans: str | None) -> dict[str, str | None]:
    return {"own": None, **({"given": plans} if plans else {})}


def _episode(env: Any, key: jax.Array, difficulty: Any, at_random: Any) -> jax.Array:
    """The `MEASURES`. Once the episode has ended, the fire burns on by itself."""

    def step(carry: Any, key: jax.Array) -> Any:
        state, playing = carry
        action_key, key = jax.random.split(key)
        drawn = jax.random.categorical(action_key, jnp.where(env.action_mask(state), 0, -jnp.inf))
        action = jax.lax.cond(at_random, lambda: drawn, lambda: shortest_path_action(state.world))
        after, outcome = env.step(key, state, action)
        alone = burn(
            state.world, uniform(key, state.world.fire.shape) < ignition_chance(state.world)
        )
        world = jax.tree.map(functools.partial(jnp.where, playing), after.world, alone)
        seen = outcome.reward * playing, playing, (world.fire >= BURNING).sum()
        return (after._replace(world=world), playing & ~outcome.terminated), seen

    reset_key, key = jax.random.split(key)
    start = env.reset_task(reset_key, difficulty)[0], True
    (end, _), (rewards, played, burning) = jax.lax.scan(
        step, start, jax.random.split(key, int(TIME_LIMITS.max()))
    )
    outcome = end.world.evacuated, end.world.health == 0, rewards.sum(), played.sum()
    return jnp.array([*outcome, *(burning[t - 1] for t in BURNING_AFTER)])


def _means(samples: np.ndarray) -> dict[str, dict[str, float]]:
    errors = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    return {
        name: {"mean": round(mean, 4), "error": round(error, 4)}
        for name, mean, error in zip(MEASURES, samples.mean(axis=0), errors, strict=True)
    }


def _compared(samples: np.ndarray, means: str, errors: str) -> dict[str, dict[str, float]]:
    """`errors_apart` is the gap, less the record's rounding, in combined standard errors."""
    rows = _means(samples)
    for row, mean, error in zip(rows.values(), means.split(), errors.split(), strict=True):
        gap = abs(row["mean"] - float(mean)) - 0.5 * 10 ** -len(mean.partition(".")[2])
        apart = gap / np.hypot(row["error"], float(error)) if gap > 0 else 0
        row |= {"recorded": float(mean), "errors_apart": round(apart, 2)}
    return rows
