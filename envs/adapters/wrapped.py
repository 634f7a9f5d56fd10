"""An environment behind a user's `Wrapper` and a stack of frames, and otherwise as it was."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from types import NoneType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.environment import (
    Environment,
    HostEnv,
    JaxEnv,
    Observation,
    Outcome,
    Pool,
    Published,
    Split,
    Step,
)
from jaxrl.core.spaces import Box, Space, is_image
from jaxrl.core.wrapper import Wrapper
from jaxrl.support.errors import UserError
from jaxrl.support.references import resolve

# What an environment declares, of either kind, and a wrapper leaves true.
DECLARATIONS = (
    *("name", "options", "preset", "rules", "remarks", "task_files", "task_name", "held_out"),
    *("video_stride", "video_fps", "success_stat", "score_range", "test_episodes"),
    *("num_tasks", "curriculum", "episode_log", "costly_reset", "steps_for_each_reset"),
    *("steps_between_time_limits", "bytes_per_env", "sets_discount", "has_lives"),
    *("steps_in_threads", "stat_names", "evaluation_envs"),
)


def as_wrapper(given: Any) -> Wrapper | None:
    """From a class, an instance, or `module:Class`."""
    found = resolve(given) if isinstance(given, str) else given
    if isinstance(found, type) and issubclass(found, Wrapper):
        found = found()
    if not isinstance(found, Wrapper | None):
        raise UserError(f"wrapper must be a subclass of jaxrl.Wrapper, and {given!r} is not one.")
    if (cls := type(found)) is not NoneType and all(
        getattr(cls, name) is getattr(Wrapper, name) for name in ("observation", "reward")
    ):
        raise UserError(f"{cls.__name__} needs an `observation` or a `reward` method.")
    return found


def wrapped(env: Environment, wrapper: Wrapper | None, frames: int) -> Environment:
    if wrapper is None and frames == 1:
        return env
    kind: Any = WrappedJaxEnv if isinstance(env, JaxEnv) else WrappedHostEnv
    return kind(env, wrapper or Wrapper(), frames)


class Wrapped(Environment):
    def __init__(self, inner: Any, wrapper: Wrapper, frames: int) -> None:
        vars(self).update({x: getattr(inner, x) for x in DECLARATIONS if hasattr(inner, x)})
        self.inner, self.wrapper, self._frames = inner, wrapper, frames
        self.spec, self.frame_stack = inner.spec, inner.frame_stack
        self._frame = inner.spec.observation
        if changed := type(wrapper).observation is not Wrapper.observation:
            shapes = jax.eval_shape(wrapper.observation, inner.spec.observation_shapes())
            self._frame = jax.tree.map(_space_of, shapes)
        if frames > 1 and not any(map(is_image, jax.tree.leaves(self._frame))):
            raise UserError(f"frame_stack is for uint8 images, and {inner.name} shows none.")
        if changed or frames > 1:
            observation = jax.tree.map(self._stacked_space, self._frame)
            self.spec = dataclasses.replace(inner.spec, observation=observation, translation=None)
            self.frame_stack = frames

    def seen(self, obs: Observation, before: Observation = None) -> Observation:
        """One environment's. With nothing `before` it, its frame fills the stack."""

        def stacked(space: Space, frame: jax.Array, older: Any = None) -> jax.Array:
            if self._frames == 1 or not is_image(space):
                return frame
            if older is None:
                return jnp.tile(frame, self._frames)
            return jnp.concatenate([older[..., frame.shape[-1] :], frame], axis=-1)

        parts = self.wrapper.observation(obs), *([] if before is None else [before])
        return jax.tree.map(stacked, self._frame, *parts)

    @property
    def task_range(self) -> range | None:
        return self.inner.task_range

    @property
    def has_test_levels(self) -> bool:
        return self.inner.has_test_levels

    def with_split(self, split: Split) -> Self:
        return self._around(self.inner.with_split(split))

    def with_reading(self, reading: int) -> Self:
        other = self._around(self.inner.with_reading(reading))
        other.spec = dataclasses.replace(other.spec, reading=reading)
        return other

    def with_oracle(self) -> Self | None:
        return (played := self.inner.with_oracle()) and self._around(played)

    def published_returns(self) -> Published | None:
        return self.inner.published_returns()

    def conclude(self, run_dir: Path) -> None:
        """An environment's own last evaluation would play it unwrapped."""

    def _around(self, inner: Any) -> Self:
        """The same wrapper on another form of its environment, which may have other tasks."""
        other = copy.copy(self)
        other.inner = inner
        for name in vars(self).keys() & {"num_tasks", "curriculum", "test_episodes", "stat_names"}:
            setattr(other, name, getattr(inner, name))
        return other

    def __str__(self) -> str:
        changes = [type(self.wrapper).__name__] * (type(self.wrapper) is not Wrapper)
        changes += [f"{self._frames} frames"] * (self._frames > 1)
        return f"{self.inner}, with {' and '.join(changes)}"

    def _stacked_space(self, space: Any) -> Space:
        if not is_image(space):
            return space
        low, high = (np.tile(bound, self._frames) for bound in space.bounds)
        return Box(low.shape, space.dtype, low, high)


