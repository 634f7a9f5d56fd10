"""Copies of a Gymnasium environment, stepped one after another in this process."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np

from envs.adapters.gymnasium_spaces import MASK, MASK_NAMES
from envs.adapters.gymnasium_state import (
    OwnGenerators,
    bypass_observation_statistics,
    tap_raw_reward,
)
from jaxrl.core.environment import Observation, Pool, Step
from jaxrl.core.readings import rules_of
from jaxrl.core.spaces import Box, Discrete, Spec
from jaxrl.runners.pools import EpisodeTotals, checked_actions
from jaxrl.support.errors import UserError


class GymnasiumPool(Pool):
    def __init__(
        self, name: str, factory: Callable[[], gymnasium.Env], spec: Spec, seeds: list[int]
    ) -> None:
        assert spec.translation
        self._seeds: list[Any] = seeds
        self.num_envs, self._spec, self._translation = len(seeds), spec, spec.translation
        isolated = spec.rules.isolates_copies
        self._generators = OwnGenerators(seeds) if isolated else None
        with contextlib.ExitStack() as made:  # One copy's error leaves no other open.
            self._envs = self._for_each(
                lambda _: made.enter_context(contextlib.closing(factory())), seeds
            )
            self._taps = [tap_raw_reward(env) if isolated else None for env in self._envs]
            for env in self._envs if isolated else ():
                bypass_observation_statistics(name, env)
            self._made = made.pop_all()

    def reset(self) -> tuple[Observation, np.ndarray | None]:
        views = self._for_each(self._start, self._envs, self._seeds)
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
        rows = self._for_each(self._step_one, self._envs, theirs)
        raw = np.array([tap.reward for tap in self._taps if tap]) if self._taps[0] else None
        obs, reward, terminated, truncated, final, mask = _stack(rows)
        return self._totals.step(obs, reward, terminated, truncated, final, mask, raw)

    def render(self) -> np.ndarray | None:
        picture: Any = self._envs[0].render() if self._envs[0].render_mode == "rgb_array" else None
        return picture

    def close(self) -> None:
        self._made.close()

    def _for_each(self, function: Callable[..., Any], *columns: Any) -> list[Any]:
        if self._generators:
            return self._generators.map(function, *columns)
        return list(map(function, *columns))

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
        if mask is None and (mask := separate_mask(env, info, self._spec.reading)) is None:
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


def separate_mask(env: gymnasium.Env, info: dict[str, Any], reading: int) -> Any:
    for name in MASK_NAMES if rules_of(reading).knows_conventions else (MASK,):
        if name in info:
            return info[name]
    for name in MASK_NAMES if rules_of(reading).knows_conventions else ("action_masks",):
        if env.has_wrapper_attr(name):
            found = env.get_wrapper_attr(name)
            return found() if callable(found) else found
    return None


def _stack(rows: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.array(parts), *rows)
