"""Settings share one flat space of names, which a user's fields must fit into."""

import inspect
from typing import Any

from jaxrl.config.groups import Config
from jaxrl.parts.agent import Agent
from jaxrl.runners.devices.hosts import HostSettings
from jaxrl.support.errors import UserError
from jaxrl.support.settings import option_types

# The trainers' flags that are in no group of a `Config`.
COMMAND_FLAGS = (
    *("env", "preset", "config", "algo", "agent", "estimator", "network", "run_dir", "resume"),
    *("fresh_episodes", "describe_only", "callback", "episodes", "eval_every", "help"),
    *option_types(HostSettings),
)
AGENT_ATTRIBUTES = ("options", "total_updates", "setup", *inspect.get_annotations(Agent))


def check_field_names(config: Config, env_options: Any = None) -> None:
    """Whichever of two came later is asked to change: the network, then the estimator."""
    taken = {
        name for g in (config.run, config.network, config.tracking) for name in option_types(g)
    }
    reserved = {*COMMAND_FLAGS, *(option_types(env_options) if env_options else ())}
    for group in filter(None, (config.update, config.estimator, config.torso)):
        for name in option_types(group):
            field = f"{getattr(group, 'owner', type(group)).__name__}'s field {name}"
            is_estimator = group is config.estimator
            if name in taken or (name in reserved and not is_estimator):
                remedy = "Rename it."
                if group is config.update and name in taken:
                    remedy = f'Rename it, or write defaults = {{"{name}": ...}} to set that flag.'
                flag = "--" + name.replace("_", "-")
                raise UserError(f"{field} has the name of the flag {flag}. {remedy}")
            if name != name.lower() and not is_estimator:
                raise UserError(f"{field} must be in lower case, as every setting is.")
            if group is config.update and _hides_an_attribute(config.agent, name):
                raise UserError(f"{field} would hide the agent's own `{name}`. Rename it.")
        taken |= option_types(group).keys()


def _hides_an_attribute(agent: type[Agent], name: str) -> bool:
    inherited = [vars(base).get(name) for base in agent.__mro__]
    return name in AGENT_ATTRIBUTES or any(
        inspect.isfunction(attribute) or isinstance(attribute, property) for attribute in inherited
    )
