"""A user's own environment, from the factory that `module:factory` names."""

import inspect
import sys
from typing import Any

from jaxrl.core.environment import Environment
from jaxrl.core.errors import UserError
from jaxrl.core.references import resolve


def from_factory(reference: str) -> Environment:
    factory = resolve(reference)
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise UserError(f"{reference} must be callable with no arguments: {error}.") from None
    if inspect.isabstract(factory):
        raise UserError(f"{reference} lacks {' and '.join(sorted(factory.__abstractmethods__))}.")
    made = factory()
    if isinstance(made, Environment):
        return made
    if _is_instance(made, "gymnasium", "Env"):
        from envs.adapters.gymnasium_env import GymnasiumEnv

        made.close()
        return GymnasiumEnv(reference, factory)
    env, params = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if _is_instance(env, "gymnax.environments.environment", "Environment"):
        from envs.adapters.gymnax_env import OwnGymnaxEnv

        return OwnGymnaxEnv(env, env.default_params if params is None else params)
    # Wrappers have no common base: PureJaxRL's users copy theirs.
    if "gymnax" in sys.modules and all(hasattr(env, name) for name in ("step", "default_params")):
        from envs.adapters.gymnax_env import WrappedGymnaxEnv

        return WrappedGymnaxEnv(env, env.default_params if params is None else params)
    raise UserError(
        f"{reference} returned a {type(made).__name__}, not a jaxrl.JaxEnv, a jaxrl.HostEnv, "
        "a gymnasium.Env or a gymnax environment."
    )


def _is_instance(thing: Any, module: str, cls: str) -> bool:
    """Nothing can be an instance of a class whose module was never imported."""
    return module in sys.modules and isinstance(thing, getattr(sys.modules[module], cls))
