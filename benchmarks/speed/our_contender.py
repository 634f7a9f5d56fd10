"""jaxrl as a contender: `python -m benchmarks.speed.our_contender JOB_JSON`."""

import time

import jax

import envs
from benchmarks.peers.worker import read_job, serve
from benchmarks.speed.synthetic_frames import SyntheticFrames
from jaxrl.config.factory import choose_kernels, make_trainer
from jaxrl.config.methods import default_config
from jaxrl.runners.devices.plan import plan


def main() -> None:
    job = read_job()
    env = (
        SyntheticFrames()
        if job.get("synthetic")
        else envs.make(job["env"], **job.get("env_options", {}))
    )
    config = default_config(job["algo"]).override(job)
    config = config.override({"total_steps": job["total_steps"] // config.run.num_seeds})
    started = time.perf_counter()
    kernels, _ = choose_kernels(config, env)
    trainer = make_trainer(config, env, kernels, plan(config.run, env)[0])
    trainer.wait()
    compile_sec = time.perf_counter() - started
    state = trainer.start(config.run.seed)

    def one_round() -> dict[str, float]:
        nonlocal state
        parts: dict[str, float] = {}
        for _ in range(config.run.total_updates):
            state, metrics = trainer.advance(state)
            metrics = jax.device_get(metrics)  # As the run loop does.
            if not metrics["finite"].all():
                raise RuntimeError("the update was not finite")
            for name in filter(lambda name: name.endswith("_sec"), metrics):
                parts[name] = parts.get(name, 0.0) + metrics[name]
        return parts

    largest = max(program.memory_bytes() for program in trainer.programs)
    serve(
        one_round, compile_sec=compile_sec, program_bytes=largest, version=f"jax {jax.__version__}"
    )


if __name__ == "__main__":
    main()
