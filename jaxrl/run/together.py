"""Trains runs whose float settings differ under one `vmap`. Each still has a folder of its own."""

import dataclasses
from typing import Any

import jax

from jaxrl.backend.cache import enable_compilation_cache
from jaxrl.backend.layout import Layout
from jaxrl.backend.program import repeatable
from jaxrl.config.factory import make_agent, on_fastest_path
from jaxrl.core.environment import JaxEnv
from jaxrl.parts.agent import placed
from jaxrl.run.memory import check_memory
from jaxrl.run.same_kernels import kernels_so_far
from jaxrl.run.side_by_side import in_threads
from jaxrl.run.signals import StopRequest
from jaxrl.run.training import Request, as_first_read, run_training
from jaxrl.runners.compiled.sweep import Sweep
from jaxrl.runners.devices.selection import explaining_full_device, select_device
from jaxrl.support.errors import Diverged, UserError
from jaxrl.support.progress import silence_this_thread

MOST_RUNS = 32  # Each takes a thread.


def sweep_of(requests: list[Request], only_if_quicker: bool = True) -> list[Request]:
    """The first, and those of the others that can train with it."""
    config, env = requests[0].config, requests[0].env
    select_device(config.run.device)
    # Runs that end at different times would each wait for the last.
    possible = config.compiles(env) and not getattr(env, "curriculum", None)
    possible &= config.agent.experience == "rollouts" and not config.run.profile
    quicker = jax.default_backend() != "cpu"  # One cell's seeds already keep two cores busy.
    if not possible or jax.device_count() > 1 or (only_if_quicker and not quicker):
        return requests[:1]
    alike = [each for each in requests if _shape(each) == _shape(requests[0])][:MOST_RUNS]
    while len(alike) > 1:
        try:
            # The program's arguments and its results are both held.
            all_seeds = config.override({"num_seeds": 2 * len(alike) * config.run.num_seeds})
            check_memory(all_seeds, env, make_agent(config, env), Layout())
            break
        except UserError:
            alike = alike[: len(alike) // 2]
    return alike


@explaining_full_device()
def train_together(requests: list[Request]) -> list[Diverged | None]:
    """Only the first reports its progress. A signal, or an error in one, saves and stops all."""
    config, env = requests[0].config, as_first_read(requests[0])
    assert isinstance(env, JaxEnv)
    enable_compilation_cache()
    kept = kernels_so_far(requests[0].resume)
    kernels = on_fastest_path(config, make_agent(config, env), Layout(), kept)[0].network.kernels
    agents = [placed(make_agent(x.config, env), kernels, Layout()) for x in requests]
    with repeatable(config.run.deterministic):
        sweep = Sweep(agents, env, config.run)

    def train(index: int, stop: StopRequest) -> Diverged | None:
        if index:
            silence_this_thread()
        try:
            run_training(dataclasses.replace(requests[index], shared=(sweep.members[index], stop)))
        except Diverged as error:
            return error
        finally:
            sweep.leave(index)
        return None

    return in_threads(train, range(len(requests)), len(requests))


def _shape(request: Request) -> Any:
    """All of a request but the floats that its agent traces."""
    config = request.config
    run = dataclasses.replace(config.run, label=None)
    static = jax.tree.structure((config.update, config.estimator))
    return (
        request.env.name,
        request.env.options,
        as_first_read(request).spec.reading,
        request.resume is None,
        kernels_so_far(request.resume),
        run,
        static,
        config.network,
        config.torso,
    )
