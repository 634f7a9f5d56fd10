import functools
import os
from pathlib import Path
from unittest import mock

import hypothesis
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
GOLDEN = ROOT / "tests" / "fixtures" / "golden"

# Tests keep out of the user's cache, and leave one of their own for the next test run.
os.environ.setdefault("JAXRL_CACHE", str(ROOT / ".pytest_cache" / "jaxrl"))
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
# Compiling is most of the tests' time, and this is five times quicker. Undo it with `XLA_FLAGS=`.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
# They expect a CPU's paths and bits, and each process would claim most of a GPU's memory.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("seeded")

LONGEST_FILES = {"agent", "commands", "faults", "formats", "parity", "procgen_jax"}


def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a process of their own."""
    from jaxrl.backend.cores import cpu_count

    return cpu_count() + 1


def pytest_collection_modifyitems(items):
    """Those go first, so that the workers end together."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def _compilation_cache():
    import train  # noqa: F401 - for its quicker garbage collection
    from jaxrl.backend.cache import enable_compilation_cache

    enable_compilation_cache()


@pytest.fixture(scope="session", autouse=True)
def _no_curves():
    """A second for each run. Runs in processes of their own still draw them."""
    with mock.patch("jaxrl.run.driver.plot"):
        yield


@pytest.fixture(scope="session")
def golden():
    return lambda name: dict(np.load(GOLDEN / name, allow_pickle=False))


@pytest.fixture(scope="session")
def compiler():
    from jaxrl.kernels.native import build

    try:
        return build.compiler()
    except build.BuildError as error:
        pytest.skip(str(error))


@pytest.fixture
def cuda(monkeypatch, request):
    """The CUDA kernels run on the GPU if there is one, and else on an emulator of it."""
    from jaxrl.kernels.cuda import build
    from jaxrl.kernels.native import build as native

    if build.has_gpu():
        return
    emulator = ROOT / "tests" / "cuda_emulator.h"
    command = [*request.getfixturevalue("compiler"), *native.FLAGS, "-O1", "-x", "c++"]

    def load(name, ways, *defines):
        words, source = (
            [*command, "-include", str(emulator), *defines],
            build.SOURCES / f"{name}.cu",
        )
        return native.register(native.built(words, source, emulator.read_text()), name, ways)

    monkeypatch.setattr(build, "load", load)
    monkeypatch.setattr(build, "multiprocessors", lambda: 1)


@pytest.fixture
def optimised(monkeypatch):
    """For a test that spends longer training than compiling."""
    from jaxrl.backend.program import CPU_OPTIONS

    monkeypatch.setitem(CPU_OPTIONS, "xla_backend_optimization_level", 1)


@pytest.fixture
def compiled_on_use(monkeypatch):
    """For a test that leaves most of a trainer's programs unused."""

    def postponed(compile_now, options):
        return mock.Mock(result=functools.cache(lambda: compile_now(options)))

    monkeypatch.setattr("jaxrl.backend.program._compilers.submit", postponed)


@pytest.fixture
def resolved(monkeypatch):
    """The settings that a trainer's words come to, with no training."""
    from jaxrl.config.factory import checked_agent
    from train import trainer

    def values(request):
        checked_agent(request.config, request.env)
        return request.values()

    monkeypatch.setattr(trainer, "run_training", values)
    return lambda *words, algo="ugtc": trainer.main(list(map(str, words)), algo, "coinrun", "")
