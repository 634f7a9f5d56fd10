"""What is counted: each job is a run, with its own defaults, whose programs are compiled."""

import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

import envs
from benchmarks.census.compiler import as_on_a_gpu, compile_for_h100, h100s
from benchmarks.census.counts import count
from benchmarks.speed.synthetic_frames import SyntheticFrames
from envs.procgen import GAMES
from envs.registry import find
from jaxrl.backend import program
from jaxrl.config.factory import make_agent, make_trainer, on_fastest_path, without_unread_parts
from jaxrl.core.environment import Environment
from jaxrl.parts.demonstrations import file
from jaxrl.run.training import make_request
from jaxrl.runners.devices.plan import plan
from jaxrl.runners.play.evaluation import Evaluator

FROM_THE_HOST = "host"
AGENTS = {
    **dict.fromkeys(("ppo", "ppo-rnn", "a2c"), "CartPole-v1"),
    **dict.fromkeys(("dqn", "pqn"), "Breakout-MinAtar"),
    **dict.fromkeys(("sac", "td3"), "Pendulum-v1"),
    **dict.fromkeys(("ppg", "dcpg", "plr", "drac", "plr-drac"), "maze"),
    **dict.fromkeys(("ugtc", "bc", "dt"), FROM_THE_HOST),
}
OTHER_ENVIRONMENTS = {"racer": "ppo", "pyre": "ppo", "slither": "dqn"}


class Job(NamedTuple):
    algo: str
    env: str
    preset: str | None = None
    gpus: int = 1
    our_kernels: bool = False

    @property
    def name(self) -> str:
        gpus, kernels = f"x{self.gpus}" if self.gpus > 1 else "", "cuda" if self.our_kernels else ""
        return "-".join(filter(None, (self.env, self.algo, self.preset, gpus, kernels)))


def all_jobs() -> dict[str, Job]:
    main = [Job("ugtc", game) for game in GAMES]
    runs = [*main, *(Job(*x) for x in AGENTS.items())]
    runs += [Job(algo, env) for env, algo in OTHER_ENVIRONMENTS.items()]
    jobs = [*runs, *(Job("ppo", game, "wide") for game in GAMES)]
    jobs += [job._replace(our_kernels=True) for job in main]
    jobs += [job._replace(gpus=4) for job in runs if job.algo not in ("bc", "dt")]
    return {job.name: job for job in jobs}


def take_census(job: Job, texts: Path | None = None) -> dict[str, Any]:
    """Each program's counts. Its compiled text goes into the folder `texts`."""
    # Each compiles below, alone, so that its time is its own.
    with as_on_a_gpu(job.our_kernels), mock.patch.object(program._compilers, "submit"):
        run, programs = _programs(job)
    rows = {}
    for each in programs:
        started = _cpu_seconds()
        with jax.default_device(h100s(job.gpus)[0]):
            compiled, with_triton = compile_for_h100(each.traced.lower())
        rows[each.name] = {
            "compile_cpu_seconds": round(_cpu_seconds() - started, 1),
            "scratch_bytes": compiled.memory_analysis().temp_size_in_bytes,
            "counts": count(text := compiled.as_text()),
            **({} if with_triton else {"products": "cuBLAS"}),
        }
        if texts:
            (texts / f"{job.name}.{each.name}.hlo").write_text(text)
    return {"num_envs": run.num_envs, "num_steps": run.num_steps, "programs": rows}


def _cpu_seconds() -> float:
    """With those of child processes, since NVIDIA's assembler is one."""
    return sum(os.times()[:4])


def _programs(job: Job) -> tuple[Any, list[program.Program]]:
    env, devices = _environment(job), h100s(job.gpus)
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"data": _demonstration(env, scratch)} if job.algo in ("bc", "dt") else {}
        if job.algo == "ugtc" and job.env == FROM_THE_HOST:
            vars(env)["preset"] = find("bigfish").preset(None)
        config = make_request(env, job.algo, settings).config
        env = without_unread_parts(config, env)
        layout = plan(config.run, env, devices)[0]
        agent = on_fastest_path(config, make_agent(config, env), layout)[0]
        trainer = make_trainer(config, env, agent)
    if job.gpus > 1 or job.preset or job.our_kernels:  # Evaluation is much the same, on one GPU.
        return config.run, trainer.programs
    player = agent.network, trainer.policy_shapes
    evaluator = Evaluator(*player, env, config.run.eval_episodes, greedy=True)
    return config.run, [*trainer.programs, evaluator.program]


def _environment(job: Job) -> Environment:
    if job.env == FROM_THE_HOST:
        return SyntheticFrames()
    options: dict[str, Any] = {"engine": "jax"} if job.env in GAMES else {}
    return envs.make(job.env, preset=job.preset, **options)


def _demonstration(env: Any, folder: str) -> str:
    frames = np.zeros((64, *env.spec.observation.shape), np.uint8)
    episode = file.Episode(frames, None, np.ones(len(frames), int), np.ones(len(frames)))
    file.write(path := Path(folder, "data"), env, [episode])
    return str(path)
