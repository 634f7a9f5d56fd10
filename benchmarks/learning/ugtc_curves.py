"""The first updates of the main job, by us and by the PyTorch peer, on the same levels.

Both keep the whole budget's schedule, and draw their own weights and actions.
"""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

import envs
from benchmarks.learning.replication_figures import TITLES
from benchmarks.speed.timing import PEERS, Contender, ContenderFailed, Running
from jaxrl.config.factory import make_agent, make_trainer, on_fastest_path
from jaxrl.run.logging.machine import provenance
from jaxrl.run.logging.tables import append_row
from jaxrl.run.storage.folder import RunFolder
from jaxrl.run.training import Request, make_request
from jaxrl.runners.devices.plan import plan
from jaxrl.runners.pools import open_pool
from jaxrl.support.errors import RunFailed, UserError
from jaxrl.support.progress import say

GAME, UPDATES, SEED = "bigfish", 10, 1


def ours(folder: Path) -> dict[str, Any]:
    config, env = (request := _request()).config, request.env
    agent, _ = on_fastest_path(config, make_agent(config, env), plan(config.run, env)[0])

    def updates() -> Iterator[dict[str, Any]]:
        state = trainer.start(SEED)
        while True:
            state, arrays = trainer.advance(state)
            metrics = jax.device_get(arrays)
            yield metrics | {"episode_return": metrics["return_sum"] / metrics["episodes"]}

    with contextlib.closing(trainer := make_trainer(config, env, agent)):
        _log(folder, updates(), config.run.steps_per_update)
    return {
        **provenance(),
        "kernels": agent.network.kernels.path,
        "precision": agent.network.kernels.precision,
    }


def pytorch(python: str | None, folder: Path) -> dict[str, Any]:
    """Tuned as in the speed benchmark, which changes only its rounding."""
    if python is None:
        raise UserError("ugtc-pytorch needs --peer-python, an interpreter that has PyTorch.")
    request = _request()
    run = request.config.run
    job = {**request.values(), "steps_per_update": run.steps_per_update, "logs": True}
    job |= {"tuned": True, "bfloat16": False, "compile": False, "micro_batch": 64}
    pool = functools.partial(open_pool, request.env, run.num_envs, SEED)
    command = [python, str(PEERS / "torch_ugtc.py")]

    def updates() -> Iterator[dict[str, Any]]:
        while True:
            peer.one_round()
            yield peer.answers[-1]["parts"]

    try:
        with contextlib.ExitStack() as stack:
            peer = Running(Contender("", command, job | {"torch_device": "cpu"}, pool), stack)
            _log(folder, updates(), run.steps_per_update)
    except ContenderFailed as error:
        raise RunFailed(f"The PyTorch peer failed: {error}") from None
    return {**provenance(), "peer": peer.answers[0]["version"], "precision": "float32"}


def _request() -> Request:
    return make_request(envs.make(GAME), "ugtc", {"precision": "float32", "seed": SEED})


def _log(folder: Path, updates: Iterator[dict[str, Any]], steps_per_update: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (log := RunFolder(folder).train_log).unlink(missing_ok=True)
    for update, metrics in zip(range(1, UPDATES + 1), updates, strict=False):
        row = {name: float(metrics[name]) for name in TITLES}
        append_row(log, {"seed": SEED, "timesteps": update * steps_per_update, **row})
        say(f"Update {update} of {UPDATES}: return {row['episode_return']:.3g}")
