"""jaxrl as a contender: `python -m benchmarks.speed.our_contender JOB_JSON`."""

import collections
import time
from typing import Any

import jax

import envs
from benchmarks.peers.worker import read_job, serve
from benchmarks.speed.synthetic_frames import SyntheticFrames
from jaxrl.config.factory import make_agent, make_trainer, on_fastest_path
from jaxrl.config.groups import Config
from jaxrl.config.methods import default_config
from jaxrl.core.environment import Environment
from jaxrl.run.schedule import Schedule
from jaxrl.runners.compiled.chunks import Chunk
from jaxrl.runners.devices.plan import plan

type Job = dict[str, Any]


def set_up(job: Job) -> tuple[Config, Environment]:
    """A job's `total_steps` are those of one round, over all its seeds."""
    env = (
        SyntheticFrames()
        if job.get("synthetic")
        else envs.make(job["env"], **job.get("env_options", {}))
    )
    config = default_config(job["algo"]).override(job)
    return config.override({"total_steps": job["total_steps"] // config.run.num_seeds}), env


class Rounds:
    """Trains as the run loop does, but writes nothing. Making one starts its compilation."""

    def __init__(self, config: Config, env: Environment) -> None:
        self._run = config.run
        agent, _ = on_fastest_path(config, make_agent(config, env), plan(config.run, env)[0])
        self.trainer = make_trainer(config, env, agent)
        self._schedule = Schedule(config.run, self.trainer.longest_chunk)

    def start(self) -> None:
        self._state = self.trainer.start(self._run.seed)

    def one_round(self) -> dict[str, float]:
        """Returns the trainer's own timings."""
        run, done, started = self._run, 0, time.perf_counter()
        running: collections.deque[Chunk] = collections.deque()
        updates = []
        while done < run.total_updates:
            count, never_halting = self._schedule.length_after(done), [False] * run.num_seeds
            self._state, chunk = self.trainer.launch(self._state, count, never_halting)
            running.append(chunk)
            done += count
            while len(running) > (self.trainer.queues and done < run.total_updates):
                updates += running.popleft().read()[0]
        self._schedule.seconds_per_update = (time.perf_counter() - started) / done
        if not all(metrics["finite"].all() for metrics in updates):
            raise RuntimeError("the update was not finite")
        timed = (name for name in updates[0] if name.endswith("_sec"))
        return {name: sum(float(metrics[name]) for metrics in updates) for name in timed}


def main() -> None:
    config, env = set_up(read_job())
    started = time.perf_counter()
    rounds = Rounds(config, env)
    rounds.trainer.wait()
    compile_sec = time.perf_counter() - started
    rounds.start()
    largest = max(program.memory_bytes() for program in rounds.trainer.programs)
    version = f"jax {jax.__version__}"
    serve(rounds.one_round, compile_sec=compile_sec, program_bytes=largest, version=version)


if __name__ == "__main__":
    main()
