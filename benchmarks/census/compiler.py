"""XLA's real compiler for an H100, on a machine that need have no GPU."""

import contextlib
import functools
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

from benchmarks.packages import installed_apart
from jaxrl.kernels.cuda.trial import Verdict
from jaxrl.support.progress import say

PLUGIN = "jax-cuda13-plugin"
# NVIDIA's published figures for the H100 SXM, in the form of XLA's GpuTargetConfigProto.
H100 = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "cuda_compute_capability": "{major: 9, feature_extension: ACCELERATED_FEATURES}",
}
SOFTWARE = "dnn_version_info {major: 9, minor: 12} runtime_version {major: 13}"
# With no device to time them on, tuning would only compile each fusion twice.
UNTUNED = {"xla_gpu_experimental_enable_fusion_autotuner": False}
WITHOUT_TRITON = {"xla_gpu_enable_triton_gemm": False}


def find_plugin() -> str:
    """Its name and version. Without it this command starts again, since JAX looks on import."""
    if not list(importlib.metadata.distributions(name=PLUGIN)):
        wanted = f"{PLUGIN}[with-cuda]=={jax.__version__}"
        folder = installed_apart(wanted, f"cuda-for-jax-{jax.__version__}")
        paths = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(folder)]))
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONPATH": paths})
    jax.config.update("jax_platforms", "cpu")
    return f"{PLUGIN} {importlib.metadata.version(PLUGIN)}"


@functools.cache
def h100s(count: int) -> list[Any]:
    device = " ".join(f"{name}: {value}" for name, value in H100.items())
    names = 'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"'
    target = f"gpu_device_info {{{device}}} {names} {SOFTWARE}"
    return topologies.get_topology_desc(
        platform="cuda", target_config=target, topology=f"1x1x{count}"
    ).devices


def compile_for_h100(lowered: Any) -> tuple[Any, bool]:
    """The program, and whether Triton could take its matrix products.

    XLA gives cuBLAS a product that Triton cannot tile, but only after asking a device.
    """
    try:
        return lowered.compile(UNTUNED), True
    except jax.errors.JaxRuntimeError as error:
        if "cannot enumerate configs in deviceless mode" not in str(error):
            raise
    say("That choice needs a device, so cuBLAS takes all of this program's matrix products.")
    return lowered.compile(UNTUNED | WITHOUT_TRITON), False


@contextlib.contextmanager
def as_on_a_gpu(our_kernels: bool = False) -> Iterator[None]:
    """The library chooses as it would there, if `our_kernels` had won their check or lost it."""
    facts = {
        "jax.default_backend": "gpu",
        "jaxrl.kernels.cuda.build.has_gpu": our_kernels,
        "jaxrl.kernels.cuda.build.capability": "9.0",
        "jaxrl.kernels.cuda.build.multiprocessors": H100["core_count"],
        "jaxrl.kernels.cuda.verdicts.verdict": Verdict(True, wins=True),
    }
    with contextlib.ExitStack() as stack:
        for function, answer in facts.items():
            stack.enter_context(mock.patch(function, return_value=answer))
        yield
