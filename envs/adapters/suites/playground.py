"""MuJoCo Playground (Zakka et al., arXiv:2502.08844), whose interface is Brax's."""

from typing import Any

from mujoco_playground import registry, wrapper

from envs.adapters.library_options import LibraryOptions
from envs.adapters.suites import base
from envs.adapters.suites.brax import EPISODE, BraxEnv
from jaxrl.support.errors import UserError


class PlaygroundEnv(BraxEnv):
    def __init__(self, env: Any) -> None:
        config = env.unwrapped._config
        if config.get("impl", "jax") != "jax":
            raise UserError(
                f"Playground's impl is {config.impl!r}, whose environments share their contacts, "
                "so that one cannot be reset alone. Set impl to 'jax'."
            )
        episode = {name: config.get(name, usual) for name, usual in EPISODE.items()}
        super().__init__(
            base.without_wrappers(env, (wrapper.BraxAutoResetWrapper,), "env"), episode
        )


def ids() -> list[str]:
    return list(registry.ALL_ENVS)


def make(env_id: str, options: LibraryOptions) -> PlaygroundEnv:
    """An option may be a dict, for a part of the task's configuration."""
    config = registry.get_default_config(env_id)
    given = options.passed_on(env_id, config.to_dict())
    with base.blaming_options(env_id, given):
        config.lock().update({"impl": "jax"} | given)
        return PlaygroundEnv(registry.load(env_id, config))


def adapt(env: Any, params: None) -> PlaygroundEnv:
    return PlaygroundEnv(env)
