"""One copy of any of our environments, behind Gymnasium's interface."""

import numbers
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl.core.environment import Environment, HostEnv
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Space, Spec, is_image
from jaxrl.core.translation import Part, nested
from jaxrl.runners.pools import open_pool
from jaxrl.support.errors import UserError
from jaxrl.support.settings import INT32_MAX


class GymnasiumView(gymnasium.Env):
    """It speaks the spaces that the environment was written with, as `Policy.act` does.

    A mask of legal actions, where there is one, is also `info["action_mask"]`. Where there are
    tasks, `info` names the episode's and `reset`'s options may choose it: as "level" on Procgen.
    """

    def __init__(self, env: Environment) -> None:
        self.observation_space = _observation_space(env.spec)
        self.action_space = _action_space(env.spec)
        self._env = env
        self._pool: Any = None
        self._next_episode: tuple[Any, Any] | None = None
        self._on_one_task = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        task = self._asked_task(options or {})
        env: Any = self._env
        # A host environment needs another pool for a chosen task, and its own again afterwards.
        was_on_one = self._on_one_task
        self._on_one_task = task is not None and isinstance(env, HostEnv)
        if seed is not None or self._pool is None or self._on_one_task or was_on_one:
            self.close()
            seed = int(self.np_random.integers(2**31))
            self._pool = (
                env.open_task(task, seed) if self._on_one_task else open_pool(self._env, 1, seed)
            )
        if task is None or self._on_one_task:
            obs, mask = self._next_episode or self._pool.reset()
        else:
            obs, mask = self._pool.reset(task)
        self._next_episode = None
        info = self._info(mask, self._pool.running_tasks)
        if task not in (None, info.get(self._env.task_name)):
            raise UserError(f"{self._env} cannot start {self._env.task_name} {task}.")
        return _observation(self._env.spec, obs, mask), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._pool is None or self._next_episode is not None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        spec, actions = self._env.spec, np.asarray(action)[None]
        if spec.translation:
            actions = spec.translation.our_actions(actions, spec.action.shape)
        step = self._pool.step(actions)
        if step.ended[0]:
            self._next_episode = step.obs, step.action_mask
        flags = bool(step.terminated[0]), bool(step.truncated[0])
        obs = _observation(spec, step.final_obs, step.action_mask)
        return obs, float(step.reward[0]), *flags, self._info(step.action_mask, step.task)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._pool = self._next_episode = None

    def _asked_task(self, options: dict[str, Any]) -> int | None:
        env = self._env
        for name in options.keys() - ({env.task_name} if env.task_range else set()):
            known = (
                f"Only {env.task_name!r} is." if env.task_range else "It has no tasks to choose."
            )
            raise UserError(f"{name!r} is no option of {env.name}'s reset. {known}")
        if (task := options.get(env.task_name)) is None:
            return None
        limit = getattr(env, "num_tasks", None) or INT32_MAX  # Any level, of either split.
        if not (isinstance(task, numbers.Integral) and 0 <= int(task) < limit):
            raise UserError(f"The {env.task_name} must be from 0 to {limit - 1:,}, not {task!r}.")
        return int(task)

    def _info(self, mask: Any, tasks: Any) -> dict[str, Any]:
        info = {} if mask is None else {"action_mask": _first(mask)}
        return info if tasks is None else info | {self._env.task_name: int(tasks[0])}


def _first(batch: Any) -> Any:
    return jax.tree.map(lambda rows: rows[0].copy(), batch)


def _observation(spec: Spec, batch: Any, masks: Any) -> Any:
    ours = _first(batch)
    if not (translation := spec.translation):
        return ours
    parts = {p.keys: p.write(ours[p.name] if p.name else ours) for p in translation.parts}
    if translation.mask_keys:
        parts[translation.mask_keys] = (
            masks[0].astype(np.int8).reshape(translation.mask_shape or -1)
        )
    return nested({keys: array[()] for keys, array in parts.items()})


def _observation_space(spec: Spec) -> spaces.Space:
    if not (translation := spec.translation):
        return _joined(jax.tree.map(_space, spec.observation))
    parts = {part.keys: _their_space(part, spec.parts[part.name]) for part in translation.parts}
    if translation.mask_keys and (mask := spec.mask_shape()):
        parts[translation.mask_keys] = spaces.MultiBinary(translation.mask_shape or mask.size)
    return _joined(nested(parts))


def _action_space(spec: Spec) -> spaces.Space:
    space, translation = spec.action, spec.translation
    if not translation:
        return _space(space)
    dtype: Any = np.dtype(translation.action_dtype)
    if isinstance(space, Box):
        return spaces.Box(*space.bounds_within(dtype), dtype=dtype)
    if translation.joint_action:
        return spaces.MultiDiscrete(list(translation.mask_shape))
    if isinstance(space, Discrete):
        return spaces.Discrete(space.n, start=sum(translation.action_start))
    first = translation.action_start or (0,) * len(space.sizes)
    sizes, start = (np.reshape(x, translation.action_shape) for x in (space.sizes, first))
    if dtype == np.int8 and (sizes == 2).all() and not start.any() and sizes.ndim:
        return spaces.MultiBinary(len(sizes) if sizes.ndim == 1 else sizes.shape)
    if dtype == np.int64 and sizes.ndim:  # A narrower type may not hold the sizes.
        return spaces.MultiDiscrete(sizes, start=start)
    return spaces.Box(start.astype(dtype), np.array(start + sizes - 1, dtype), dtype=dtype)


def _joined(tree: Any) -> spaces.Space:
    if isinstance(tree, dict):
        return spaces.Dict({name: _joined(part) for name, part in tree.items()})
    return spaces.Tuple(map(_joined, tree)) if isinstance(tree, tuple) else tree


def _their_space(part: Part, ours: Space) -> spaces.Space:
    if isinstance(ours, Discrete):
        return spaces.Discrete(ours.n, start=part.start)
    assert isinstance(ours, Box)
    if is_image(ours):
        low, high = map(part.write, ours.bounds)
        return spaces.Box(low, high, dtype=low.dtype.type)
    if part.start:
        ours = Box(ours.shape, ours.dtype, *(bound + part.start for bound in ours.bounds))
    return _box(ours, part.write(np.zeros(ours.shape)).dtype)


def _space(space: Space) -> spaces.Space:
    if isinstance(space, Discrete):
        return spaces.Discrete(space.n)
    if isinstance(space, MultiDiscrete):
        return spaces.MultiDiscrete(list(space.sizes))
    return _box(space, np.dtype(space.dtype))


def _box(space: Box, dtype: Any) -> spaces.Box:
    low, high = space.bounds
    if dtype.kind in "iu":
        # As a float, the largest 64-bit integer rounds up and would wrap around.
        limits = np.iinfo(dtype).min, np.nextafter(np.iinfo(dtype).max + 1.0, 0)
        low, high = (np.clip(b, *limits) for b in space.bounds_within(float))
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
