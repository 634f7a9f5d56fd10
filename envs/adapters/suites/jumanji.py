"""Jumanji (Bonnet et al., arXiv:2306.09884). One agent controls a whole team."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from jumanji import registration, specs, wrappers

from envs.adapters.library_options import LibraryOptions
from envs.adapters.suites import base
from jaxrl.core.environment import Observation, Outcome
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Space
from jaxrl.core.translation import Keys, find
from jaxrl.support.errors import UserError
from jaxrl.support.settings import INT32_MAX

MASK = ("action_mask",)


class State(NamedTuple):
    theirs: Any
    mask: jax.Array | None


class JumanjiEnv(base.SuiteEnv):
    preset_folders, costly_reset, steps_for_each_reset = ("jumanji",), True, 16

    def __init__(self, env: Any) -> None:
        replaced = wrappers.AutoResetWrapper, wrappers.VmapWrapper
        self._env = env = base.without_wrappers(env, replaced, "_env")
        if type(env).__module__.startswith("jumanji.environments"):  # Only a limit truncates these.
            limit = getattr(env, "time_limit", INT32_MAX)
            self.steps_between_time_limits = base.time_limit(limit, "time_limit")
        arrays = base.arrays_of(base.first_shapes(env.reset)[1].observation)
        mask_shape = arrays.pop(MASK).shape if MASK in arrays else ()
        action = _action_space(env.action_spec, mask_shape)
        self.declare(
            [base.read_array(k, x, *_bounds(env.observation_spec, k)) for k, x in arrays.items()],
            action,
            masked=bool(mask_shape),
            action_shape=env.action_spec.shape,
            action_dtype=np.dtype(env.action_spec.dtype).name,
            mask_keys=MASK if mask_shape else None,
            mask_shape=mask_shape,
            joint_action=isinstance(action, Discrete) and bool(env.action_spec.shape),
        )

    def reset(self, key: jax.Array) -> tuple[State, Observation]:
        return self._read(*self._env.reset(base.raw(key)))

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, Outcome]:
        theirs, timestep = self._env.step(state.theirs, self.translation.actions(action[None])[0])
        state, obs = self._read(theirs, timestep)
        goes_on = jnp.any(timestep.discount != 0)
        flags = timestep.last() & ~goes_on, timestep.last() & goes_on
        stats = {name: x for name, x in timestep.extras.items() if getattr(x, "shape", None) == ()}
        return state, Outcome(obs, timestep.reward.sum(), *flags, episode_stats=stats or None)

    def action_mask(self, state: State) -> jax.Array | None:
        return state.mask

    def _read(self, theirs: Any, timestep: Any) -> tuple[State, Observation]:
        mask, action = self.translation.mask(timestep.observation), self.spec.action
        if mask is not None and not isinstance(action, Box):
            # An episode's end, or an agent that has finished, may have nothing legal.
            choices = mask.reshape(len(action.sizes), -1)
            mask = jnp.ravel(choices | ~choices.any(axis=-1, keepdims=True))
        return State(theirs, mask), self.translation.observation(timestep.observation)


def _bounds(spec: Any, keys: Keys) -> tuple[Any, Any]:
    part = find(spec, keys)
    low, high = getattr(part, "minimum", -np.inf), getattr(part, "maximum", np.inf)
    # A place in a list is -1 for "none yet", though it is declared from 0.
    return -1 if isinstance(part, specs.DiscreteArray) else low, high


def _action_space(spec: Any, mask_shape: tuple[int, ...]) -> Space:
    if np.dtype(spec.dtype).kind == "f":
        return Box(spec.shape, "float32", spec.minimum, spec.maximum)
    if np.any(spec.minimum):
        raise UserError("Jumanji's integer actions must count from 0.")
    sizes = tuple(np.broadcast_to(spec.maximum + 1, spec.shape).ravel().tolist())
    if not spec.shape or (mask_shape == sizes and mask_shape != (len(sizes), max(sizes))):
        # Where a mask allows only some combinations, as of a cell and a digit, each is an action.
        return Discrete(math.prod(sizes))
    if mask_shape and (len(mask_shape) != 2 or mask_shape[0] != len(sizes)):
        raise UserError(f"An action_mask of {mask_shape} does not fit actions of sizes {sizes}.")
    return MultiDiscrete(mask_shape[1:] * len(sizes) or sizes)


def ids() -> list[str]:
    return sorted(jumanji.registered_environments())


def make(env_id: str, options: LibraryOptions) -> JumanjiEnv:
    known = base.defaults_of(registration.load(registration._REGISTRY[env_id].entry_point))
    given = options.passed_on(env_id, known)
    with base.blaming_options(env_id, given):
        return JumanjiEnv(jumanji.make(env_id, **given))


def adapt(env: Any, params: None) -> JumanjiEnv:
    return JumanjiEnv(env)
