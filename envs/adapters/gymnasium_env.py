"""Any `gymnasium.Env` as a `HostEnv`, stepped one copy after another in this process."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
import psutil

from envs.adapters.gymnasium_spaces import MASK, Translator
from jaxrl.core.environment import Observation, Pool, Step
from jaxrl.core.errors import UserError
from jaxrl.core.spaces import Discrete
from jaxrl.runners.pools import EpisodeTotals, SeededByIndex, checked_actions, environment_seeds


class GymnasiumEnv(SeededByIndex):
    """A mask is read from the observation's or the info's `action_mask`, or `action_masks()`."""

    def __init__(
        self,
        name: str,
        factory: Callable[[], gymnasium.Env],
        for_video: Callable[[], gymnasium.Env] | None = None,
    ) -> None:
        self._factory, self._for_video = factory, for_video or factory
        with contextlib.closing(factory()) as sample:
            masked = _separate_mask(sample, _first_info(name, sample)) is not None
            self._translator = Translator(
                name, sample.observation_space, sample.action_space, masked
            )
            before = psutil.Process().memory_info().rss
            with contextlib.closing(factory()) as second:
                if second is sample:
                    raise UserError(f"{name} must return a new environment each time it is called.")
                growth = psutil.Process().memory_info().rss - before
        self.name, self.spec = name, self._translator.spec
        # Small growths are the allocator's, not the environment's.
        self.bytes_per_env = growth if growth > 2**22 else 10_000

    def open_seeded(self, seeds: list[int]) -> Pool:
        return GymnasiumPool(self._factory, self._translator, seeds)

    def open_for_video(self, seed: int) -> Pool:
        return GymnasiumPool(self._for_video, self._translator, environment_seeds(seed, 1))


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
        self, factory: Callable[[], gymnasium.Env], translator: Translator, seeds: list[int]
    ) -> None:
        self._seeds: list[Any] = seeds
        self.num_envs, self._translator = len(seeds), translator
        self._envs = [factory() for _ in seeds]

    def reset(self) -> tuple[Observation, np.ndarray | None]:
        views = [
            self._view(env, *env.reset(seed=seed))
            for env, seed in zip(self._envs, self._seeds, strict=True)
        ]
        self._seeds, self._totals = [None] * self.num_envs, EpisodeTotals(self.num_envs)
        return _stack(views)

    def step(self, actions: np.ndarray) -> Step:
        space, rows = self._translator.spec.action, []
        for env, action in zip(
            self._envs, checked_actions(actions, space, self.num_envs), strict=True
        ):
            is_discrete = isinstance(space, Discrete)
            result = env.step(
                int(action) + self._translator.first_action if is_discrete else action
            )
            if len(result) != 5:
                raise UserError(
                    "Gymnasium's step returns (obs, reward, terminated, truncated, info)."
                )
            raw, reward, terminated, truncated, info = result
            if terminated or truncated:
                final, (obs, mask) = (
                    self._translator.observation(raw),
                    self._view(env, *env.reset()),
                )
            else:
                obs, mask = self._view(env, raw, info)
                final = obs
            rows.append(
                (obs, np.asarray(reward).item(), bool(terminated), bool(truncated), final, mask)
            )
        return self._totals.step(*_stack(rows))

    def render(self) -> np.ndarray | None:
        picture: Any = self._envs[0].render() if self._envs[0].render_mode == "rgb_array" else None
        return picture

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _view(self, env: gymnasium.Env, raw: Any, info: dict[str, Any]) -> tuple[Observation, Any]:
        mask = self._translator.mask(raw)
        if mask is None and self._translator.spec.masked:
            mask = _separate_mask(env, info)
            if mask is None:
                raise UserError(f"reset gave an {MASK} in its info, so every step must too.")
        return self._translator.observation(raw), mask


def _first_info(name: str, env: gymnasium.Env) -> dict[str, Any]:
    """Refuses an environment written for the older Gym."""
    accepted = inspect.signature(env.unwrapped.reset).parameters.values()
    if any(p.name == "seed" or p.kind == p.VAR_KEYWORD for p in accepted):
        result = env.reset(seed=0)
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict):
            return result[1]
    raise UserError(f"{name}: Gymnasium's reset takes `seed` and returns (obs, info).")


def _separate_mask(env: gymnasium.Env, info: dict[str, Any]) -> np.ndarray | None:
    if MASK in info:
        return np.array(info[MASK], bool)
    if env.has_wrapper_attr("action_masks"):
        return np.array(env.get_wrapper_attr("action_masks")(), bool)
    return None


def _stack(rows: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.array(parts), *rows)
