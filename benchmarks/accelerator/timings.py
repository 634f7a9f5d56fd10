"""The timed jobs. Each function starts a compilation, and returns the means to time its result."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from benchmarks.accelerator.jobs import CALLS_IN_A_ROUND
from benchmarks.accelerator.network import agent_for, gradient, random_minibatch
from benchmarks.census.counts import count, modelled_seconds
from benchmarks.speed.our_contender import Job, Rounds, set_up
from benchmarks.speed.timing import PEERS, Contender, race, spread
from jaxrl.backend.program import Program
from jaxrl.runners.compiled.scanned_trainer import ScannedTrainer
from jaxrl.runners.pools import open_pool

ROUNDS = 3


class Timing(NamedTuple):
    programs: list[Program]
    measure: Callable[[], dict[str, Any]]


def peak(job: Job) -> Timing:
    """A large product of matrices, which is the most that a program gets out of a device."""
    side = job["side"]
    matrix = jax.ShapeDtypeStruct((side, side), job["precision"])
    product = Program(jnp.matmul, matrix, matrix)

    def measure() -> dict[str, Any]:
        x = jax.random.normal(jax.random.key(0), matrix.shape, matrix.dtype)
        return {"flops_per_sec": _rate_of_calls(2 * side**3, product, x, x)["max"]}

    return Timing([product], measure)


def network(job: Job) -> Timing:
    """The gradient of one minibatch."""
    agent, key = agent_for(job, job["kernels"], job["precision"]), jax.random.key(0)
    rows = agent.gradient_batch
    draw = Program(lambda key: random_minibatch(agent, rows, key), key, runs_once=True)
    learn = Program(lambda *inputs: gradient(agent, *inputs), *draw.output_shapes)

    def measure() -> dict[str, Any]:
        rate = _rate_of_calls(rows, learn, *draw(key))
        return {"steps_per_sec": rate, "kernels": agent.network.kernels.name, **_model(rows, learn)}

    return Timing([draw, learn], measure)


def training(job: Job) -> Timing:
    rounds = Rounds(*set_up(job))

    def measure() -> dict[str, Any]:
        parts: dict[str, float] = {}
        with contextlib.closing(rounds.trainer):
            rounds.start()
            rate = _rate(job["total_steps"], lambda: parts.update(rounds.one_round()))
        largest = max(program.memory_bytes() for program in rounds.trainer.programs)
        shares = {name.removesuffix("_sec"): x / sum(parts.values()) for name, x in parts.items()}
        kernels = rounds.trainer.agent.network.kernels.name
        facts: dict[str, Any] = {"program_bytes": largest, "kernels": kernels}
        if isinstance(trainer := rounds.trainer, ScannedTrainer):
            steps = trainer.num_seeds * trainer.num_envs * trainer.num_steps
            facts |= _model(steps, trainer.programs[-1])
        return {"steps_per_sec": rate, "time_shares": shares, **facts}

    return Timing(rounds.trainer.programs, measure)


def pytorch(job: Job) -> dict[str, Any]:
    jax.config.update("jax_platforms", "cpu")
    env = set_up(job)[1]
    peer = Contender(
        "peer",
        [job["python"], str(PEERS / "torch_ugtc.py")],
        job | {"bfloat16": job["precision"] == "bfloat16"},
        functools.partial(open_pool, env, job["num_envs"], 1),
    )
    return race([peer], ROUNDS)["peer"]


def _model(steps: int, program: Program) -> dict[str, float]:
    """The census's model of an H100, for the very program that was timed."""
    counts = count(program.wait().as_text() or "")
    return {"modelled_steps_per_sec": steps / modelled_seconds(counts)}


def _rate_of_calls(amount: int, program: Program, *inputs: Any) -> dict[str, float]:
    def one_round() -> None:
        jax.block_until_ready([program(*inputs) for _ in range(CALLS_IN_A_ROUND)])

    return _rate(CALLS_IN_A_ROUND * amount, one_round)


def _rate(amount: int, one_round: Callable[[], Any]) -> dict[str, float]:
    """The first round warms up."""
    rates = []
    for _ in range(ROUNDS + 1):
        started = time.perf_counter()
        one_round()
        rates.append(amount / (time.perf_counter() - started))
    return spread(rates[1:])
