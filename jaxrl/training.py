"""Sets a run up and drives it."""

import contextlib
import os
import time
from typing import Any

import jax

from jaxrl.agents.ppo import PPO
from jaxrl.cache import enable_compilation_cache
from jaxrl.config import Config
from jaxrl.environment import Environment, HostEnv, JaxEnv
from jaxrl.errors import UserError
from jaxrl.estimators import ESTIMATORS
from jaxrl.kernels.paths import Kernels, choose
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.rollout.evaluation import Evaluator
from jaxrl.rollout.hosted import HostedTrainer
from jaxrl.rollout.scanned import ScannedTrainer
from jaxrl.rollout.trainer import Trainer
from jaxrl.run.checkpoints import CheckpointWriter
from jaxrl.run.folder import RunFolder, write_text
from jaxrl.run.loop import Loop
from jaxrl.run.machine import select_device
from jaxrl.run.memory import check_memory
from jaxrl.run.progress import Progress, say
from jaxrl.run.summary import summarise
from jaxrl.settings import refuse_unknown, values_of
from jaxrl.yaml_file import format_settings


def train(
    env: Environment,
    algo: str = "ppo",
    *,
    run_dir: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains as the commands do, and returns the summary. `settings` are named like the flags."""
    if not isinstance(env, JaxEnv | HostEnv):
        raise UserError(f"env must be an environment, such as envs.make('bigfish'), not {env!r}.")
    if algo not in ESTIMATORS:
        raise UserError(f"algo is {algo!r}, but must be one of {', '.join(ESTIMATORS)}.")
    config = Config(estimator=ESTIMATORS[algo]())
    refuse_unknown(settings, *config.groups.values())
    return run_training(config.override({**env.preset, **settings}), env, run_dir)


def make_agent(config: Config, env: Environment, kernels: Kernels) -> PPO:
    network = ActorCritic(env.spec, config.network, len(config.estimator.head_weights), kernels)
    return PPO(network, config.ppo, config.estimator, float(config.run.total_updates))


def make_trainer(config: Config, env: Environment, kernels: Kernels) -> Trainer:
    run, agent = config.run, make_agent(config, env, kernels)
    if isinstance(env, JaxEnv):
        return ScannedTrainer(agent, env, run.num_envs, run.num_steps)
    assert isinstance(env, HostEnv)
    return HostedTrainer(agent, env, run.num_envs, run.num_steps)


def run_training(
    config: Config, env: Environment, run_dir: str | os.PathLike[str] | None
) -> dict[str, Any]:
    started, run, algo = time.perf_counter(), config.run, config.estimator.algo
    config.check()
    select_device(run.device)
    check_memory(config, env)
    enable_compilation_cache()
    steps = run.total_updates * run.steps_per_update
    updates = f"{run.total_updates:,} updates of {run.num_envs} x {run.num_steps}"
    say(f"{algo.upper()} on {env}: {steps:,} steps, in {updates}.")

    compiling = time.perf_counter()
    kernels, notice = choose(run.kernels, run.precision, config.network.trunk_shapes(env.spec))
    if notice:
        say(notice)
    folder = RunFolder.create(run_dir, f"{algo}-{env.name}")
    write_text(
        folder.config,
        format_settings({"env": env.name, **values_of(env.options), **config.values()}),
    )
    say(f"Path: {kernels}, on {jax.devices()[0].device_kind}. Run folder: {folder.path}")

    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(Progress(steps, run.steps_per_update))
        with progress.phase("compiling"):
            trainer = stack.enter_context(contextlib.closing(make_trainer(config, env, kernels)))
            state = trainer.start(run.seed)
            evaluator = None
            if run.eval_episodes:
                evaluator = Evaluator(
                    trainer.agent.network,
                    state.agent.policy,
                    env.with_split(run.eval_levels),
                    run.eval_episodes,
                    run.eval_actions == "greedy",
                )
            checkpoints = stack.enter_context(
                contextlib.closing(
                    CheckpointWriter(folder.checkpoints_of(range(run.seed, run.seed + 1)), 3)
                )
            )
            trainer.wait()
            if evaluator:
                evaluator.program.wait()
        compile_sec = time.perf_counter() - compiling
        loop = Loop(config, trainer, evaluator, folder, checkpoints, progress)
        loop.run(state)

    facts = {
        "elapsed_sec": time.perf_counter() - started,
        "compile_sec": compile_sec,
        "steps_per_sec": steps / loop.train_sec,
        "kernels": kernels.path,
        "precision": kernels.precision,
        "run_dir": str(folder.path),
    }
    summary = summarise(folder, config, env.name, facts)
    score = (
        "" if summary["final_eval"] is None else f"Final evaluation: {summary['final_eval']:.4g}. "
    )
    say(f"{score}Curves: {folder.curves}")
    return summary
