"""Holds an environment to the contract, and says in one sentence where it breaks it."""

import contextlib
import dataclasses
import functools
import time
from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import Environment, HostEnv, JaxEnv, Outcome, Step
from jaxrl.core.mix import members_of
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Spec, allows_an_action, shape_of
from jaxrl.runners.compiled.time_limits import EARLY_TIME_LIMIT, breaks_promise
from jaxrl.runners.play.player import RandomPlayer
from jaxrl.runners.pools import open_pool
from jaxrl.support.errors import UserError


def check_declarations(env: Any) -> None:
    """What can be checked without taking a step: the spec, and a JAX environment's shapes."""
    if not isinstance(env, JaxEnv | HostEnv):
        raise UserError(
            f"env must be an environment, such as envs.make('bigfish'), not {env!r}. For one of "
            "Gymnasium, give its class, or name a function that makes it."
        )
    spec = getattr(env, "spec", None)
    if not isinstance(spec, Spec):
        raise UserError(f"{env.name} needs a `spec = jaxrl.Spec(observation, action)`.")
    parts = (
        list(spec.observation.values())
        if isinstance(spec.observation, dict)
        else [spec.observation]
    )
    if not parts or not (
        all(isinstance(space, Box | Discrete) for space in parts)
        and isinstance(spec.action, Box | Discrete | MultiDiscrete)
    ):
        raise UserError(
            f"{env.name}'s action must be a jaxrl.Box or Discrete, or a MultiDiscrete, and its "
            "observation one of the first two or a flat dict of them."
        )
    if isinstance(spec.action, Box) and (spec.masked or np.dtype(spec.action.dtype).kind != "f"):
        raise UserError(f"{env.name} has Box actions, which must be floats and cannot be masked.")
    for member in members_of(env):
        check_declarations(member)
    if isinstance(env, JaxEnv) and not members_of(env):
        _check_jax_shapes(env)
        if not isinstance(limit := env.steps_between_time_limits, int | np.integer) or limit < 1:
            raise UserError(
                f"{env.name}: steps_between_time_limits must be a whole number of at least 1, "
                f"not {limit!r}."
            )


def check_choosable(env: Environment, algo: str) -> None:
    """Whether an agent can choose its tasks."""
    refusal = f"{algo} chooses the task of each episode, and"
    if members_of(env) and env.task_range is None:
        raise UserError(f"{refusal} the members of {env.name} do not all have the same tasks.")
    for each in members_of(env) or [env]:
        if not isinstance(each, JaxEnv):
            wanted = getattr(env.options, "for_choosing_tasks", {})
            remedy = "".join(f" Set {name} to {value}." for name, value in wanted.items())
            raise UserError(
                f"{refusal} {each.name} is stepped from the host, which cannot.{remedy}"
            )
        if each.curriculum:
            raise UserError(f"{refusal} so does the curriculum of {each.name}. Turn that off.")
        if not (each.task_range and each.resets_by_task()):
            raise UserError(
                f"{refusal} {each.name} needs a `num_tasks` and a `reset_task(key, task)` for that."
            )


def _check_jax_shapes(env: JaxEnv) -> None:
    key = jax.eval_shape(jax.random.key, 0)
    state, obs = _pair(env, "reset", "(state, obs)", jax.eval_shape(env.reset, key))
    _check_observation(env, "reset's observation", obs)
    if env.num_tasks:
        chosen = jax.eval_shape(env.reset_task, key, jax.ShapeDtypeStruct((), "int32"))
        _check_observation(
            env, "reset_task's observation", _pair(env, "reset_task", "(state, obs)", chosen)[1]
        )
    result = jax.eval_shape(env.step, key, state, shape_of(env.spec.action))
    after, outcome = _pair(env, "step", "(state, jaxrl.Outcome)", result)
    if not isinstance(outcome, Outcome):
        raise UserError(f"{env.name}: step must return (state, jaxrl.Outcome).")
    _check_observation(env, "step's observation", outcome.obs)
    for name in ("reward", "terminated", "truncated"):
        _check_shape(env, name, getattr(outcome, name), ())
    if len({jax.tree.structure(after), jax.tree.structure(state)}) > 1:
        raise UserError(f"{env.name}: step and reset must return states of the same structure.")
    for (path, first), later in zip(
        jax.tree.leaves_with_path(state), jax.tree.leaves(after), strict=True
    ):
        _check_shape(env, f"the state{jax.tree_util.keystr(path)} after a step", later, first.shape)
        if later.dtype.name.startswith("float") and first.dtype.name.startswith(("int", "bool")):
            raise UserError(
                f"{env.name}: the state{jax.tree_util.keystr(path)} is {first.dtype} after reset "
                f"and {later.dtype} after a step. Start it as a float."
            )
    if mask := env.spec.mask_shape():
        _check_shape(env, "action_mask", jax.eval_shape(env.action_mask, state), mask.shape)
    elif jax.eval_shape(env.action_mask, state) is not None:
        raise UserError(f"{env.name} has an action_mask, so its Spec needs masked=True.")


