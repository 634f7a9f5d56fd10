"""Joining the processes of a run, and keeping them in agreement. Alone, all of it is trivial."""

import contextlib
import ipaddress
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src.distributed import global_state
from jax.experimental import multihost_utils

from jaxrl.runners.devices import hardware, sharing
from jaxrl.runners.devices.selection import stay_on_cpu
from jaxrl.support.errors import RunFailed, UserError, counted
from jaxrl.support.progress import say
from jaxrl.support.settings import Count, Index, settings

MESSAGE_BYTES = 256
JOIN_SECONDS = 300


@settings
class HostSettings:
    """Many hosts. Start the same command on each. These flags are not kept with the run."""

    distributed: bool = False
    """Join the other processes of this Slurm job or Cloud TPU slice."""
    coordinator: str | None = None
    """Elsewhere: HOST:PORT of process 0, with --num-processes and --process-id."""
    num_processes: Count | None = None
    """How many processes there are."""
    process_id: Index | None = None
    """This one's number, from 0. Process 0 writes the run folder."""
    host_timeout: Count = 100
    """Once all have joined, seconds of silence after which another counts as dead."""


def join(options: HostSettings) -> None:
    """Must come before JAX first looks for devices."""
    given = [options.coordinator, options.num_processes, options.process_id]
    if not options.distributed and given == [None] * 3:
        return
    if not options.distributed and None in given:
        raise UserError("Give all of --coordinator, --num-processes and --process-id.")
    if (options.process_id or 0) >= (options.num_processes or np.inf):
        raise UserError(f"process_id counts from 0, so it must be below {options.num_processes}.")
    loopback = options.coordinator is not None and _is_loopback(options.coordinator)
    # Its handler would swallow SIGTERM, on which the run saves and stops.
    jax.config.update("jax_enable_preemption_service", False)
    if options.coordinator:
        say(f"Waiting for all processes at {options.coordinator}, for {JOIN_SECONDS} s at most.")
    try:
        jax.distributed.initialize(
            options.coordinator,
            options.num_processes,
            options.process_id,
            cluster_detection_method=None if options.distributed else "deactivate",
            initialization_timeout=JOIN_SECONDS,
            coordinator_bind_address=options.coordinator if loopback else None,
            heartbeat_timeout_seconds=options.host_timeout,
            shutdown_timeout_seconds=options.host_timeout,
        )
    except ValueError:
        raise UserError(
            "--distributed found no Slurm job step (start it with srun) and no Cloud TPU. "
            "Elsewhere, give --coordinator, --num-processes and --process-id instead."
        ) from None
    if _store() is not None:
        # Under --distributed, or with JAX_LOCAL_DEVICE_IDS, JAX shares them out itself.
        is_ours = not (options.distributed or os.environ.get("JAX_LOCAL_DEVICE_IDS"))
        gpus = hardware.visible_gpus() if is_ours else []
        seen = {"machine": gpus and hardware.query("uuid"), "gpus": gpus}
        _store().key_value_set(f"jaxrl/gpus/{global_state.process_id}", json.dumps(seen))


def _store() -> Any:
    """The coordinator's keys and values, the only way to talk before JAX has taken its devices."""
    return global_state.client


def split_gpus() -> None:
    """After `join`: processes that see the same GPUs each take an equal part of them."""
    if _store() is None:
        return
    seen = [
        json.loads(_store().blocking_key_value_get(f"jaxrl/gpus/{index}", JOIN_SECONDS * 1000))
        for index in range(global_state.num_processes)
    ]
    for each in seen:
        if 0 < len(each["gpus"]) < seen.count(each):
            stay_on_cpu()  # Where they can still tell each other of the refusal.
            raise UserError(
                f"{seen.count(each)} processes share {counted(len(each['gpus']), 'GPU')}, and "
                "each needs its own. Start fewer on that machine, or give --device cpu."
            )
    own, before = seen[global_state.process_id], seen[: global_state.process_id]
    if own["gpus"] and seen.count(own) > 1:
        share = len(own["gpus"]) // seen.count(own)
        sharing.use_only(own["gpus"][before.count(own) * share :][:share])


def require_joined() -> None:
    """A TPU slice's runtime counts all of its hosts, but checkpoints need JAX's coordinator too."""
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise UserError(
            f"This is one of a slice's {jax.process_count()} hosts. Start the command on each with "
            "--distributed, or from Python call jax.distributed.initialize first."
        )


def _is_loopback(address: str) -> bool:
    parts = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
    if not parts or not 0 < int(parts[2]) < 2**16:
        raise UserError(
            f"coordinator is {address}, but must be HOST:PORT, with a port from 1 to 65535."
        )
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(parts[1].strip("[]")).is_loopback
    return parts[1] == "localhost"


def is_leader() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


def exchange(value: Any) -> list[Any]:
    """Every process's `value`, as JSON would carry it. All must call this at the same point."""
    if jax.process_count() == 1:
        return [value]
    data, size = json.dumps(value).encode(), MESSAGE_BYTES
    while True:
        sent = np.frombuffer(data[:size].ljust(size, b"\0"), np.uint8)
        rows = multihost_utils.process_allgather(sent)
        if not rows[:, -1].any():
            return [json.loads(row.tobytes().rstrip(b"\0")) for row in rows]
        size *= 16


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A refusal on any process is raised on all, so that none is left waiting for another."""
    try:
        yield
    except UserError as error:
        with contextlib.suppress(RuntimeError):  # The refusal may be that JAX cannot start.
            exchange(str(error))
        raise
    for index, refusal in enumerate(exchange(None)):
        if refusal:
            raise UserError(f"On process {index}: {refusal}")


def require_same(values: dict[str, Any], remedy: str) -> None:
    first, *others = exchange(values)
    for index, theirs in enumerate(others, 1):
        for name in filter(lambda name: first[name] != theirs.get(name), first):
            raise UserError(
                f"{name} is {first[name]} on process 0, but {theirs.get(name)} on process {index}. "
                + remedy
            )


@contextlib.contextmanager
def explaining_lost_hosts() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if jax.process_count() == 1 or not re.search(r"Gloo|NCCL|UNAVAILABLE", str(error)):
            raise
        raise RunFailed(
            f"Lost contact with another process ({' '.join(str(error).split())[:160]}). "
            "Start them all again with --resume, which carries on from the last checkpoint."
        ) from error
