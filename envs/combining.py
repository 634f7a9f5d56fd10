"""`wrap` and `mix`: new environments from those that exist, which keep their presets and splits."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

from envs import registry
from envs.adapters.library_options import LibraryOptions
from envs.adapters.wrapped import as_wrapper, wrapped
from jaxrl.core.attributes import summary
from jaxrl.core.environment import Environment
from jaxrl.core.mix import Mix, members_of
from jaxrl.core.wrapper import Wrapper
from jaxrl.runners.checks.environment import check_declarations
from jaxrl.runners.host.mixed_pool import mixed
from jaxrl.support.errors import UserError
from jaxrl.support.references import reference_to
from jaxrl.support.settings import Count, read_value, values_of

UNWRAPPED = {"wrapper": None, "frame_stack": 1}


def wrap(
    env: Environment | type | str,
    wrapper: type[Wrapper] | Wrapper | str | None = None,
    *,
    frame_stack: int = 1,
) -> Environment:
    """`env` with changed observations or rewards, and then with its frames stacked."""
    check_declarations(inner := registry.as_environment(env))
    try:
        frames = read_value(frame_stack, Count)
    except ValueError as error:
        raise UserError(f"frame_stack is {frame_stack!r}, but {error}.") from None
    if wrapper is None and frames == 1:
        return inner
    instance = as_wrapper(wrapper)
    has_fields = isinstance(wrapper, Wrapper) and bool(vars(wrapper))
    if isinstance(inner, Mix):
        outer: Any = inner.with_each(lambda member: wrapped(member, instance, frames))
        outer.frame_stack = outer.members[0].frame_stack
    else:
        outer = wrapped(inner, instance, frames)
    has_options = UNWRAPPED.items() <= values_of(inner.options).items()
    if has_options and not has_fields:  # So the commands can make it again.
        own = {"wrapper": instance and reference_to(type(instance)), "frame_stack": frames}
        outer.options = dataclasses.replace(inner.options, **own)
    else:
        changes = ([_title(instance)] if instance else []) + [f"{frames}frames"] * (frames > 1)
        outer.name, outer.set_afterwards = "+".join([inner.name, *changes]), ("wrapper",)

    def remake(stored: Any, replaced: Any) -> Environment:
        own = {name: x for name, x in values_of(inner.options).items() if name in UNWRAPPED}
        other = inner.remake({**stored, **own}, replaced) if inner.remake else inner
        again = instance if has_fields else instance and type(instance)
        return outer if other is inner else wrap(other, again, frame_stack=frames)

    outer.remake = remake
    return outer


def mix(members: Sequence[Environment | type | str]) -> Environment:
    """One batch that holds all of them. It has the first's preset."""
    if isinstance(members, str) or not isinstance(members, Sequence) or not members:
        raise UserError("mix takes a list of environments, as in mix(['bigfish', 'starpilot']).")
    made = [registry.as_environment(member) for member in members]
    for member in made:
        check_declarations(member)
    made = [each for member in made for each in _flattened(member)]
    env, first = mixed(made), made[0]
    env.preset, env.held_out = first.preset, any(member.held_out for member in made)
    names = [member.name for member in made]
    alike = all(x.options == first.options and not x.set_afterwards for x in made)
    if alike and not any(":" in name for name in names):  # So the commands can make it again.
        env.name, env.options = ",".join(names), first.options
    else:
        env.name, env.set_afterwards = "&".join(env.labels), ("members",)
        env.options = LibraryOptions(env_options=(f"members=<a {summary(made)}>",))

    def remake(stored: Any, replaced: Any) -> Environment:
        if not alike:
            return env
        others = [x.remake(stored, replaced) if x.remake else x for x in made]
        return env if others == made else mix(others)

    env.remake = remake
    return env


def _flattened(env: Environment) -> Sequence[Environment]:
    """Those of a mix that was made by name have its options and its preset."""
    for member in members_of(env):
        if not member.remake:
            member.options, member.preset = env.options, env.preset
    return members_of(env) or [env]


def _title(wrapper: Wrapper) -> str:
    """With a checksum of what it holds, so that two forms of it are never taken for one."""
    held = vars(wrapper) and f"-{zlib.crc32(summary(vars(wrapper)).encode()):08x}"
    return type(wrapper).__name__ + (held or "")
