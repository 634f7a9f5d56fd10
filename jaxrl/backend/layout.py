"""Devices as a grid of seeds by environments, and the ways that arrays and work lie on it.

Rollouts and gradient steps run under `shard_map`. What lies between them is written for whole
arrays and partitioned by XLA, so advantages and normalisers are global without knowing of devices.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from jaxrl.backend.program import Program

SEEDS, ENVS = "jaxrl_seeds", "jaxrl_envs"  # No axis of a caller's own mesh has these names.
REPLICATED = PartitionSpec()
BY_ENV = PartitionSpec(ENVS)
BY_STEP_AND_ENV = PartitionSpec(None, ENVS)


@dataclasses.dataclass(frozen=True)
class Layout:
    devices: tuple[Any, ...] = dataclasses.field(default_factory=lambda: (jax.local_devices()[0],))
    """Those that learn, over all hosts, host by host."""
    seed_shards: int = 1
    acting_devices: tuple[Any, ...] = ()
    """This host's devices that only act. Without any, those that learn act too."""

    @property
    def env_shards(self) -> int:
        return len(self.devices) // self.seed_shards

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices).reshape(self.seed_shards, -1), (SEEDS, ENVS))

    @functools.cached_property
    def on_this_host(self) -> "Layout":
        return Layout(tuple(d for d in self.devices if d.process_index == jax.process_index()))

    @property
    def acting(self) -> "Layout":
        return Layout(self.acting_devices) if self.acting_devices else self.on_this_host

    def own_envs(self, num_envs: int) -> range:
        """The environments that this host steps."""
        each, own = num_envs // self.env_shards, self.on_this_host.devices
        first = self.devices.index(own[0]) * each
        return range(first, first + len(own) * each)

    def shardings(self, specs: Any) -> Any:
        def sharding(spec: PartitionSpec) -> Sharding:
            alone = len(self.devices) == 1
            return SingleDeviceSharding(*self.devices) if alone else NamedSharding(self.mesh, spec)

        return jax.tree.map(sharding, specs)

    def program(
        self, function: Callable[..., Any], *inputs: Any, outputs: Any, **options: Any
    ) -> Program:
        """Each of `inputs` pairs an example with its spec."""
        examples, specs = zip(*inputs, strict=True)
        shardings = self.shardings((specs, outputs))
        return Program(function, *examples, shardings=shardings, **options)

    def shard_map(self, function: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
        """`function` on each device's own environments."""
        if len(self.devices) == 1:
            return function
        # Unchecked, so that a user's environment needs no annotations. It also means that no
        # gradient is summed behind our back: `psum` does that, once.
        mapped = jax.shard_map(
            lambda *args: _hide_empty(function(*_restore_empty(args))),
            mesh=self.mesh,
            in_specs=inputs,
            out_specs=outputs,
            check_vma=False,
        )
        # Under a `vmap` over seeds, what `function` closes over is split only if it is traced.
        mapped = jax.jit(mapped)
        return functools.wraps(function)(lambda *args: _restore_empty(mapped(*_hide_empty(args))))

    def over_seeds(self, function: Callable[..., Any], in_axes: Any) -> Callable[..., Any]:
        return jax.vmap(function, in_axes, spmd_axis_name=SEEDS if self.seed_shards > 1 else None)

    def __str__(self) -> str:
        count, hosts = len(self.devices), len({device.process_index for device in self.devices})
        kind = self.devices[0].device_kind
        words = [f"{count} x {kind}" if count > 1 else kind]
        if hosts > 1:
            words.append(f"over {hosts} hosts")
        if self.seed_shards > 1:
            words.append(f"({self.seed_shards} groups of seeds)")
        if self.acting_devices:
            words.append(f"and {hosts * len(self.acting_devices)} that only act")
        return " ".join(words)


def shards() -> int:
    """How many devices run this code, each on its own environments: 1 outside `shard_map`."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[ENVS] if ENVS in mesh.manual_axes else 1


def psum(tree: Any) -> Any:
    """The sum over those devices."""
    return jax.lax.psum(tree, ENVS) if shards() > 1 else tree


def pmean(tree: Any) -> Any:
    if shards() == 1:
        return tree
    return jax.tree.map(lambda x: jax.lax.pmean(x, ENVS).astype(x.dtype), tree)


def pmax(value: jax.Array) -> jax.Array:
    return jax.lax.pmax(value, ENVS) if shards() > 1 else value


def device_key(key: jax.Array) -> jax.Array:
    """A key that none of the other devices has."""
    return jax.random.fold_in(key, jax.lax.axis_index(ENVS)) if shards() > 1 else key


@struct.dataclass
class _StandIn:
    """For an array with no elements, on which XLA's partitioner crashes at a `shard_map`'s edge."""

    array: jax.Array
    empty_axes: tuple[bool, ...] = struct.field(pytree_node=False)


def _hide_empty(tree: Any) -> Any:
    def hide(x: Any) -> Any:
        if all(shape := np.shape(x)):
            return x
        return _StandIn(jnp.zeros([n or 1 for n in shape], x.dtype), tuple(not n for n in shape))

    return jax.tree.map(hide, tree)


def _restore_empty(tree: Any) -> Any:
    def restore(x: Any) -> Any:
        if not isinstance(x, _StandIn):
            return x
        return x.array[tuple(slice(0 if empty else None) for empty in x.empty_axes)]

    return jax.tree.map(restore, tree, is_leaf=lambda x: isinstance(x, _StandIn))
