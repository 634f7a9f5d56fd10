"""Starts JAX on the platform that was asked for, or says why it cannot."""

import contextlib
import importlib.util
import logging
from collections.abc import Iterator

import jax

from jaxrl.runners.devices import hardware
from jaxrl.support.errors import UserError

MODULES = {"cuda": "jax_cuda13_plugin", "cuda12": "jax_cuda12_plugin", "tpu": "libtpu"}
ON_THE_CPU = "To use the CPU instead, give --device cpu or set JAX_PLATFORMS=cpu."
_log = logging.getLogger("jax._src.xla_bridge")


def stay_on_cpu() -> None:
    """For a command that needs no accelerator, since a run may be holding it."""
    jax.config.update("jax_platforms", "cpu")


def wants_cpu(name: str) -> bool:
    if name == "auto":
        name = jax.config.read("jax_platform_name") or jax.config.jax_platforms or ""
    return name.split(",")[0] == "cpu"


def select_device(name: str) -> None:
    """Must come before the first computation, which fixes JAX's platform for the process."""
    before = jax.config.jax_platforms
    if name != "auto":
        # The CPU stays available beside an accelerator, for callbacks and host arrays.
        jax.config.update("jax_platforms", name if name == "cpu" else f"{name},cpu")
    with _held_log() as records:
        try:
            _start(name)
        except (RuntimeError, AssertionError) as error:  # JAX asserts if it skipped every platform.
            if name != "auto" or before or not hardware.gpus_withheld():
                jax.config.update("jax_platforms", before)
                causes = [record.exc_info[1] for record in records if record.exc_info]
                raise UserError(_refusal(name, error, causes[0] if causes else None)) from error
            stay_on_cpu()
    for record in records:
        # A CUDA plugin complains wherever it finds no GPU, as on a login node.
        if jax.default_backend() != "cpu" or "cuda" not in record.getMessage().lower():
            _log.handle(record)


def _start(name: str) -> None:
    running = jax.default_backend()
    if name == "auto" and running == "cpu" and not wants_cpu(name):
        name = _platform_here() or name
    if name != "auto" and jax.devices(name)[0].platform != running:
        raise RuntimeError(f"It has already started on the {running}")


def _platform_here() -> str | None:
    return "tpu" if hardware.has_tpu() else "cuda" if hardware.has_gpu() else None


@contextlib.contextmanager
def _held_log() -> Iterator[list[logging.LogRecord]]:
    """Where a plugin fails its own checks, JAX only logs the reason, and goes on without it."""
    records: list[logging.LogRecord] = []

    def hold(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    _log.addFilter(hold)
    try:
        yield records
    finally:
        _log.removeFilter(hold)


def _refusal(name: str, error: BaseException, of_plugin: BaseException | None) -> str:
    here = _platform_here()
    if name != "auto":
        problem = f"device is {name}, but JAX cannot use one here."
    elif here:
        problem = f"This machine has a {'TPU' if here == 'tpu' else 'GPU'}, but JAX cannot use it."
    else:
        problem = "JAX cannot start."
    if name == "cpu":
        remedy = "Set JAX_PLATFORMS=cpu, or call jaxrl.train before anything else computes."
    elif here and name in ("auto", here):
        remedy = f"{_remedy(here, plugin_failed=of_plugin is not None)} {ON_THE_CPU}"
    else:
        remedy = f"This process sees no such hardware. {ON_THE_CPU}"
    reason = _in_one_line(of_plugin or error) or "No platform is left"
    return f"{problem} JAX says: {reason}. {remedy}"


def _remedy(platform: str, plugin_failed: bool) -> str:
    try:
        extra = "tpu" if platform == "tpu" else hardware.cuda_extra()
    except hardware.UnsupportedGpu as error:
        return str(error)
    usable = (extra, "cuda12") if extra == "cuda" else (extra,)
    if not any(importlib.util.find_spec(MODULES[each]) for each in usable):
        return f"It needs the `{extra}` extra: run scripts/setup, or `pip install '.[{extra}]'`."
    if plugin_failed and platform == "cuda":
        return f"Install the `{extra}` extra again, and keep any other CUDA off LD_LIBRARY_PATH."
    if platform == "tpu":
        return "A TPU admits one process at a time, so wait for any other to end."
    return (
        "If it is busy or full, nvidia-smi shows with what, and CUDA_VISIBLE_DEVICES picks another."
    )


def _in_one_line(cause: BaseException) -> str:
    """Without JAX's advice on JAX_PLATFORMS, which ours replaces."""
    text = str(cause).partition(" (set JAX_PLATFORMS=")[0].partition(" (you may need to")[0]
    return " ".join(text.split()).rstrip(".?")


@contextlib.contextmanager
def explaining_full_device() -> Iterator[None]:
    """JAX starts on a device that others have nearly filled, and fails only when it allocates."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        is_full = not isinstance(error, UserError) and "RESOURCE_EXHAUSTED" in str(error)
        if not is_full or jax.default_backend() == "cpu":
            raise
        raise UserError(
            f"The device's memory is full. JAX says: {_in_one_line(error)[:300]}. End other "
            f"processes that use it, or ask for fewer environments or seeds. {ON_THE_CPU}"
        ) from error