class WrappedJaxEnv(Wrapped, JaxEnv):
    """Its state pairs the environment's with the stack, if there is one."""

    def __init__(self, inner: JaxEnv, wrapper: Wrapper, frames: int) -> None:
        super().__init__(inner, wrapper, frames)
        self.task_of = inner.task_of and (lambda state: inner.task_of(state[0]))

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        return self._state_and_view(*self.inner.reset(key))

    def reset_task(self, key: jax.Array, task: jax.Array) -> tuple[Any, Observation]:
        return self._state_and_view(*self.inner.reset_task(key, task))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        after, outcome = self.inner.step(key, state[0], action)
        state, obs = self._state_and_view(after, outcome.obs, state[1])
        reward = jnp.asarray(outcome.reward, jnp.float32)
        raw = reward if outcome.raw_reward is None else outcome.raw_reward
        return state, outcome._replace(obs=obs, reward=self.wrapper.reward(reward), raw_reward=raw)

    def action_mask(self, state: Any) -> jax.Array | None:
        return self.inner.action_mask(state[0])

    def render(self, state: Any) -> np.ndarray | None:
        return self.inner.render(state[0])

    def _state_and_view(self, state: Any, obs: Observation, before: Any = None) -> Any:
        spaces = self.inner.spec.observation
        obs = self.seen(jax.tree.map(lambda x, s: jnp.asarray(x, s.dtype), obs, spaces), before)
        return (state, obs if self._frames > 1 else None), obs


class WrappedHostEnv(Wrapped, HostEnv):
    def open(self, num_envs: int, seed: int) -> Pool:
        return WrappedPool(self, self.inner.open(num_envs, seed))

    def open_part(self, indices: Sequence[int], seed: int) -> Pool:
        return WrappedPool(self, self.inner.open_part(indices, seed))

    def open_task(self, task: int, seed: int) -> Pool:
        return WrappedPool(self, self.inner.open_task(task, seed))

    def open_for_video(self, seed: int) -> Pool:
        return WrappedPool(self, self.inner.open_for_video(seed))

    def with_workers(self, count: int | None) -> HostEnv:
        return (
            self if (inner := self.inner.with_workers(count)) is self.inner else self._around(inner)
        )

    @functools.cached_property
    def first_views(self) -> Callable[..., Any]:
        return jax.jit(jax.vmap(self.seen))

    @functools.cached_property
    def next_views(self) -> Callable[..., Any]:
        def one(before: Any, obs: Any, final_obs: Any, reward: Any, ended: Any) -> Any:
            def where_ended(then: Any, otherwise: Any) -> Any:
                return jax.tree.map(functools.partial(jnp.where, ended), then, otherwise)

            final = self.seen(where_ended(final_obs, obs), before)
            reward = jnp.asarray(self.wrapper.reward(reward), jnp.float32)
            return where_ended(self.seen(obs), final), final, reward

        return jax.jit(jax.vmap(one))


class WrappedPool(Pool):
    def __init__(self, env: WrappedHostEnv, pool: Pool) -> None:
        self.num_envs, self._env, self._pool = pool.num_envs, env, pool

    @property
    def running_tasks(self) -> np.ndarray | None:  # type: ignore[override]
        return self._pool.running_tasks

    def reset(self) -> tuple[Observation, Any]:
        self._unwrapped, mask = self._pool.reset()
        self._obs = jax.device_get(self._env.first_views(self._unwrapped))
        return self._obs, mask

    def step(self, actions: np.ndarray) -> Step:
        return self._wrapped(self._pool.step(actions))

    def send(self, actions: np.ndarray, needs_final_obs: bool) -> Callable[[], Step]:
        wait = self._pool.send(actions, needs_final_obs)
        return lambda: self._wrapped(wait())

    def rest(self, finished: np.ndarray) -> None:
        self._pool.rest(finished)

    def render(self) -> np.ndarray | None:
        picture, space = self._pool.render(), self._env.inner.spec.observation
        is_colour = isinstance(space, Box) and is_image(space) and space.shape[-1] == 3
        return self._unwrapped[0] if picture is None and is_colour else picture

    def close(self) -> None:
        self._pool.close()

    def _wrapped(self, step: Step) -> Step:
        seen = step.obs, step.final_obs, step.reward, step.ended
        self._obs, final, reward = jax.device_get(self._env.next_views(self._obs, *seen))
        self._unwrapped = step.obs
        return step._replace(obs=self._obs, final_obs=final, reward=reward)


def _space_of(array: jax.ShapeDtypeStruct) -> Box:
    bounds = (0, 255) if array.dtype == np.uint8 else ()
    return Box(array.shape, array.dtype.name, *bounds)
