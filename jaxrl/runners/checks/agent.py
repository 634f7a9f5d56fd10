"""Holds an agent to the contract by tracing it, and says in one sentence where it breaks it."""

import difflib
import dis
import functools
import inspect
import math
import sys
import types
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.bc import BC
from jaxrl.agents.dqn import DQN
from jaxrl.agents.ppo import PPO
from jaxrl.core.distributions import Categorical
from jaxrl.core.environment import Environment, HostEnv, JaxEnv, Step
from jaxrl.core.experience import action_of, assemble, to_keep
from jaxrl.core.spaces import Box, Discrete, shape_of
from jaxrl.networks.own_modules import noting_kernel_needs
from jaxrl.networks.policy import PolicyState, apply_network, init_policy
from jaxrl.parts.agent import Agent, chooses_tasks, defined_at
from jaxrl.parts.demonstrations.examples import Examples
from jaxrl.parts.off_policy import OffPolicy
from jaxrl.runners.acting import decide, draw_noise, keeps_next_obs, record
from jaxrl.runners.compiled.mixed_envs import batch_of
from jaxrl.runners.host.collector_programs import step_shapes
from jaxrl.runners.play.playing import has_own_play
from jaxrl.runners.state import TrainState
from jaxrl.support.errors import UserError
from jaxrl.support.progress import say

METHODS = {
    "rollouts": ("init", "act", "update"),
    "steps": ("init", "act", "observe", "update"),
    "demonstrations": ("init", "update"),
}
# Methods to override. A subclass may take one of them for its own parent's.
HOOKS = frozenset(
    name
    for base in (PPO, DQN, OffPolicy, BC)
    for name, _ in inspect.getmembers(base, inspect.isfunction)
    if not name.startswith("_")
)
# The run's own columns, and what its runners pass to the loop beside an agent's metrics.
TAKEN_METRICS = (
    *("seed", "update", "timesteps", "episodes", "episode_return", "episode_length", "sps"),
    *("finite", "empty_mask", "early_time_limit", "foreign_task", "padding"),
    *("return_sum", "length_sum", "stat_totals", "episode_table"),
    *("trial", "reviewed", "milestone", "finished", "frontier"),
)


def check_agent_class(cls: type[Agent]) -> None:
    name = cls.__name__
    if not isinstance(cls.experience, str) or cls.experience not in METHODS:
        raise UserError(f"{name}'s experience must be one of {', '.join(METHODS)}.")
    if cls.experience == "demonstrations" and not hasattr(cls, "data_checksum"):
        raise UserError(f"{name} learns from demonstrations, so it must subclass jaxrl.BC.")
    if missing := [method for method in METHODS[cls.experience] if not defines(cls, method)]:
        raise UserError(f"{name} lacks {' and '.join(missing)}.")
    if defines(cls, "observe") and cls.experience != "steps":
        raise UserError(f'{name} has `observe`, which is called only with experience = "steps".')
    if chooses_tasks(cls) and cls.experience == "demonstrations":
        raise UserError(f"{name} learns from demonstrations, so it has no tasks to choose.")
    if defines(cls, "__init__"):
        raise UserError(f"{name} cannot have an __init__: declare its settings as fields.")
    for method in (*METHODS[cls.experience], "play", "choose_tasks"):
        _check_arguments(cls, method)
    if issubclass(cls, PPO):
        _check_arguments(cls, "batch", PPO)


def defines(cls: type[Agent], method: str) -> bool:
    return getattr(cls, method) is not getattr(Agent, method)


def _check_arguments(cls: type[Agent], method: str, base: type[Agent] = Agent) -> None:
    if not callable(getattr(cls, method)):  # A field of that name is refused with the others.
        return
    wanted = list(inspect.signature(getattr(base, method)).parameters)
    try:
        inspect.signature(getattr(cls, method)).bind(*wanted)
    except TypeError:
        raise UserError(f"{cls.__name__}.{method} must take ({', '.join(wanted)}).") from None


def check_agent(agent: Agent, env: Environment, has_own_torso: bool = False) -> None:
    """Nothing is compiled. An error inside the agent's own code keeps its traceback."""
    _check_overrides(agent)
    with noting_kernel_needs() as needs:
        jax.eval_shape(lambda agent: one_update(agent, env), jax.tree.map(jnp.float32, agent))
    if has_own_torso and agent.network.torso is None and not needs.calls_torso:
        raise UserError(
            f"{type(agent).__name__}'s own network does not use its torso, so `network` would "
            "change nothing."
        )
    _check_plays_as_trained(agent)


