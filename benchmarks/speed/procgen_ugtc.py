"""Whole training steps of UGTC on bigfish: our paths beside PyTorch."""

import functools
from typing import Any

import envs
from benchmarks.speed.hardware import hardware
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.synthetic_frames import SyntheticFrames
from benchmarks.speed.timing import Contender, race, ratios
from envs.registry import find
from jaxrl.core.environment import Environment
from jaxrl.runners.pools import open_pool
from jaxrl.support.errors import UserError
from jaxrl.support.progress import say

REFERENCE = "PyTorch as the reference"
PRECISIONS = ("float32", "bfloat16")
# On a CPU, an eighth of the rollout: the same work for each step, in minibatches of the same 2,048.
SHORTENED = {"num_steps": 32, "num_minibatches": 1}
MICRO_BATCHES = (32, 64, 128, 256)


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    env, on_cpu = _environment(options), hardware().platform == "cpu"
    job = {**find("bigfish").preset(None), **(SHORTENED if on_cpu else {})}
    job |= {"algo": "ugtc", "env": "bigfish", "synthetic": env.name == "synthetic"}
    job |= {"total_steps": job["num_envs"] * job["num_steps"], "anneal_lr": False}

    paths = ("portable", "native") if on_cpu else ("xla",)
    job["num_devices"] = 1  # As the peers have.
    contenders = [
        Contender(name, OURS, job | {"kernels": path, "precision": precision})
        for path in paths
        for precision in PRECISIONS
        if options.wants(name := f"jaxrl {path} {precision}")
    ]
    ours = [contender.name for contender in contenders]
    skipped: dict[str, Any] = {}
    peers, trials = _pytorch(options, job, env, skipped)
    results = race(contenders + peers, options.rounds) | skipped

    pairs = [(name, REFERENCE) for name in ours]
    for precision in PRECISIONS:
        tuned = [
            n
            for n in results
            if n.startswith("PyTorch") and precision in n and "rounds" in results[n]
        ]
        if tuned:
            best = max(tuned, key=lambda name: results[name]["steps_per_sec"]["median"])
            pairs.append((f"jaxrl {paths[-1]} {precision}", best))
    comparison = {"settings": job, "contenders": results, "ratios": ratios(results, pairs)}
    return {"races": {env.name: comparison}, "pytorch_micro_batch_trials": trials}


def _environment(options: BenchmarkOptions) -> Environment:
    if not options.synthetic:
        try:
            return envs.make("bigfish")
        except UserError as error:
            say(f"Using synthetic frames. {error}")
    return SyntheticFrames()


def _pytorch(
    options: BenchmarkOptions, job: dict[str, Any], env: Environment, skipped: dict[str, Any]
) -> tuple[list[Contender], dict[str, float]]:
    """The reference's PyTorch and the best we can make, with the trials that tuned the latter."""
    tuned = {
        f"PyTorch {'compiled' if compiled else 'tuned'} {precision}": (precision, compiled)
        for precision in PRECISIONS
        for compiled in (False, True)
    }
    if not any(map(options.wants, [REFERENCE, *tuned])):
        return [], {}
    if not (command := options.peer("torch", "torch_ugtc.py", skipped)):
        return [], {}
    on_gpu = hardware().platform == "gpu"
    plain: dict[str, Any] = {
        "tuned": False,
        "bfloat16": False,
        "compile": False,
        "micro_batch": None,
    }
    plain |= {**job, "torch_device": "cuda" if on_gpu else "cpu"}
    pool = functools.partial(open_pool, env, job["num_envs"], 1)
    trials: dict[str, float] = {}

    def contender(name: str, precision: str, **changes: Any) -> Contender:
        changes |= {"tuned": True, "bfloat16": precision == "bfloat16"}
        return Contender(name, command, plain | changes, pool)

    @functools.cache
    def best_micro_batch(precision: str) -> int | None:
        sizes = {f"PyTorch {precision} in pieces of {size}": size for size in MICRO_BATCHES}
        short = {"num_steps": 8, "total_steps": 8 * job["num_envs"]}
        results = race(
            [contender(n, precision, micro_batch=s, **short) for n, s in sizes.items()], 3
        )
        trials.update(
            {n: r["steps_per_sec"]["median"] for n, r in results.items() if "rounds" in r}
        )
        return sizes[max(sizes, key=lambda name: trials.get(name, 0))]

    contenders = [Contender(REFERENCE, command, plain, pool)] if options.wants(REFERENCE) else []
    for name, (precision, compiled) in tuned.items():
        if options.wants(name):
            size = None if on_gpu else best_micro_batch(precision)
            contenders.append(contender(name, precision, micro_batch=size, compile=compiled))
    return contenders, trials
