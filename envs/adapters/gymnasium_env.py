"""Any `gymnasium.Env` as a `HostEnv`, stepped one copy after another in this process."""

import contextlib
import copy
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
import psutil

from envs.adapters.gymnasium_spaces import MASK, MASK_NAMES, read_spaces
from envs.adapters.gymnasium_state import (
    OwnGenerators,
    bypass_observation_statistics,
    normalises_observations,
    tap_raw_reward,
)
from jaxrl.core.environment import Observation, Pool, Step
from jaxrl.core.errors import UserError
from jaxrl.core.spaces import READING, Box, Discrete, Spec
from jaxrl.runners.pools import EpisodeTotals, SeededByIndex, checked_actions, environment_seeds


class GymnasiumEnv(SeededByIndex):
    """A mask is read from the observation, the info, or a method or attribute of its name."""

    def __init__(
        self,
        name: str,
        factory: Callable[[], gymnasium.Env],
        for_video: Callable[[], gymnasium.Env] | None = None,
    ) -> None:
        self.name, self._factory, self._for_video = name, factory, for_video or factory
        with contextlib.closing(factory()) as sample:
            self._read(sample, READING)
            before = psutil.Process().memory_info().rss
            with contextlib.closing(factory()) as second:
                if second.unwrapped is sample.unwrapped:
                    raise UserError(
                        f"{name} must return a new environment each time it is called, inside "
                        "any wrappers too. Its copies would all step one game."
                    )
                growth = psutil.Process().memory_info().rss - before
        # Small growths are the allocator's, not the environment's.
        self.bytes_per_env = growth if growth > 2**22 else 10_000

    def with_reading(self, reading: int) -> "GymnasiumEnv":
        if reading == self.spec.reading:
            return self
        with contextlib.closing(self._factory()) as sample:
            (env := copy.copy(self))._read(sample, reading)
        return env

    def open_seeded(self, seeds: list[int]) -> Pool:
        return GymnasiumPool(self.name, self._factory, self.spec, seeds)

    def open_for_video(self, seed: int) -> Pool:
        return GymnasiumPool(self.name, self._for_video, self.spec, environment_seeds(seed, 1))

    def _read(self, sample: gymnasium.Env, reading: int) -> None:
        spaces, self.remarks = (sample.observation_space, sample.action_space), ()
        spec = read_spaces(self.name, *spaces, reading=reading)
        with OwnGenerators(0).in_use():
            masked = _has_separate_mask(sample, _first_info(self.name, sample), spec)
        self.spec = read_spaces(self.name, *spaces, masked, reading)
        if reading > 1 and tap_raw_reward(sample):
            self.remarks += ("Returns are reported as they are before NormalizeReward.",)
        if reading > 1 and normalises_observations(sample):
            self.remarks += ("NormalizeObservation is bypassed, in favour of obs_norm.",)


def from_id(name: str, env_id: str) -> GymnasiumEnv:
    def make(**options: Any) -> gymnasium.Env:
        try:
            return gymnasium.make(env_id, **options)
        except (gymnasium.error.Error, ImportError) as error:
            raise UserError(
                f"Gymnasium cannot make {env_id}: {' '.join(str(error).split())}"
            ) from None

    def for_video() -> gymnasium.Env:
        with contextlib.closing(make()) as plain:
            can_draw = "rgb_array" in plain.metadata.get("render_modes", ())
        return make(render_mode="rgb_array") if can_draw else make()

    return GymnasiumEnv(name, make, for_video)


