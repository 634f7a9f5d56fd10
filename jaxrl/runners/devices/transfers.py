"""Moves arrays between NumPy, one host's devices and the devices of all hosts."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Sharding

from jaxrl.backend.layout import BY_STEP_AND_ENV, REPLICATED, Layout


def fetch(array: Any, copy: bool = True) -> np.ndarray:
    """The whole array. If it is split over hosts, all of them must call this."""
    if isinstance(array, jax.Array) and not (
        array.is_fully_addressable or array.is_fully_replicated
    ):
        return multihost_utils.process_allgather(array, tiled=True)
    return np.array(array) if copy else np.asarray(array)


def place(array: np.ndarray, sharding: Sharding | None) -> jax.Array:
    """Lays out an array that every host has whole."""
    # A copy: on a CPU, JAX may adopt NumPy's buffer, which it then could not donate.
    if sharding is None:
        return jax.device_put(array, may_alias=False)
    slices = sharding.addressable_devices_indices_map(array.shape).items()
    parts = [jax.device_put(array[index], device, may_alias=False) for device, index in slices]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, parts)


def to_actors(layout: Layout, replicated: Any) -> Any:
    """The same arrays on the devices where this host acts, so that acting involves no other."""
    if layout.on_this_host.devices != layout.devices:
        local = layout.on_this_host.shardings(REPLICATED)
        replicated = jax.tree.map(lambda x: _relabel(x, x.shape, local), replicated)
    if layout.acting_devices:
        return jax.device_put(replicated, layout.acting.shardings(REPLICATED))
    return replicated


def to_learners(layout: Layout, columns: Any) -> Any:
    """Joins each host's [time, environment] arrays into whole ones. Nothing leaves its host."""
    columns = jax.device_put(columns, layout.on_this_host.shardings(BY_STEP_AND_ENV))
    if (hosts := len(layout.devices) // len(layout.on_this_host.devices)) == 1:
        return columns
    whole = layout.shardings(BY_STEP_AND_ENV)
    return jax.tree.map(
        lambda x: _relabel(x, (len(x), hosts * x.shape[1], *x.shape[2:]), whole), columns
    )


def _relabel(array: jax.Array, shape: tuple[int, ...], sharding: Sharding) -> jax.Array:
    parts = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(shape, sharding, parts)
