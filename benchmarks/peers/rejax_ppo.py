"""Rejax's PPO. Runs in Rejax's own environment: `python rejax_ppo.py JOB_JSON`."""

import importlib.metadata
import json
import time
from typing import Any

import chex
import jax
import numpy as np
import rejax
from rejax.evaluate import evaluate
from worker import read_job, serve

VERSION = f"rejax {importlib.metadata.version('rejax')}, jax {jax.__version__}"


def make(job: dict[str, Any]) -> Any:
    # Rejax's Jumanji adapter asks whether a tracer is a `chex.Array`, which this JAX denies.
    chex.Array = jax.Array
    return rejax.PPO.create(
        env=job["env"],
        total_timesteps=job["total_steps"],
        eval_freq=job["total_steps"],
        skip_initial_evaluation=True,
        num_envs=job["num_envs"],
        num_steps=job["num_steps"],
        num_epochs=job["epochs"],
        num_minibatches=job["num_minibatches"],
        learning_rate=job["learning_rate"],
        max_grad_norm=job["max_grad_norm"],
        gamma=job["gamma"],
        gae_lambda=job["gae_lambda"],
        ent_coef=job["entropy_coef"],
        normalize_observations=job["obs_norm"],
        normalize_rewards=job["reward_norm"],
        agent_kwargs={"activation": job["activation"], "hidden_layer_sizes": job["head_sizes"]},
    )


def throughput(algo: Any) -> None:
    algo, key = algo.replace(eval_callback=lambda *_: ()), jax.random.PRNGKey(1)
    started = time.perf_counter()
    state = jax.jit(algo.init_state)(key)
    train = jax.jit(lambda state: algo.train(train_state=state)[0]).lower(state).compile()

    def one_round() -> dict[str, float]:
        nonlocal state
        state = jax.block_until_ready(train(state))
        return {}

    serve(one_round, compile_sec=time.perf_counter() - started, version=VERSION)


def sweep(job: dict[str, Any]) -> None:
    """A round is every pair of a rate and a seed, trained from the start in one program."""

    def weights(key: jax.Array, rate: jax.Array) -> Any:
        state, _ = algo.replace(learning_rate=rate).train(key)
        return state.actor_ts.params, state.critic_ts.params

    algo = make(job | {"total_steps": job["steps_of_a_run"]}).replace(eval_callback=lambda *_: ())
    rates, seeds = np.meshgrid(np.float32(job["rates"]), job["seeds"])
    inputs, started = (
        (jax.vmap(jax.random.PRNGKey)(seeds.ravel()), rates.ravel()),
        time.perf_counter(),
    )
    train = jax.jit(jax.vmap(weights)).lower(*inputs).compile()

    def one_round() -> dict[str, float]:
        jax.block_until_ready(train(*inputs))
        return {}

    serve(one_round, compile_sec=time.perf_counter() - started, version=VERSION)


def solve(job: dict[str, Any]) -> None:
    def greedy_returns(algo: Any, state: Any, key: jax.Array) -> jax.Array:
        def act(obs: jax.Array, _: jax.Array) -> jax.Array:
            if algo.normalize_observations:
                obs = algo.normalize_obs(state.obs_rms_state, obs)
            policy = algo.actor.apply(state.actor_ts.params, obs[None], method="_action_dist")
            return policy.mode()[0]

        limit = algo.env_params.max_steps_in_episode
        return evaluate(act, key, algo.env, algo.env_params, job["eval_episodes"], limit)[1]

    algo = make(job).replace(eval_callback=greedy_returns)
    _, returns = jax.jit(algo.train)(jax.random.PRNGKey(job["seed"]))
    print(json.dumps({"final_eval": float(returns[-1].mean())}))


if __name__ == "__main__":
    job = read_job()
    if job.get("solve"):
        solve(job)
    elif job.get("rates"):
        sweep(job)
    else:
        throughput(make(job))
