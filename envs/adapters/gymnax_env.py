"""gymnax's environments as `JaxEnv`s."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from gymnax.environments.environment import Environment
from jax._src.xla_bridge import backends_are_initialized

from envs.adapters.gymnax_ids import MinAtarOptions
from envs.adapters.gymnax_stand_ins import with_numpy
from envs.adapters.library_options import LibraryOptions
from jaxrl.backend.hashed_random import hashing_key
from jaxrl.core.environment import JaxEnv, Observation, Outcome
from jaxrl.core.readings import rules_of
from jaxrl.core.spaces import Box, Discrete, Spec
from jaxrl.support.errors import UserError


class GymnaxEnv(JaxEnv):
    def __init__(self, env: Any, params: Any, make: Callable[[], Any] | None = None) -> None:
        """With `make`, the two only show the spaces, and it makes the real ones on first use."""
        self._made, self._make = None if make else (env, params), make
        self._is_built_in = type(env).__module__.startswith("gymnax.")
        self._limit = getattr(params, "max_steps_in_episode", None)
        self.spec = Spec(
            observation=_space(env.observation_space(params)),
            action=_space(env.action_space(params)),
        )

    def _env_and_params(self) -> tuple[Any, Any]:
        if self._made is None:
            assert self._make
            with jax.core.eval_context():  # First use is often inside a trace.
                self._made = self._make()
        return self._made

    @property
    def _env(self) -> Any:
        return self._env_and_params()[0]

    @property
    def _params(self) -> Any:
        return self._env_and_params()[1]

    @property
    def steps_between_time_limits(self) -> int:  # type: ignore[override]
        """Only gymnax's own are known to count their steps from 0."""
        known = self._is_built_in and isinstance(self._limit, int)
        return max(self._limit or 1, 1) if known else 1

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        obs, state = self._env.reset_env(key, self._params)
        return state, obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        # gymnax's own `step` would add a reset, which `Batch` does for every environment.
        obs, state, reward, terminated, _ = self._env.step_env(key, state, action, self._params)
        truncated = self._env.is_truncated(state, self._params)
        return state, Outcome(obs, jnp.reshape(reward, ()), terminated, truncated)

    def render(self, state: Any) -> np.ndarray | None:
        from gymnax.visualize import vis_gym

        if self._env.name not in vis_gym.SUPPORTED_GYM_ENVS:
            return None
        try:
            return vis_gym.render_gym_frame(self._env.name, state, self._params)
        except gymnasium.error.DependencyNotInstalled:
            raise UserError(f"Drawing {self._env.name} needs `pip install pygame-ce`.") from None


class OwnGymnaxEnv(GymnaxEnv):
    """A user's, whose integers and images keep their types."""

    def __init__(self, env: Any, params: Any) -> None:
        super().__init__(env, params)
        self._as_floats, self.task_files = self.spec, tuple(getattr(env, "task_files", ()))
        _, given = jax.eval_shape(self.reset, jax.random.key(0))
        with contextlib.suppress(ValueError):  # `check_declarations` names a mismatch.
            observation = jax.tree.map(_with_type, self.spec.observation, given)
            self.spec = dataclasses.replace(self.spec, observation=observation)

    def with_reading(self, reading: int) -> "OwnGymnaxEnv":
        env = copy.copy(self)
        env.spec = dataclasses.replace(
            self.spec if rules_of(reading).keeps_types else self._as_floats, reading=reading
        )
        return env


class WrappedGymnaxEnv(OwnGymnaxEnv):
    """A wrapper changes `reset` and `step`, and forwards `reset_env` and `step_env` untouched."""

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        obs, state = self._env.reset(key, self._params)
        return state, obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        obs, state, reward, terminated, truncated, info = self._env.step(
            key, state, action, self._params
        )
        # Where the episode ended, `obs` is of the next. Some wrappers leave the last one raw.
        last = info.get("final_observation")
        if jax.tree.map(jnp.shape, last) == jax.tree.map(jnp.shape, obs):
            obs = jax.tree.map(functools.partial(jnp.where, terminated | truncated), last, obs)
        return state, Outcome(obs, jnp.reshape(reward, ()), terminated, truncated)

    def render(self, state: Any) -> np.ndarray | None:
        return None


class CompactMinAtar(GymnaxEnv):
    """Copying float32 planes and drawing with Threefry are half of a small network's time."""

    steps_between_time_limits = GymnaxEnv.steps_between_time_limits

    def __init__(self, env: Any, params: Any, make: Callable[[], Any] | None = None) -> None:
        super().__init__(env, params, make)
        planes = Box(env.obs_shape, "bool", 0, 1)
        self.spec = dataclasses.replace(self.spec, observation=planes)

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        state, obs = super().reset(hashing_key(key))
        return state, obs != 0

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        state, outcome = super().step(hashing_key(key), state, action)
        return state, outcome._replace(obs=outcome.obs != 0)


def adapter_for(env: Any) -> type[OwnGymnaxEnv]:
    """A subclass's own `reset` or `step` must be called, as a wrapper's is."""
    inherits = all(
        getattr(type(env), name) is getattr(Environment, name) for name in ("reset", "step")
    )
    return OwnGymnaxEnv if inherits else WrappedGymnaxEnv


def from_id(name: str, options: Any = None) -> GymnaxEnv:
    compact = isinstance(options, MinAtarOptions) and options.compact
    adapter = CompactMinAtar if compact else GymnaxEnv
    make = functools.partial(_make, name, options)
    if backends_are_initialized():
        return adapter(*make())
    with with_numpy():  # So that the device can still be chosen.
        return adapter(*make(np.asarray), make)


def _make(name: str, options: Any, as_array: Any = jnp.asarray) -> tuple[Any, Any]:
    try:
        env, params = gymnax.make(name)
    except OSError as error:
        raise UserError(f"{name} downloads its data, which failed: {error}") from None
    if isinstance(options, LibraryOptions) and options.env_options:
        return _with_options(name, env, params, options, as_array)
    return env, params


def _with_options(
    name: str, env: Any, params: Any, options: LibraryOptions, as_array: Any
) -> tuple[Any, Any]:
    """An option is an argument of the environment's class, or a field of its parameters."""
    arguments = {p.name: p.default for p in inspect.signature(type(env)).parameters.values()}
    fields = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    passed = options.passed_on(name, arguments | fields)
    env, params = gymnax.make(name, **{k: x for k, x in passed.items() if k in arguments})
    values = {k: as_array(x) if isinstance(x, list) else x for k, x in passed.items()}
    changed = {k: x for k, x in values.items() if k in fields}
    if name == "CartPole-v1" and changed.keys() & {"masscart", "masspole", "length"}:
        # gymnax stores these two beside what they follow from, and reads only them.
        cart, pole, length = ((fields | changed)[x] for x in ("masscart", "masspole", "length"))
        changed = {"total_mass": cart + pole, "polemass_length": pole * length} | changed
    return env, params.replace(**changed)


def _with_type(space: Any, given: Any) -> Any:
    kept = isinstance(space, Box) and getattr(given, "dtype", None) in (
        np.uint8,
        np.int16,
        np.int32,
    )
    return dataclasses.replace(space, dtype=given.dtype) if kept else space


def _space(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _space(part) for name, part in space.spaces.items()}
    if not isinstance(space, spaces.Discrete | spaces.Box):
        raise UserError(f"gymnax's {type(space).__name__} spaces are not supported.")
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    return Box(space.shape, "float32", space.low, space.high)
