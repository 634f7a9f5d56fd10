"""What is measured. A job is a dict whose `kind` names a measurement, and whose rest sets it up."""

import functools
import subprocess

import envs
from benchmarks.accelerator.network import count_flops
from benchmarks.speed.our_contender import Job
from envs.registry import find
from jaxrl.support.errors import UserError

# Each part's weight in sharing out the time.
PARTS = {"checks": 4, "network": 2, "main": 3, "seeds": 2, "gymnax": 2, "pytorch": 3}
PRECISIONS = ("bfloat16", "float32")
SEEDS = (4, 16)
TASKS = ("CartPole-v1", "Breakout-MinAtar")
SIZES = (1024, 8192, 65_536)
LEAST_ROUND_STEPS = 2**21
# Launched before any is waited for, so that the device is never idle.
CALLS_IN_A_ROUND = 8
SMALL_MAIN_JOB = {"num_envs": 2, "num_steps": 4, "num_minibatches": 1, "epochs": 1}
SMALL_NETWORK = {"channels": [16], "image_features": 8}


def plan(small: bool, platform: str, peer_python: str) -> dict[str, dict[str, Job]]:
    """Jobs by part and name. One that holds `absent` says why it cannot run here."""
    main = {**find("bigfish").preset(None), "algo": "ugtc", "env": "bigfish"}
    main["kernels"] = "xla"
    main |= (SMALL_MAIN_JOB | SMALL_NETWORK) if small else {}
    flops = count_flops(main := _training(main, least_steps=0))
    main["flops_per_step"] = flops["training"]
    in_jax, no_art = main | {"env_options": {"engine": "jax"}}, _absence("jax")
    hosted = main | {"synthetic": bool(_absence("envpool"))}
    frames = "random frames from the host" if hosted["synthetic"] else "EnvPool"
    network = hosted | {"kind": "network", "flops_per_step": flops["gradient"]}
    precisions = PRECISIONS[:1] if small else PRECISIONS
    ways: dict[str, Job] = {precision: {"precision": precision} for precision in precisions}
    checks: dict[str, Job] = {
        "parity": hosted | {"kind": "parity"},
        "resume": hosted | {"kind": "resume", "num_steps": 4 if small else 32},
        "learning": {"kind": "learning", "total_steps": 51_200 if small else 102_400},
        "games": {"kind": "games", "num_envs": 2 if small else 64, **no_art},
    }
    if platform == "gpu":
        # Asked for by name, our trunk fails a job where it would otherwise give way to XLA's.
        ways["bfloat16, our trunk"] = ours = {"kernels": "native"}
        checks |= {f"{name}, our trunk": checks[name] | ours for name in ("parity", "resume")}
    seeded = _gymnax(TASKS[1], 64, small) if no_art or small else in_jax | {"kernels": "auto"}
    return {
        "checks": checks,
        "network": {
            **{
                f"peak, {precision}": {"kind": "peak", "precision": precision}
                | {"side": 256 if small else 8192}
                for precision in PRECISIONS
            },
            **{f"network, {name}": network | way for name, way in ways.items()},
        },
        "main": {
            f"bigfish, {engine}, {name}": job | way
            for name, way in ways.items()
            for engine, job in {"JAX engine": in_jax | no_art, frames: hosted}.items()
        }
        | ({} if small else {"bigfish, PPO with wide": _wide() | no_art}),
        "seeds": _seeds(seeded, small),
        "gymnax": {
            f"{task}, {size:,} environments": _gymnax(task, size, small)
            for size in ((16,) if small else SIZES)
            for task in (TASKS[:1] if small else TASKS)
        },
        "pytorch": _pytorch(hosted, network, platform, peer_python),
    }


def _training(job: Job, least_steps: int) -> Job:
    """One device, as PyTorch has and as the peak is measured on."""
    steps = max(least_steps, job["num_envs"] * job["num_steps"])
    timed = {"kind": "training", "total_steps": steps, "anneal_lr": False, "num_devices": 1}
    return {"precision": "bfloat16", **job, **timed}


def _wide() -> Job:
    job = {**find("bigfish").preset("wide"), "algo": "ppo", "env": "bigfish"}
    job = _training(job | {"env_options": {"engine": "jax", "preset": "wide"}}, 2**18)
    return job | {"flops_per_step": count_flops(job)["training"]}


def _gymnax(task: str, num_envs: int, small: bool) -> Job:
    job = _defaults(task) | {"num_envs": num_envs}
    return _training(job, 0 if small else min(LEAST_ROUND_STEPS, 1024 * num_envs))


@functools.cache
def _defaults(task: str) -> Job:
    """PPO's, on shorter rollouts."""
    job = {**find(task).preset(None), "algo": "ppo", "env": task, "precision": "float32"}
    job |= {"num_steps": 32, "total_steps": LEAST_ROUND_STEPS}
    return job | {"flops_per_step": count_flops(job)["training"]}


def _seeds(job: Job, small: bool) -> dict[str, Job]:
    return {
        f"{job['env']}, {count} seeds": job
        | {"num_seeds": count, "total_steps": count * job["total_steps"]}
        for count in ((2,) if small else SEEDS)
    }


def _pytorch(main: Job, network: Job, platform: str, python: str) -> dict[str, Job]:
    peer: Job = {"kind": "pytorch", "python": python, "micro_batch": None, "compile": False}
    peer |= {"torch_device": "cuda" if platform == "gpu" else "cpu", "tuned": True}
    if platform == "tpu":
        peer["absent"] = "the PyTorch peer does not run on a TPU"
    elif not _has_pytorch(python):
        peer["absent"] = "PyTorch is not installed"
    rows = main["total_steps"] // main["num_minibatches"]
    alone = {"network_alone": rows, "total_steps": CALLS_IN_A_ROUND * rows}
    whole = main | peer
    jobs = {
        "PyTorch tuned, bfloat16": whole,
        "PyTorch as the reference, float32": whole | {"tuned": False, "precision": "float32"},
        "PyTorch network, bfloat16": network | peer | alone,
        "PyTorch tuned, float32": whole | {"precision": "float32"},
        "PyTorch compiled, bfloat16": whole | {"compile": True},
        "PyTorch network compiled, bfloat16": network | peer | alone | {"compile": True},
    }
    if SMALL_NETWORK.keys() & main.keys():  # The peer has only the whole network.
        return {name: job | {"flops_per_step": None} for name, job in list(jobs.items())[:3]}
    return jobs


def _has_pytorch(python: str) -> bool:
    """Without importing it, which takes seconds."""
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    try:
        return not subprocess.run([python, "-c", probe], capture_output=True).returncode
    except OSError as error:
        raise UserError(f"peer_python is {python}: {error.strerror}.") from None


def _absence(engine: str) -> Job:
    try:
        envs.make("bigfish", engine=engine)
    except UserError as error:
        return {"absent": str(error)}
    return {}
