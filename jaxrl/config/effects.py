"""Refuses a setting that the user chose and that would not change the run.

A setting of the network, or of a user's own code, is judged by lowering the program with it and
without. A built-in agent lists its own in `unused_settings`, which spares every run that time, and
the tests hold those lists to the programs.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.config.data_budget import DERIVED
from jaxrl.config.factory import checked_agent, make_agent
from jaxrl.config.groups import INCIDENTAL, Config
from jaxrl.config.methods import ALGORITHMS, RECURRENT, default_config
from jaxrl.config.resolve import Plan, Sources, resolve
from jaxrl.core.environment import Environment, HostEnv
from jaxrl.networks.kernel_choice import needs_of, sparse_shapes
from jaxrl.runners.checks.agent import env_step_shapes, one_update
from jaxrl.support.declared_settings import field_docstrings
from jaxrl.support.errors import UserError
from jaxrl.support.progress import say
from jaxrl.support.references import is_reference
from jaxrl.support.settings import (
    is_traced,
    no_effect,
    option_types,
    override,
    unused_settings,
    values_of,
)

# The runners read these from an agent, so its own program need not show them.
READ_BY_THE_RUN = INCIDENTAL | {*DERIVED, "bootstrap_time_limits"}
READ_WITH_THE_DATA = ("data", "record_episodes", "epochs", "batch_size")


def refuse_without_effect(plan: Plan, env: Environment) -> None:
    """A file may hold a setting for another method, so that it serves a whole comparison."""
    for name, reason in without_effect(plan, env, plan.chosen).items():
        if plan.origins[name] != "file" or not _serves_any_method(name, plan.sources, env):
            raise no_effect(name, reason)
        say(f"Not used by {plan.config.algo}: {name}, since {reason}.")


def changed_settings(plan: Plan, env: Environment) -> dict[str, Any]:
    """Those that the user gave another value than usual, each with the usual one."""
    usual = plan.config.override(plan.usual)
    before = usual.values() | values_of(_usual_options(plan, env))
    now = plan.config.values() | values_of(env.options)
    names = [name for name in plan.chosen if name in now]
    return {n: before[n] for n in names if is_traced(now[n]) or now[n] != before[n]}


def without_effect(plan: Plan, env: Environment, names: Collection[str]) -> dict[str, str]:
    """Those of `names` that have another value than usual and change nothing, with the reasons."""
    before = changed_settings(plan, env)
    if not (changed := [name for name in before if name in names]):
        return {}
    # Any number stands for a traced one, so long as it is not the usual.
    traced = [name for name, value in plan.config.values().items() if is_traced(value)]
    config = plan.config.override({name: _another(before.get(name)) for name in traced})
    listed = make_agent(config, env).unused_settings()
    if "gamma" in changed and not config.offline and env_step_shapes(env, 1).discount is not None:
        listed["gamma"] = f"{env.name} sets its own discount"
    unused = _unused_by_the_run(config, env, changed) | unused_settings(env.options)

    own_code = any(map(is_reference, config.sources.values()))
    lowered = {"obs_norm", *option_types(config.network)}
    if own_code:
        groups = filter(None, (config.update, config.estimator, config.torso))
        lowered |= {name for group in groups for name in option_types(group)} - READ_BY_THE_RUN
        lowered -= {*READ_WITH_THE_DATA} if config.offline else set()
    unused |= {name: reason for name, reason in listed.items() if name not in lowered}
    if config.run.init_from and config.values().get("learn_temperature"):
        unused["temperature"] = "init_from brings the parent's, and it is learnt from there"
    programs = [network_program, *[agent_program] * own_code]
    comparisons = [_comparison(program, config, env) for program in programs]
    for name in filter(lowered.__contains__, changed):
        if not any(differs(name, before[name]) for differs in comparisons):
            unused[name] = listed.get(name) or _not_read(name, config)
    return {name: unused[name] for name in changed if name in unused}


def network_program(config: Config, env: Environment) -> str:
    """The first weights and the outputs, and the layers that skip zeros on a CPU."""
    agent = make_agent(config, env)

    def outputs(key: jax.Array, *inputs: Any) -> Any:
        policy = agent.init_policy(key)
        outputs = agent.forward(policy, *inputs)
        return policy, outputs.policy.mode(), outputs.policy.sample(key), outputs.value

    inputs = jax.random.key(0), env.spec.observation_shapes(2), env.spec.mask_shape(2)
    return f"{jax.jit(outputs).lower(*inputs).as_text()}{sparse_shapes(agent.network)}"


def agent_program(config: Config, env: Environment) -> str:
    agent = make_agent(config, env)
    return jax.jit(lambda: one_update(jax.tree.map(jnp.float32, agent), env)).lower().as_text()


def _comparison(
    program: Callable[[Config, Environment], str], config: Config, env: Environment
) -> Callable[[str, Any], bool]:
    """Whether the program differs when one setting has another value."""
    chosen = functools.cache(lambda: program(config, env))

    def differs(name: str, value: Any) -> bool:
        if "callback" in (ours := chosen()):  # What Python reads while it runs is out of sight.
            return True
        try:
            return program(config.override({name: value}), env) != ours
        except Exception:  # The other settings depend on this one.
            return True

    return differs


def _unused_by_the_run(config: Config, env: Environment, names: list[str]) -> dict[str, str]:
    run, unused = config.run, {}
    if config.compiles(env):
        unused["seeds_at_once"] = "all seeds of a JAX environment train together"
    if run.env_workers and not (isinstance(env, HostEnv) and env.with_workers(1) is not env):
        unused["env_workers"] = f"{env.name} is not stepped through Gymnasium"
    if not run.eval_episodes:
        unused["keep_best"] = "eval_episodes is 0"
    if run.eval_levels == "both" and not env.has_test_levels:
        unused["eval_levels"] = f"{env} has no test levels apart from its training levels"
    if run.precision == "bfloat16" and "precision" in names:
        needs = needs_of(make_agent(config, env).network)
        if not (needs.convolves or needs.trunk_shapes):
            unused["precision"] = "it is for convolutions, and this network has none"
    return unused


def _usual_options(plan: Plan, env: Environment) -> Any:
    """Those that no source names were settled when the environment was made."""
    defaults = values_of(type(env.options)()) | plan.usual
    return override(env.options, {name: defaults[name] for name in plan.chosen if name in defaults})


def _another(usual: float | None) -> float:
    return usual * 0.9 if usual else 0.5


def _not_read(name: str, config: Config) -> str:
    group = next(group for group in config.groups.values() if name in option_types(group))
    meaning = field_docstrings(getattr(group, "owner", type(group))).get(name, "").rstrip(".")
    return f"{config.algo} computes the same here without it" + f" ({meaning})" * bool(meaning)


def _serves_any_method(name: str, sources: Sources, env: Environment) -> bool:
    return any(not without_effect(plan, env, [name]) for plan in _plans_with(name, sources, env))


def _plans_with(name: str, sources: Sources, env: Environment) -> Iterator[Plan]:
    """What the file alone comes to, for each built-in method that has this setting and fits."""
    for algo in (*ALGORITHMS, *RECURRENT):
        with contextlib.suppress(UserError):
            plan = resolve(default_config(algo), Sources(sources.preset, file=sources.file))
            if name in plan.config.values():
                checked_agent(plan.config, env)
                yield plan