def _check_overrides(agent: Agent) -> None:
    """One that is never called would leave the parent's method, under a new method's name."""
    cls = type(agent)
    if agent.network.options.recurrent and defined_at(cls, "act") < defined_at(
        cls, "act_with_memory"
    ):
        raise UserError(
            f"{cls.__name__}.act is not called when recurrent is on. Override act_with_memory too."
        )
    used = {*inspect.get_annotations(cls), *METHODS[cls.experience], *_names_used_by(cls)}
    used |= {"check", "build_network", "unused_settings", "act_with_memory", "noise", "forward"}
    used |= {"play", "outputs_for", "choose_tasks"}
    own = {name for base in cls.__mro__ if not _is_ours(base) for name in vars(base)} - used
    for name in sorted(own & HOOKS):
        parent = next(base for base in cls.__mro__ if _is_ours(base))
        raise UserError(
            f"{cls.__name__}.{name} would never be called: {parent.__name__} has no such step."
        )
    inherited = {name for base in cls.__bases__ for name in dir(base) if name[0] != "_"}
    for name in sorted(vars(cls).keys() - inherited - used):
        if name[0] != "_" and (near := difflib.get_close_matches(name, inherited, 1, cutoff=0.8)):
            unused = f"{cls.__name__}.{name} overrides nothing and is not used."
            if inspect.isfunction(vars(cls)[name]):
                raise UserError(f"{unused} Did you mean {near[0]}? If not, name it _{name}.")
            say(f"{unused} Did you mean {near[0]}?")


def _is_ours(cls: type) -> bool:
    return cls is object or cls.__module__.startswith("jaxrl.")


def _names_used_by(cls: type) -> set[str]:
    """In its methods, in its bases' and in the functions beside it."""
    members = [member for base in cls.__mro__ for member in vars(base).values()]
    members += vars(sys.modules.get(cls.__module__, cls)).values()
    functions = (x.fget if isinstance(x, property) else x for x in members)
    functions = (x.__func__ if isinstance(x, staticmethod | classmethod) else x for x in functions)
    unwrapped = (inspect.unwrap(x) for x in functions if callable(x) and not isinstance(x, type))
    return set().union(*(_names_in(x.__code__) for x in unwrapped if inspect.isfunction(x)))


def _check_plays_as_trained(agent: Agent) -> None:
    """Evaluation and `load` run the network itself, on the weights that it declares."""
    cls, network = type(agent), agent.network
    if has_own_play(agent):
        return
    if all(_is_ours(cls.__mro__[defined_at(cls, name)]) for name in ("forward", "init_policy")):
        return
    key, inputs = jax.random.key(0), (agent.spec.observation_shapes(2), agent.spec.mask_shape(2))
    trained = jax.eval_shape(agent.init_policy, key)
    loaded = jax.eval_shape(lambda: init_policy(network, key, agent.obs_norm))
    if not set(jax.tree.leaves_with_path(loaded)) <= set(jax.tree.leaves_with_path(trained)):
        raise UserError(
            f"{cls.__name__}.init_policy changes the network's weights, so they could not be "
            "loaded. It may add to them, and build_network may change the network."
        )

    def program(forward: Any) -> str:
        return jax.jit(lambda *x: forward(*x).policy).lower(trained, *inputs).as_text()

    if program(agent.forward) != program(functools.partial(apply_network, network)):
        raise UserError(
            f"{cls.__name__}.forward changes the policy, which evaluation and `load` would not "
            "see. Make that change in build_network, or override `play` too."
        )


def _names_in(code: types.CodeType) -> set[str]:
    """Of the attributes that it uses."""
    inner = (_names_in(x) for x in code.co_consts if isinstance(x, types.CodeType))
    read = {x.argval for x in dis.get_instructions(code) if x.opname.endswith("_ATTR")}
    return read.union(*inner)


def one_update(agent: Agent, env: Environment) -> Any:
    """All that the agent computes from a step of zeros, checked on the way."""
    name, key = type(agent).__name__, jax.random.key(0)
    first = agent.init(key, agent.num_envs)
    _check_first_state(name, first)
    start = TrainState.start(first, key)
    state = start.whole_agent
    step = jax.tree.map(jnp.zeros_like, env_step_shapes(env, agent.num_envs))
    policy = agent.forward(state.policy, step.obs, step.action_mask).policy
    _check_policy(agent, policy)
    seen, memory = (step.obs, step.action_mask), agent.network.initial_memory(agent.num_envs)
    played = agent.play(start.agent, *seen, None, memory) if has_own_play(agent) else None
    if played is not None:
        if type(played) is not tuple or len(played) != 2:
            raise UserError(f"{name}.play must return (actions, memory).")
        _check_action(agent, f"{name}.play", played[0])

    if agent.experience == "demonstrations":
        observed, experience = None, _examples(agent, step)
    else:
        observed, experience = _rollout(agent, start, step, key)
    after, metrics = _pair(f"{name}.update", agent.update(state, experience, key))
    _check_same_state(f"{name}.update", state, after)
    _check_metrics(name, metrics)
    chosen = chooses_tasks(type(agent)) and agent.choose_tasks(start.agent, key, agent.num_envs)
    return first, policy.mode(), played, chosen, observed, experience, after, metrics


