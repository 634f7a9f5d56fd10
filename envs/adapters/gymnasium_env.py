"""Any `gymnasium.Env` as a `HostEnv`."""

import contextlib
import copy
import inspect
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import psutil

from envs.adapters.gymnasium_pool import GymnasiumPool, separate_mask
from envs.adapters.gymnasium_spaces import read_spaces
from envs.adapters.gymnasium_state import (
    OwnGenerators,
    normalises_observations,
    tap_raw_reward,
)
from envs.adapters.gymnasium_workers import PoolOfWorkers, Trial, WorkersFailed, refusal, trial_run
from envs.adapters.library_options import LibraryOptions
from jaxrl.backend.cores import cpu_count
from jaxrl.core.environment import Pool
from jaxrl.core.readings import READING
from jaxrl.core.spaces import Box, Spec
from jaxrl.runners.pools import SeededByIndex, environment_seeds
from jaxrl.support.errors import UserError
from jaxrl.support.progress import say

__all__ = ["GymnasiumEnv", "GymnasiumPool", "from_id"]

# A quicker step gains too little to pay for a pipe, and for starting the workers.
SLOW_STEP_SECONDS = 5e-4


class GymnasiumEnv(SeededByIndex):
    """A mask is read from the observation, the info, or a method or attribute of its name."""

    workers: int | None = 0
    """Processes that step a pool's copies. None is one for each core, if a step is slow."""
    _announced = False
    _trial: Trial | None = None

    def __init__(
        self,
        name: str,
        factory: Callable[[], gymnasium.Env],
        for_video: Callable[[], gymnasium.Env] | None = None,
    ) -> None:
        self.name, self._factory, self._for_video = name, factory, for_video or factory
        with contextlib.closing(factory()) as sample:
            self._read(sample, READING)
            before, started = psutil.Process().memory_info().rss, time.perf_counter()
            with contextlib.closing(factory()) as second:
                if second.unwrapped is sample.unwrapped:
                    raise UserError(
                        f"{name} must return a new environment each time it is called, inside "
                        "any wrappers too. Its copies would all step one game."
                    )
                growth = psutil.Process().memory_info().rss - before
                with contextlib.suppress(Exception):  # Random actions may fail. Training says why.
                    self._trial = trial_run(second)
            self._seconds_per_copy = time.perf_counter() - started
        # Small growths are the allocator's, not the environment's.
        self.bytes_per_env = growth if growth > 2**22 else 10_000

    def with_workers(self, count: int | None) -> "GymnasiumEnv":
        (env := copy.copy(self)).workers = count
        return env

    def with_reading(self, reading: int) -> "GymnasiumEnv":
        if reading == self.spec.reading:
            return self
        with contextlib.closing(self._factory()) as sample:
            (env := copy.copy(self))._read(sample, reading)
        return env

    def open_seeded(self, seeds: list[int]) -> Pool:
        copies, asked = (self.name, self._factory, self.spec, seeds), self.workers is not None
        slow = (
            self.spec.rules.isolates_copies
            and self._trial
            and self._trial.seconds >= SLOW_STEP_SECONDS
        )
        count = min(len(seeds), self.workers if self.workers is not None else cpu_count())
        if (asked and count) or (slow and count > 1):
            try:
                pool = PoolOfWorkers(*copies, count, asked, self._trial, self._seconds_per_copy)
            except WorkersFailed as reason:
                if asked:
                    raise refusal(self.name, reason) from None
                say(f"{self.name} is slow, but stays in this process: {reason}")
                self.workers = 0
            else:
                if not asked and not self._announced:
                    say(f"{self.name} is slow, so {count} processes step it. See --env-workers.")
                self._announced = True
                return pool
        return GymnasiumPool(*copies)

    def open_for_video(self, seed: int) -> Pool:
        return GymnasiumPool(self.name, self._for_video, self.spec, environment_seeds(seed, 1))

    def _read(self, sample: gymnasium.Env, reading: int) -> None:
        spaces, self.remarks = (sample.observation_space, sample.action_space), ()
        self.task_files = tuple(getattr(sample.unwrapped, "task_files", ()))
        spec = read_spaces(self.name, *spaces, reading=reading)
        (masked,) = OwnGenerators([0]).map(
            lambda env: _has_separate_mask(env, _first_info(self.name, env), spec), [sample]
        )
        self.spec = read_spaces(self.name, *spaces, masked, reading)
        if self.spec.rules.isolates_copies and tap_raw_reward(sample):
            self.remarks += ("Returns are reported as they are before NormalizeReward.",)
        if self.spec.rules.isolates_copies and normalises_observations(sample):
            self.remarks += ("NormalizeObservation is bypassed, in favour of obs_norm.",)


def from_id(name: str, env_id: str, options: LibraryOptions | None = None) -> GymnasiumEnv:
    passed = {}
    if options and options.env_options:
        passed = options.passed_on(name, _switches_of(env_id), others=True)
    refusals: tuple[type[Exception], ...] = gymnasium.error.Error, ImportError
    refusals += (TypeError, ValueError, LookupError, AssertionError) if passed else ()

    def make(**more: Any) -> gymnasium.Env:
        try:
            return gymnasium.make(env_id, **passed | more)
        except refusals as error:
            reason = " ".join(str(error).split()).partition(" was raised from")[0]
            reason = f"it has no {reason}" if isinstance(error, KeyError) else reason
            asked = f" with {passed}" if passed else ""
            raise UserError(f"Gymnasium cannot make {env_id}{asked}: {reason}") from None

    def for_video() -> gymnasium.Env:
        with contextlib.closing(make()) as plain:
            can_draw = "rgb_array" in plain.metadata.get("render_modes", ())
        return make(render_mode="rgb_array") if can_draw else make()

    return GymnasiumEnv(name, make, for_video)


def _switches_of(env_id: str) -> dict[str, bool]:
    """Its options that are true or false, for which any other text would count as true."""
    with contextlib.closing(gymnasium.make(env_id)) as sample:
        parameters = inspect.signature(type(sample.unwrapped)).parameters.values()
    return {p.name: p.default for p in parameters if isinstance(p.default, bool)}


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
    if separate_mask(env, first_info, spec.reading) is not None:
        return True
    # Some give theirs only from the first step on. Training will meet any error again.
    with contextlib.suppress(Exception):
        if spec.rules.knows_conventions and spec.translation:
            (action,) = spec.translation.actions(np.zeros((1, *spec.action.shape), int))
            info = env.step(action if action.ndim else int(action))[-1]
            return separate_mask(env, info, spec.reading) is not None
    return False
