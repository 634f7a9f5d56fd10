"""`make_train`: a whole run as pure functions, for the caller to jit and vmap."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.config.effects import refuse_without_effect
from jaxrl.config.factory import (
    check_own_code,
    checked_agent,
    on_fastest_path,
    with_choosable_tasks,
    without_unread_parts,
)
from jaxrl.config.methods import Algo, NetworkChoice, refuse_foreign
from jaxrl.config.resolve import Sources, as_environment, choose_method, resolve
from jaxrl.core.distributions import is_key
from jaxrl.core.environment import Environment, JaxEnv
from jaxrl.core.experience import Metrics
from jaxrl.parts.agent import Agent
from jaxrl.parts.estimators import Estimator
from jaxrl.runners.checks.environment import check_declarations
from jaxrl.runners.compiled.scanned import ScannedRunner
from jaxrl.runners.play.playing import played_state, player_of
from jaxrl.runners.play.policy import Policy
from jaxrl.runners.state import TrainState
from jaxrl.support.errors import UserError
from jaxrl.support.settings import INT32_MAX, refuse_unknown

# Settings of logs, evaluations and checkpoints are let through, and change nothing.
ONLY_FOR_TRAIN = {
    "seed": "The key is the seed: jax.random.key(seed)",
    "num_seeds": "Use jax.vmap over keys",
    **dict.fromkeys(("run_dir", "resume", "init_from", "keep_best"), "It has no run folder"),
    **dict.fromkeys(("overlap", "acting_devices", "num_devices"), "It places nothing on devices"),
    **dict.fromkeys(("device", "deterministic", "profile"), "Your own jit compiles and runs it"),
    **dict.fromkeys(("split_pool", "env_workers", "seeds_at_once"), "It steps nothing on the host"),
}
FOR_THE_LOOP = ("trial", "reviewed", "milestone", "early_time_limit", "foreign_task")


@dataclasses.dataclass(frozen=True, eq=False)
class Training:
    """What `make_train` returns. Nothing here is compiled, and nothing reads or writes a file."""

    agent: Agent
    runner: ScannedRunner
    total_updates: int

    def init(self, key: jax.Array) -> TrainState:
        """The state before the first step."""
        return self.runner.init(self.agent, key if is_key(key) else jax.random.wrap_key_data(key))

    def step(self, state: TrainState) -> tuple[TrainState, Metrics]:
        """One rollout and one update. The metrics are named like the columns of `train.csv`."""
        after, metrics = self.runner.step(self.agent, state)
        return after, self._as_columns(after, metrics)

    def run(self, key: jax.Array) -> tuple[TrainState, Metrics]:
        """The last state, and the metrics of every update."""
        return jax.lax.scan(
            lambda state, _: self.step(state), self.init(key), length=self.total_updates
        )

    def policy(self, state: TrainState) -> Policy:
        """That of one run. Take a vmapped state apart first."""
        if state.updates.ndim:
            raise UserError(
                f"This state holds runs in an array of {list(state.updates.shape)}. Pick one, "
                "as in jax.tree.map(lambda x: x[0], state)."
            )
        return Policy(player_of(self.agent), played_state(self.agent, state.agent))

    def _as_columns(self, state: TrainState, metrics: Metrics) -> Metrics:
        """Sums over episodes become means, which are NaN if none ended or the update failed."""
        metrics = {name: value for name, value in metrics.items() if name not in FOR_THE_LOOP}
        sums = {
            "return": (metrics.pop("return_sum"), metrics["episodes"]),
            "length": (metrics.pop("length_sum"), metrics["episodes"]),
            **metrics.pop("stat_totals"),
        }
        for name, (total, count) in sums.items():
            counts = metrics["finite"] & (count > 0)
            metrics[f"episode_{name}"] = jnp.where(counts, total / jnp.maximum(count, 1), jnp.nan)
        size = self.agent.num_envs * self.agent.num_steps
        stride = size if size * self.total_updates <= INT32_MAX else float(size)
        return {"update": state.updates, "timesteps": state.updates * stride, **metrics}


def make_train(
    env: Environment | type | str,
    algo: Algo = "ppo",
    *,
    estimator: str | type[Estimator] | None = None,
    network: NetworkChoice = None,
    **settings: Any,
) -> Training:
    """Training as pure functions. It may be called inside `jit` and `vmap`, with traced floats."""
    check_declarations(env := as_environment(env))
    for name in sorted(settings.keys() & ONLY_FOR_TRAIN):
        raise UserError(f"{name} is for jaxrl.train, not for make_train. {ONLY_FOR_TRAIN[name]}.")
    sources = Sources(env.preset, given={**settings, "estimator": estimator, "network": network})
    defaults = choose_method(algo, sources)
    if not isinstance(env := with_choosable_tasks(defaults, env), JaxEnv):
        raise UserError(
            f"make_train needs an environment that is written in JAX, and {env.name} is stepped "
            "from the host. jaxrl.train takes either kind, and Procgen has engine='jax'."
        )
    if defaults.offline:
        raise UserError(f"{defaults.algo} reads its data from a file, so it needs jaxrl.train.")
    refuse_foreign(settings, defaults.values())
    refuse_unknown(settings, *defaults.groups.values())
    config = (plan := resolve(defaults, sources)).config
    played = without_unread_parts(config, env)
    assert isinstance(played, JaxEnv)
    check_own_code(config, played, agent := checked_agent(config, played))
    refuse_without_effect(plan, env)
    agent, fall_back = on_fastest_path(config, agent)
    if fall_back:
        warnings.warn(fall_back, stacklevel=2)
    agent = jax.tree.map(jnp.float32, agent)
    return Training(
        agent, ScannedRunner(played, config.run.whole_episodes), config.run.total_updates
    )
