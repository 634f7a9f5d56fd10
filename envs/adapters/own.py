"""A user's own environment, from the factory that `module:factory` names."""

import contextlib
import functools
import inspect
import re
import sys
from typing import Any

from envs.adapters import suites
from envs.adapters.library_options import LibraryOptions, as_entries
from jaxrl.core.attributes import attributes, summary
from jaxrl.core.environment import Environment
from jaxrl.support.errors import UserError
from jaxrl.support.references import resolve

UNSTORED = re.compile(r"<a .+>")


def arguments_of(env: Environment) -> LibraryOptions:
    """What it was made with. An argument that a run cannot store is named by its type."""
    signature, entries = inspect.signature(type(env).__init__), list[str]()
    args, kwargs = env.made_with
    with contextlib.suppress(TypeError):  # A class with no `__init__`, or a copy.
        _, *arguments = signature.bind(env, *args, **kwargs).arguments.items()
        for name, value in arguments:
            parameter = signature.parameters[name]
            if parameter.kind == parameter.VAR_KEYWORD:
                entries += [_entry(*item) for item in value.items()]
            elif parameter.kind == parameter.VAR_POSITIONAL:
                entries.append(f"{name}=<a {summary(value)}>")
            elif value is not parameter.default:
                entries += {_entry(name, value)} - {_entry(name, parameter.default, "")}
    return LibraryOptions(env_options=tuple(entries))


def set_afterwards(env: Environment) -> tuple[str, ...]:
    """Its numbers and text that a new object lacks. What differs in each new one does not count."""
    args, kwargs = env.made_with
    plain = {k: x for k, x in attributes(env).items() if isinstance(x, int | float | str | tuple)}
    try:
        twins = [type(env)(*args, **kwargs) for _ in range(2 if plain else 0)]
    except Exception:  # Then the commands cannot make it either, and say so.
        return ()
    fresh = {name: {summary(getattr(twin, name, None)) for twin in twins} for name in plain}
    return tuple(k for k, x in plain.items() if len(fresh[k]) == 1 and summary(x) not in fresh[k])


def _entry(name: str, value: Any, unstored: str | None = None) -> str:
    """An array would come back as a list."""
    if not getattr(value, "shape", None):
        with contextlib.suppress(ValueError):
            return as_entries({name: value})[0]
    return f"{name}=<a {summary(value)}>" if unstored is None else unstored


def from_factory(reference: str, options: LibraryOptions) -> Environment:
    is_class = isinstance(maker := resolve(reference), type)
    signature = inspect.signature(maker.__init__ if is_class else maker)
    switches = {p.name: p.default for p in signature.parameters.values() if type(p.default) is bool}
    passed = options.passed_on(reference, switches, others=True)
    for name, value in passed.items():
        if isinstance(value, str) and UNSTORED.fullmatch(value):
            raise UserError(
                f"{reference} was made in Python with {value[3:-1]} as its {name}, which a run "
                "cannot store. Give that object as env= in Python. To --env, give its id, or a "
                "function that makes it."
            )
    try:
        signature.bind(*[None] * is_class, **passed)
    except TypeError as error:
        given = "its env_options" if passed else "no arguments"
        raise UserError(f"{reference} must be callable with {given}: {error}.") from None
    if inspect.isabstract(maker):
        raise UserError(f"{reference} lacks {' and '.join(sorted(maker.__abstractmethods__))}.")
    made = (factory := functools.partial(maker, **passed) if passed else maker)()
    if isinstance(made, Environment):
        return made
    if _is_instance(made, "gymnasium", "Env"):
        from envs.adapters.gymnasium_env import GymnasiumEnv

        made.close()
        return GymnasiumEnv(reference, factory)
    if adapter := adapted(made):
        return adapter
    raise UserError(
        f"{reference} returned a {type(made).__name__}, not a jaxrl.JaxEnv, a jaxrl.HostEnv, "
        f"a gymnasium.Env, or an environment of gymnax, {suites.TITLES}."
    )


def split_params(made: Any) -> tuple[Any, Any]:
    """Some libraries give `(env, params)`."""
    return made if isinstance(made, tuple) and len(made) == 2 else (made, None)


def adapted(made: Any) -> Environment | None:
    """If it is another library's JAX environment."""
    env, params = split_params(made)
    if adapter := suites.adapt(env, params):
        return adapter
    if _is_instance(env, "gymnax.environments.environment", "Environment"):
        from envs.adapters.gymnax_env import adapter_for

        return adapter_for(env)(env, env.default_params if params is None else params)
    if hasattr(env, "static_env_params"):
        raise UserError("Give Craftax's environment without wrappers: a run resets and logs it.")
    # Wrappers have no common base: PureJaxRL's users copy theirs.
    if "gymnax" in sys.modules and all(hasattr(env, name) for name in ("step", "default_params")):
        from envs.adapters.gymnax_env import WrappedGymnaxEnv

        return WrappedGymnaxEnv(env, env.default_params if params is None else params)
    return None


def _is_instance(thing: Any, module: str, cls: str) -> bool:
    """Nothing can be an instance of a class whose module was never imported."""
    return module in sys.modules and isinstance(thing, getattr(sys.modules[module], cls))