def _rollout(agent: Agent, start: TrainState, step: Step, key: jax.Array) -> tuple[Any, Any]:
    """Also returns the state that `observe` gave."""
    name, obs, mask = type(agent).__name__, step.obs, step.action_mask
    noise = draw_noise(agent, key, agent.num_envs)
    memory = agent.network.initial_memory(agent.num_envs)
    decision, _ = decide(agent, start.agent, obs, mask, noise, memory)
    _check_decision(agent, f"{name}.act", decision)
    after, step_metrics = None, None
    if agent.experience == "steps":
        observed = agent.observe(start.whole_agent, obs, mask, decision, step, key)
        after, step_metrics = _pair(f"{name}.observe", observed)
        _check_same_state(f"{name}.observe", start.whole_agent, after)

    row = record(agent, obs, mask, decision, memory)
    records, steps, step_metrics = jax.tree.map(
        lambda x: jnp.broadcast_to(x, (agent.num_steps, *jnp.shape(x))),
        (row, to_keep(step, keeps_next_obs(agent)), step_metrics),
    )
    return after, assemble(records, steps, row.final_value, step_metrics)


def _examples(agent: Any, step: Step) -> Examples:
    whole = step.episode_length
    return jax.tree.map(
        lambda x: jnp.stack([x] * agent.window, axis=1),
        Examples(step.obs, step.action_mask, whole, step.reward, whole, step.terminated),
    )


def env_step_shapes(env: Environment, num_envs: int) -> Step:
    if isinstance(env, HostEnv):
        return step_shapes(env, num_envs)
    assert isinstance(env, JaxEnv)
    batch, key = batch_of(env, num_envs), jax.random.key(0)
    return jax.eval_shape(
        lambda action: batch.step_with_key(key, batch.reset(key), action)[1],
        shape_of(env.spec.action, num_envs),
    )


def _pair(method: str, result: Any) -> tuple[Any, Any]:
    if type(result) is not tuple or len(result) != 2:
        raise UserError(f"{method} must return (state, metrics).")
    return result


def _check_first_state(name: str, state: Any) -> None:
    if not (hasattr(state, "_replace") and isinstance(getattr(state, "policy", None), PolicyState)):
        raise UserError(
            f"{name}.init must return a NamedTuple with a field `policy`, "
            "which holds what self.init_policy(key) gave."
        )
    for path, leaf in jax.tree.leaves_with_path(state):
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
            raise UserError(
                f"{name}.init must return only arrays, and state{jax.tree_util.keystr(path)} "
                f"is a {type(leaf).__name__}."
            )


def _check_same_state(method: str, before: Any, after: Any) -> None:
    if len({jax.tree.structure(before), jax.tree.structure(after)}) > 1:
        raise UserError(f"{method} must return a state of the same structure as init's.")
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        was, now = (f"{x.dtype}{list(x.shape)}" for x in (old, jnp.asarray(new)))
        if was != now:
            raise UserError(
                f"state{jax.tree_util.keystr(path)} is {was} after init, and {now} after {method}."
            )


def _check_decision(agent: Agent, method: str, decision: Any) -> None:
    action = action_of(decision)
    if not isinstance(action, jax.Array | np.ndarray):
        raise UserError(f"{method} must return the actions, or a NamedTuple with an `action`.")
    _check_action(agent, method, action)
    for path, leaf in jax.tree.leaves_with_path(decision):
        if jnp.shape(leaf)[:1] != (agent.num_envs,):
            raise UserError(
                f"{method} must give a row for each of the {agent.num_envs} environments, and "
                f"{jax.tree_util.keystr(path, simple=True)} has the shape {list(jnp.shape(leaf))}."
            )


def _check_policy(agent: Agent, policy: Any) -> None:
    space, source = agent.spec.action, f"{type(agent).__name__}'s network"
    _check_action(agent, source, policy.mode())
    if isinstance(policy, Categorical) and isinstance(space, Discrete):
        if policy.logits.shape[-1] != space.n:
            raise UserError(f"{source} gave {policy.logits.shape[-1]} logits for {space}.")
        if agent.spec.masked and policy.mask is None:
            raise UserError(f"{source} must pass the mask on, as Categorical(logits, mask).")


def _check_action(agent: Agent, source: str, action: Any) -> None:
    space, count = agent.spec.action, agent.num_envs
    shapes = [(count, *space.shape)]
    if isinstance(space, Box):
        shapes.append((count, math.prod(space.shape)))
    kind = jnp.floating if isinstance(space, Box) else jnp.integer
    if action.shape not in shapes or not jnp.issubdtype(action.dtype, kind):
        raise UserError(
            f"{source} must give actions of {space.dtype}{list(shapes[0])}, "
            f"and gave {action.dtype}{list(action.shape)}."
        )


def _check_metrics(agent: str, metrics: Any) -> None:
    if not isinstance(metrics, Mapping):
        raise UserError(f"{agent}.update must return its metrics as a dict.")
    for name, value in metrics.items():
        if name in TAKEN_METRICS:
            raise UserError(f"{agent}'s metric {name!r} has the name of one of the run's own.")
        is_number = isinstance(value, jax.Array | np.generic | int | float)
        if not (isinstance(name, str) and is_number and jnp.shape(value) == ()):
            raise UserError(f"{agent}'s metric {name!r} must be one number, under a text name.")
