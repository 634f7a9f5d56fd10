"""Sets a run up, drives it, and writes its summary."""

import contextlib
import os
import sys
import time
from typing import Any

from jaxrl.agents.ppo import PPO
from jaxrl.cache import enable_compilation_cache
from jaxrl.config import Config
from jaxrl.environment import Environment, HostEnv, JaxEnv
from jaxrl.kernels.paths import Kernels, choose
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.rollout.evaluation import make_evaluator
from jaxrl.rollout.hosted import HostedTrainer
from jaxrl.rollout.scanned import ScannedTrainer
from jaxrl.rollout.trainer import Trainer
from jaxrl.run.checkpoints import Checkpoints
from jaxrl.run.curves import draw_curves
from jaxrl.run.folder import FORMAT_VERSION, RunFolder, write_json, write_text
from jaxrl.run.loop import Loop
from jaxrl.run.memory import check_memory
from jaxrl.run.platform import provenance, select_device
from jaxrl.run.progress import Progress
from jaxrl.run.tables import read_rows
from jaxrl.settings import values_of
from jaxrl.yaml_file import format_settings


def make_trainer(config: Config, env: Environment, kernels: Kernels) -> Trainer:
    run = config.run
    network = ActorCritic(env.spec, config.network, len(config.estimator.head_weights), kernels)
    agent = PPO(network, config.ppo, config.estimator, float(run.total_updates))
    if isinstance(env, JaxEnv):
        return ScannedTrainer(agent, env, run.num_envs, run.num_steps, run.seed)
    assert isinstance(env, HostEnv)
    return HostedTrainer(agent, env, run.num_envs, run.num_steps, run.seed)


def run_training(
    config: Config, env: Environment, run_dir: str | os.PathLike[str] | None
) -> dict[str, Any]:
    started, run, algo = time.perf_counter(), config.run, config.estimator.algo
    config.check()
    select_device(run.device)
    check_memory(config, env)
    folder = RunFolder.create(run_dir, f"{algo}-{env.name}")
    write_text(
        folder.config,
        format_settings({"env": env.name, **values_of(env.options), **config.values()}),
    )
    enable_compilation_cache()
    compiling = time.perf_counter()
    kernels, notice = choose(run.kernels, run.precision, config.network.trunk_shapes(env.spec))
    print(kernels, notice, file=sys.stderr)
    trainer = make_trainer(config, env, kernels)
    state = trainer.start()
    compile_sec = time.perf_counter() - compiling
    evaluator = None
    if run.eval_episodes:
        evaluator = make_evaluator(
            trainer.agent.network,
            env.with_split(run.eval_levels),
            run.eval_episodes,
            run.eval_actions == "greedy",
        )
    steps = run.total_updates * run.steps_per_update
    with (
        contextlib.closing(Checkpoints(folder.checkpoints)) as checkpoints,
        Progress(steps, run.steps_per_update) as progress,
    ):
        loop = Loop(config, trainer, evaluator, folder, checkpoints, progress)
        loop.run(state)
    evals = read_rows(folder.eval_log)
    draw_curves(folder.curves, f"{algo.upper()} on {env.name}", read_rows(folder.train_log), evals)
    summary = {
        "format_version": FORMAT_VERSION,
        "algo": algo,
        "env_name": env.name,
        "total_timesteps": steps,
        "final_eval": evals[-1]["eval_mean"] if evals else None,
        "best_eval": max((row["eval_mean"] for row in evals), default=None),
        "elapsed_sec": time.perf_counter() - started,
        "compile_sec": compile_sec,
        "steps_per_sec": steps / loop.train_sec,
        "kernels": kernels.path,
        "precision": kernels.precision,
        **provenance(),
    }
    write_json(folder.summary, summary)
    return summary
