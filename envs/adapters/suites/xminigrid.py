"""XLand-MiniGrid (Nikulin et al., arXiv:2312.12044)."""

from typing import Any

import jax
import numpy as np
import xminigrid
from xminigrid import wrappers
from xminigrid.core.constants import NUM_COLORS, NUM_LAYERS, NUM_TILES
from xminigrid.core.goals import EmptyGoal

from envs.adapters.library_options import LibraryOptions
from envs.adapters.suites import base
from jaxrl.core.environment import Observation, Outcome
from jaxrl.core.spaces import Discrete, Space
from jaxrl.core.translation import Keys, Part
from jaxrl.support.errors import UserError

BENCHMARKS = xminigrid.registered_benchmarks()


class XMiniGridEnv(base.SuiteEnv):
    preset_folders, video_fps = ("minigrid",), 8
    costly_reset, steps_for_each_reset = True, 16

    def __init__(self, env: Any, params: Any) -> None:
        replaced = wrappers.GymAutoResetWrapper, wrappers.DmEnvAutoResetWrapper
        self._env, self._params = base.without_wrappers(env, replaced, "_env"), params
        self.steps_between_time_limits = base.time_limit(params.max_steps, "max_steps")
        if hasattr(params, "ruleset") and np.array_equal(params.ruleset.goal, EmptyGoal().encode()):
            raise UserError(
                "An XLand-MiniGrid room has no goal until it is given rules. Set a ruleset in its "
                f"params, or the option benchmark to one of {', '.join(BENCHMARKS)}."
            )
        first = base.first_shapes(lambda key: self._env.reset(params, key))
        parts = [_read_part(*each) for each in base.arrays_of(first.observation).items()]
        self.declare(parts, Discrete(env.num_actions(params)))

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        return self._read(self._env.reset(self._params, base.raw(key)))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        timestep, obs = self._read(self._env.step(self._params, state, action))
        terminated = timestep.discount == 0
        return timestep, Outcome(obs, timestep.reward, terminated, timestep.last() & ~terminated)

    def render(self, state: Any) -> np.ndarray:
        return self._env.render(self._params.replace(render_mode="rgb_array"), state)

    def _read(self, timestep: Any) -> tuple[Any, Observation]:
        return timestep, self.translation.observation(timestep.observation)


class XLandBenchmark(XMiniGridEnv):
    """Each ruleset is a task. A state holds its own rules, so only a reset needs them."""

    task_name = "ruleset"

    def __init__(self, env: Any, params: Any, benchmark: Any) -> None:
        super().__init__(env, params.replace(ruleset=benchmark.get_ruleset(0)))
        self._benchmark, self.num_tasks = benchmark, benchmark.num_rulesets()

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        task_key, key = jax.random.split(key)
        return self.reset_task(key, jax.random.randint(task_key, (), 0, self.num_tasks or 1))

    def reset_task(self, key: jax.Array, task: jax.Array) -> tuple[Any, Observation]:
        params = self._params.replace(ruleset=self._benchmark.get_ruleset(task))
        return self._read(self._env.reset(params, base.raw(key)))


def _read_part(keys: Keys, like: Any) -> tuple[Part, Space]:
    if like.ndim != 3:
        return base.read_array(keys, like)
    if like.shape[-1] == NUM_LAYERS:
        return base.read_array(keys, like, 0, max(NUM_TILES, NUM_COLORS) - 1)
    return base.read_image(keys, like)


def ids() -> list[str]:
    return list(xminigrid.registered_environments())


def make(env_id: str, options: LibraryOptions) -> XMiniGridEnv:
    env, params = xminigrid.make(env_id)
    known = base.fields_of(params)
    if known.pop("ruleset", None) is not None:
        known["benchmark"] = ""
    given = options.passed_on(env_id, known)
    benchmark = given.pop("benchmark", None)
    with base.blaming_options(env_id, given):
        if benchmark is None:
            return XMiniGridEnv(env, params.replace(**given))
        return XLandBenchmark(env, params.replace(**given), _load(benchmark))


def _load(benchmark: str) -> Any:
    if benchmark not in BENCHMARKS:
        raise UserError(f"benchmark is {benchmark}, but must be one of {', '.join(BENCHMARKS)}.")
    try:
        return xminigrid.load_benchmark(benchmark)
    except OSError as error:
        raise UserError(f"XLand-MiniGrid downloads {benchmark}, which failed: {error}") from None


def adapt(env: Any, params: Any) -> XMiniGridEnv:
    if params is None:
        raise UserError("Give XLand-MiniGrid's (env, params), as `xminigrid.make` returns them.")
    return XMiniGridEnv(env, params)