class GymnasiumPool(Pool):
    def __init__(
        self, name: str, factory: Callable[[], gymnasium.Env], spec: Spec, seeds: list[int]
    ) -> None:
        assert spec.translation
        self._seeds: list[Any] = seeds
        self.num_envs, self._spec, self._translation = len(seeds), spec, spec.translation
        isolated = spec.reading > 1
        self._generators: Any = (
            OwnGenerators(seeds[0]).in_use if isolated else contextlib.nullcontext
        )
        with self._generators():
            self._envs = [factory() for _ in seeds]
        self._taps = [tap_raw_reward(env) if isolated else None for env in self._envs]
        for env in self._envs if isolated else ():
            bypass_observation_statistics(name, env)

    def reset(self) -> tuple[Observation, np.ndarray | None]:
        with self._generators():
            views = [self._start(env, s) for env, s in zip(self._envs, self._seeds, strict=True)]
        self._seeds, self._totals = [None] * self.num_envs, EpisodeTotals(self.num_envs)
        return _stack(views)

    def step(self, actions: np.ndarray) -> Step:
        space = self._spec.action
        theirs: Any = self._translation.actions(checked_actions(actions, space, self.num_envs))
        if isinstance(space, Discrete):
            theirs = theirs.tolist()
        elif isinstance(space, Box):  # A float64 bound may lie just inside its float32 form.
            theirs = np.clip(
                theirs, *(np.resize(b, space.shape) for b in (space.low, space.high)), out=theirs
            )
        with self._generators():
            rows = list(map(self._step_one, self._envs, theirs))
        raw = np.array([tap.reward for tap in self._taps if tap]) if self._taps[0] else None
        obs, reward, terminated, truncated, final, mask = _stack(rows)
        return self._totals.step(obs, reward, terminated, truncated, final, mask, raw)

    def render(self) -> np.ndarray | None:
        picture: Any = self._envs[0].render() if self._envs[0].render_mode == "rgb_array" else None
        return picture

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _step_one(self, env: gymnasium.Env, action: Any) -> tuple[Any, ...]:
        if len(result := env.step(action)) != 5:
            raise UserError("Gymnasium's step returns (obs, reward, terminated, truncated, info).")
        raw, reward, terminated, truncated, info = result
        final = self._translation.observation(raw, ())
        if terminated or truncated:
            obs, mask = self._start(env)
        else:
            obs, mask = final, self._mask(env, raw, info, at_reset=False)
        return obs, np.asarray(reward).item(), bool(terminated), bool(truncated), final, mask

    def _start(self, env: gymnasium.Env, seed: int | None = None) -> tuple[Observation, Any]:
        raw, info = env.reset() if seed is None else env.reset(seed=seed)
        return self._translation.observation(raw, ()), self._mask(env, raw, info, at_reset=True)

    def _mask(self, env: gymnasium.Env, raw: Any, info: Any, at_reset: bool) -> np.ndarray | None:
        if (wanted := self._spec.mask_shape()) is None:
            return None
        mask = self._translation.mask(raw)
        if mask is None and (mask := _separate_mask(env, info, self._spec.reading)) is None:
            if not at_reset:
                raise UserError(f"The info gave an {MASK}, so every step must too.")
            return np.ones(wanted.shape, bool)
        if isinstance(mask, tuple | list) and np.ndim(
            mask[0] if mask else 0
        ):  # One for each choice.
            mask = np.concatenate(mask)
        if (mask := np.asarray(mask)).size != wanted.size:
            raise UserError(
                f"An action mask needs a flag for each of {wanted.size} actions, not {mask.size}."
            )
        return mask.astype(bool).ravel()


def _first_info(name: str, env: gymnasium.Env) -> dict[str, Any]:
    """Refuses an environment written for the older Gym."""
    accepted = inspect.signature(env.unwrapped.reset).parameters.values()
    if any(p.name == "seed" or p.kind == p.VAR_KEYWORD for p in accepted):
        result = env.reset(seed=0)
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict):
            return result[1]
    raise UserError(f"{name}: Gymnasium's reset takes `seed` and returns (obs, info).")


def _has_separate_mask(env: gymnasium.Env, first_info: dict[str, Any], spec: Spec) -> bool:
    if isinstance(spec.action, Box) or spec.masked:
        return False
    if _separate_mask(env, first_info, spec.reading) is not None:
        return True
    # Some give theirs only from the first step on. Training will meet any error again.
    with contextlib.suppress(Exception):
        if spec.reading > 1 and spec.translation:
            (action,) = spec.translation.actions(np.zeros((1, *spec.action.shape), int))
            info = env.step(action if action.ndim else int(action))[-1]
            return _separate_mask(env, info, spec.reading) is not None
    return False


def _separate_mask(env: gymnasium.Env, info: dict[str, Any], reading: int) -> Any:
    for name in MASK_NAMES if reading > 1 else (MASK,):
        if name in info:
            return info[name]
    for name in MASK_NAMES if reading > 1 else ("action_masks",):
        if env.has_wrapper_attr(name):
            found = env.get_wrapper_attr(name)
            return found() if callable(found) else found
    return None


def _stack(rows: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.array(parts), *rows)
