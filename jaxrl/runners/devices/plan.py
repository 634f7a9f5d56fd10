"""Decides how a run is spread over its devices."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax

from jaxrl.backend.layout import Layout
from jaxrl.core.environment import Environment, HostEnv, JaxEnv
from jaxrl.core.mix import members_of
from jaxrl.runners.settings import RunSettings
from jaxrl.support.errors import UserError


def plan(
    run: RunSettings, env: Environment, devices: Sequence[Any] | None = None, spreads: bool = True
) -> tuple[Layout, str | None]:
    """The layout, and a line for the user if it leaves devices idle.

    A trainer that never `spreads` gets one device.
    """
    ordered = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
    hosts = [list(own) for _, own in itertools.groupby(ordered, lambda d: d.process_index)]
    _check(run, env, hosts)
    if not spreads and len(ordered) > 1:
        limit = f"This agent uses one device on {env.name}."
        if len(hosts) > 1 or (run.num_devices or 1) > 1:
            raise UserError(limit)
        return Layout((ordered[0],)), None if run.num_devices else limit
    spare = len(hosts[0]) - run.acting_devices
    learning = [device for own in hosts for device in own[:spare]]
    seeds = run.num_seeds if isinstance(env, JaxEnv) else 1

    def multiple(shards: int) -> int:
        """Every device steps the same share of each member of a mix."""
        members = members_of(env) if shards > 1 and isinstance(env, JaxEnv) else ()
        return shards * max(1, len(members))

    def layout(count: int) -> Layout | None:
        """Seeds are spread first, since they need no communication."""
        seed_shards = math.gcd(seeds, count)
        if run.num_envs % multiple(count // seed_shards):
            return None
        acting = hosts[jax.process_index()][spare:]
        return Layout(tuple(learning[:count]), seed_shards, tuple(acting))

    wanted = run.num_devices - run.acting_devices * len(hosts) if run.num_devices else len(learning)
    if fitting := layout(wanted):
        return _checked_halves(run, env, fitting), None
    shards = wanted // math.gcd(seeds, wanted)
    problem = f"num_envs is {run.num_envs}, which {shards} devices cannot share equally"
    remedy = f"--num-envs {math.ceil(run.num_envs / multiple(shards)) * multiple(shards)}"
    if run.num_devices or len(hosts) > 1:
        raise UserError(f"{problem}. Try {remedy}.")
    fewer = next(filter(None, map(layout, range(wanted, 0, -1))))
    _checked_halves(run, env, fewer)
    return fewer, f"{problem}, so {wanted - len(fewer.devices)} will idle. {remedy} uses them all."


def _checked_halves(run: RunSettings, env: Environment, layout: Layout) -> Layout:
    if run.split_pool != "on":
        return layout
    if not (isinstance(env, HostEnv) and env.steps_in_threads):
        hint = " Set engine to envpool." if hasattr(env.options, "engine") else ""
        raise UserError(f"split_pool is for EnvPool, which does not play this {env.name}.{hint}")
    if len(layout.own_envs(run.num_envs)) % (2 * len(layout.acting.devices)):
        raise UserError("split_pool needs an even number of environments on each device.")
    return layout


def _check(run: RunSettings, env: Environment, hosts: list[list[Any]]) -> None:
    visible, each = sum(map(len, hosts)), len(hosts[0])
    if visible != each * len(hosts):
        raise UserError(f"Every host needs as many devices, but they have {[*map(len, hosts)]}.")
    if run.num_devices and run.num_devices > visible:
        raise UserError(f"num_devices is {run.num_devices}, but JAX sees {visible}.")
    if run.num_devices and run.num_devices < visible and len(hosts) > 1:
        raise UserError(f"A run over several hosts uses all {visible} devices. Unset num_devices.")
    if isinstance(env, JaxEnv) and (run.overlap or run.acting_devices):
        raise UserError(
            f"overlap and acting_devices are for host environments. {env.name} is "
            "written in JAX, so its acting and learning are one program."
        )
    if run.whole_episodes and not isinstance(env, JaxEnv):
        raise UserError(f"whole_episodes is for JAX environments, and {env.name} is not one.")
    if run.seeds_at_once > 1 and visible > 1 and run.num_devices != 1:
        raise UserError("seeds_at_once shares one device among seeds. Give --num-devices 1.")
    if not run.acting_devices:
        return
    if not run.overlap:
        raise UserError("acting_devices needs --overlap, or half of the devices would always wait.")
    if run.acting_devices >= min(each, run.num_devices or each):
        raise UserError(f"acting_devices is {run.acting_devices}, which leaves none to learn.")
    if run.num_envs % (actors := run.acting_devices * len(hosts)):
        raise UserError(
            f"num_envs is {run.num_envs}, which {actors} acting devices cannot share equally."
        )
