"""Trains runs whose float settings differ under one `vmap`. Each still has a folder of its own."""

import dataclasses
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from jaxrl.backend.cache import enable_compilation_cache
from jaxrl.backend.layout import Layout
from jaxrl.backend.program import repeatable
from jaxrl.config.factory import choose_kernels, make_agent
from jaxrl.core.environment import JaxEnv
from jaxrl.run.memory import check_memory
from jaxrl.run.signals import Stopped, StopRequest
from jaxrl.run.training import Request, as_first_read, run_training
from jaxrl.runners.compiled.sweep import Sweep
from jaxrl.runners.devices.plan import select_device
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
            check_memory(all_seeds, env, Layout())
            break
        except UserError:
            alike = alike[: len(alike) // 2]
    return alike


def train_together(requests: list[Request]) -> list[Diverged | None]:
    """Only the first reports its progress. A signal, or an error in one, saves and stops all."""
    config, env = requests[0].config, as_first_read(requests[0])
    assert isinstance(env, JaxEnv)
    enable_compilation_cache()
    kernels, _ = choose_kernels(config, env)
    agents = [make_agent(request.config, env, kernels, Layout()) for request in requests]
    with repeatable(config.run.deterministic):
        sweep = Sweep(agents, env, config.run)

    def train(index: int) -> Diverged | None:
        if index:
            silence_this_thread()
        try:
            run_training(dataclasses.replace(requests[index], shared=(sweep.members[index], stop)))
        except Diverged as error:
            return error
        except BaseException:
            stop.signal_number = stop.signal_number or signal.SIGTERM
            raise
        finally:
            sweep.leave(index)
        return None

    with StopRequest() as stop, ThreadPoolExecutor(len(requests), "sweep") as threads:
        endings = [threads.submit(train, index) for index in range(len(requests))]
    if errors := list(filter(None, (ending.exception() for ending in endings))):
        raise min(errors, key=lambda error: isinstance(error, Stopped))  # The cause comes first.
    return [ending.result() for ending in endings]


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
        run,
        static,
        config.network,
        config.torso,
    )