def _pair(env: Environment, method: str, form: str, result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise UserError(f"{env.name}: {method} must return {form}.")
    return result


def _check_observation(env: Environment, what: str, obs: Any, batch: tuple[int, ...] = ()) -> None:
    declared = env.spec.observation
    if not isinstance(declared, dict):
        return _check_shape(env, what, obs, (*batch, *declared.shape))
    if not isinstance(obs, dict) or obs.keys() != declared.keys():
        raise UserError(f"{env.name}: {what} must be a dict of {', '.join(declared)}.")
    for name, space in declared.items():
        _check_shape(env, f"{name!r} in {what}", obs[name], (*batch, *space.shape))


def _check_shape(env: Environment, what: str, array: Any, shape: tuple[int, ...]) -> None:
    if (found := getattr(array, "shape", type(array).__name__)) != shape:
        raise UserError(f"{env.name}: {what} should be an array of shape {shape}, and is {found}.")


@dataclasses.dataclass
class Trial:
    """What random play showed."""

    steps: int = 0
    seconds: float = 0.0
    terminated: int = 0
    truncated: int = 0
    returns: list[float] = dataclasses.field(default_factory=list)
    lengths: list[int] = dataclasses.field(default_factory=list)
    warnings: set[str] = dataclasses.field(default_factory=set)


def play_randomly(env: Environment, num_envs: int, num_steps: int) -> Trial:
    """Plays two pools of one seed side by side, and checks every step."""
    check_declarations(env)
    equal = functools.partial(np.array_equal, equal_nan=True)  # A statistic may be NaN.
    trial, player = Trial(), RandomPlayer(env.spec.action, 0)
    with (
        contextlib.closing(open_pool(env, num_envs, 0)) as pool,
        contextlib.closing(open_pool(env, num_envs, 0)) as twin,
    ):
        (obs, mask), _ = _pair(env, "a pool's reset", "(obs, mask)", pool.reset()), twin.reset()
        _check_view(env, obs, mask, num_envs, trial)
        for t in range(num_steps):
            actions = player.act(obs, mask)
            started = time.perf_counter()
            step = pool.step(actions)
            trial.seconds += time.perf_counter() - started if t else 0  # The first may compile.
            _check_step(env, step, num_envs, trial)
            if not jax.tree.all(jax.tree.map(equal, step, twin.step(actions))):
                trial.warnings.add(
                    "The same seed and actions gave other steps, so runs will not repeat, "
                    "and can resume only with --fresh-episodes."
                )
            mask, trial.steps = step.action_mask, t * num_envs
    if not trial.returns:
        trial.warnings.add(f"No episode ended within {num_steps:,} steps. Is there a time limit?")
    return trial


def _check_step(env: Environment, step: Any, count: int, trial: Trial) -> None:
    if not isinstance(step, Step):
        raise UserError(f"{env.name}: a pool's step must return a jaxrl.Step.")
    _check_view(env, step.obs, step.action_mask, count, trial)
    _check_observation(env, "final_obs", step.final_obs, (count,))
    for name in ("reward", "terminated", "truncated", "episode_return", "episode_length"):
        _check_shape(env, name, getattr(step, name), (count,))
    for name in getattr(env, "stat_names", ()):
        _check_shape(env, f"the statistic {name!r}", (step.episode_stats or {}).get(name), (count,))
    if not np.isfinite(step.reward).all():
        raise UserError(f"{env.name}: a reward was not finite.")
    if (step.terminated & step.truncated).any():
        raise UserError(f"{env.name}: a step was both terminated and truncated.")
    if isinstance(env, JaxEnv) and breaks_promise(env, step):
        raise UserError(f"{env.name}: {EARLY_TIME_LIMIT}")
    trial.terminated += int(step.terminated.sum())
    trial.truncated += int(step.truncated.sum())
    trial.returns += step.episode_return[step.game_over].tolist()
    trial.lengths += step.episode_length[step.game_over].tolist()


def _check_view(env: Environment, obs: Any, mask: Any, count: int, trial: Trial) -> None:
    _check_observation(env, "an observation", obs, (count,))
    for space, part in zip(
        jax.tree.leaves(env.spec.observation), jax.tree.leaves(obs), strict=True
    ):
        if not np.isfinite(part).all():
            raise UserError(f"{env.name}: an observation was not finite.")
        low, high = (0, space.n - 1) if isinstance(space, Discrete) else space.bounds
        if ((part < low) | (part > high)).any():
            if isinstance(space, Discrete):
                raise UserError(f"{env.name}: an observation lay outside {space}.")
            trial.warnings.add("Observations leave their declared bounds.")
    if shape := env.spec.mask_shape(count):
        _check_shape(env, "action_mask", mask, shape.shape)
        if not allows_an_action(mask, env.spec.action).all():
            raise UserError(f"{env.name}: an action mask left no action legal.")
