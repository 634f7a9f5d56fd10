"""Makes an environment from its name, its class or its object, with its preset attached."""

from collections.abc import Mapping
from typing import Any

import jax

from envs.adapters import own
from envs.adapters.library_options import LibraryOptions, joined
from envs.registry.entry import attach, outside_entry
from envs.registry.libraries import names_a_suite
from envs.registry.names import find
from jaxrl.core.environment import Environment, Split
from jaxrl.core.mix import Mix
from jaxrl.core.wrapper import Wrapper
from jaxrl.support.errors import UserError
from jaxrl.support.references import is_reference, reference_to
from jaxrl.support.settings import (
    is_traced,
    option_types,
    override,
    refuse_unknown,
    refuse_unused,
    values_of,
)


def make(
    name: str, *, preset: str | None = None, split: Split = "train", **options: Any
) -> Environment:
    """An environment for `jaxrl.train`, with its `preset` of training settings attached.

    Options that jaxrl does not know go to the library that the environment comes from.
    """
    if split not in ("train", "test"):
        raise UserError(f"split is {split!r}, but must be train or test.")
    if isinstance(wrapper := options.get("wrapper"), type) and issubclass(wrapper, Wrapper):
        options["wrapper"] = reference_to(wrapper)
    with jax.core.eval_context():  # Inside `jit` too, its bounds and tables are plain arrays.
        may_need_options = is_reference(name.strip()) or names_a_suite(name.strip())
        entry = None if may_need_options else find(name)
        if isinstance(family := entry.options if entry else LibraryOptions(), LibraryOptions):
            theirs = {k: options.pop(k) for k in list(options) if k not in option_types(family)}
            options["env_options"] = joined(options.get("env_options", ()), theirs)
        if not entry or (isinstance(family, LibraryOptions) and options["env_options"]):
            entry = find(name, options["env_options"])
        refuse_unknown(options, entry.options, where=f" for {entry.name}")
        for option in filter(lambda option: is_traced(options[option]), options):
            raise UserError(f"{option} is an option of {entry.name}, so it cannot be traced.")
        values = entry.preset(preset)
        env = entry.make(values, options)
        refuse_unused(override(entry.options, values | options), override(entry.options, values))
    usual = entry.preset(None) if preset else values
    named = {name: x for name, x in values.items() if x != usual.get(name)}
    named.pop("engine", None)  # Presets have changed theirs, and a stored run keeps its own.

    def remake(stored: Mapping[str, Any], replaced: Mapping[str, Any]) -> Environment:
        kept = override(entry.options, {**stored, **named, **entry.fixed, **options, **replaced})
        unchanged = kept == override(entry.options, values | options)
        return env if unchanged else entry.make(values, values_of(kept))

    if split == "test" and env.has_test_levels:
        vars(env := env.with_split(split))["held_out"] = True
    vars(env)["remake"] = remake
    return env


def as_environment(env: Any) -> Any:
    """A name, a class, or an object of ours or of a JAX library, with `make`'s defaults."""
    if isinstance(env, str):
        return make(env)
    if isinstance(env, type):
        return make(reference_to(env))
    if isinstance(env, Environment):
        if not env.remake:
            cls = type(env)
            named_so = env.name == f"{cls.__module__}:{cls.__name__}"
            _adopt(env, reference_to(cls) if named_so else env.name, own.set_afterwards(env))
        return env
    with jax.core.eval_context():
        if not (adapter := own.adapted(env)):
            return env
    theirs, _ = own.split_params(env)
    _adopt(adapter, reference_to(type(getattr(theirs, "unwrapped", theirs))), ())
    return adapter


def _adopt(env: Environment, name: str, set_afterwards: tuple[str, ...]) -> None:
    preset = outside_entry(name, lambda _: env, env).preset(None)
    attach(env, own.arguments_of(env), name=name, preset=preset, set_afterwards=set_afterwards)


def make_gymnasium(name: str, **options: Any) -> Any:
    """One copy of `make(name, **options)` as a `gymnasium.Env`, for other libraries."""
    from envs.adapters.gymnasium_view import GymnasiumView

    if isinstance(env := make(name, **options), Mix):
        raise UserError(f"{name} is a mix, and a gymnasium.Env is one copy. Name one member.")
    return GymnasiumView(env)
