"""The methods by name, and the part of a preset that each takes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrl.agents.a2c import A2CSettings
from jaxrl.agents.dqn_settings import DQNSettings
from jaxrl.agents.imitation_settings import BCSettings, DTSettings
from jaxrl.agents.ppo import PPOSettings
from jaxrl.config import Config
from jaxrl.errors import UserError
from jaxrl.estimators import GAE, UGTC, Estimator, find_estimator
from jaxrl.references import is_reference
from jaxrl.settings import option_types, refuse_unknown

# A preset's top level is tuned for PPO. Other agents take from it only what describes the task.
TUNED_FOR_PPO = frozenset(
    {"num_steps", *option_types(PPOSettings)}
    - {"gamma", "reward_norm", "obs_norm", "bootstrap_time_limits"}
)


class Algorithm(NamedTuple):
    settings: Any
    estimator: type[Estimator] | None
    defaults: Mapping[str, Any] = {}


ALGORITHMS = {
    "ppo": Algorithm(PPOSettings, GAE),
    "ugtc": Algorithm(PPOSettings, UGTC),
    "a2c": Algorithm(
        A2CSettings,
        GAE,
        {"num_steps": 8, "epochs": 1, "num_minibatches": 1, "advantage_norm": "off"},
    ),
    "dqn": Algorithm(DQNSettings, None, {"num_envs": 10, "num_steps": 100, "activation": "relu"}),
    "bc": Algorithm(BCSettings, None, {"activation": "relu", "log_interval": 0}),
    "dt": Algorithm(DTSettings, None, {"batch_size": 64, "epochs": 2, "log_interval": 0}),
}
RECURRENT = {f"{name}-rnn": name for name, algorithm in ALGORITHMS.items() if algorithm.estimator}
# The sections that a preset may have.
AGENTS = frozenset(["ppo-rnn", *(algorithm.settings.agent for algorithm in ALGORITHMS.values())])


def default_config(
    algo: str | type[Estimator], estimator: str | type[Estimator] | None = None
) -> Config:
    """`algo` is a name in `ALGORITHMS` or `RECURRENT`, or an estimator for PPO."""
    if isinstance(algo, str) and algo.lower() in RECURRENT:
        return default_config(RECURRENT[algo.lower()], estimator).override({"recurrent": True})
    if not isinstance(algo, str) or is_reference(algo):
        algo, estimator = "ppo", algo
    if (found := ALGORITHMS.get(algo.lower())) is None:
        raise UserError(
            f"{algo!r} is not {', '.join(ALGORITHMS)}, ppo-rnn or a subclass of jaxrl.Estimator."
        )
    if estimator and not found.estimator:
        raise UserError(f"{algo} estimates no advantages, so it takes no estimator.")
    chosen = find_estimator(estimator) if estimator else found.estimator
    return Config(update=found.settings(), estimator=chosen() if chosen else None).override(
        found.defaults
    )


def methods_with(setting: str) -> list[str]:
    return [algo for algo in ALGORITHMS if setting in default_config(algo).values()]


def refuse_foreign(config: Config, settings: Mapping[str, Any]) -> None:
    """A real setting of another method is no misspelling of one of this method's."""
    for name in sorted(settings.keys() - config.values().keys()):
        if homes := methods_with(name):
            raise UserError(f"{config.algo} has no {name}, which is for {' and '.join(homes)}.")
    refuse_unknown(settings, *config.groups.values())


def preset_for(config: Config, preset: Mapping[str, Any]) -> dict[str, Any]:
    """Flat settings: the preset's top level, under the section that has the agent's name."""
    agent = config.update.agent
    lacked = option_types(PPOSettings).keys() - option_types(type(config.update)).keys()
    left_out = AGENTS if agent == "ppo" else AGENTS | TUNED_FOR_PPO | lacked
    own = preset.get(agent, {}) | preset.get(f"{agent}-rnn" * config.network.recurrent, {})
    return {name: v for name, v in preset.items() if name not in left_out} | own


def lay_over(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """One preset from two. For every agent, whatever `above` gives it wins."""
    merged = {**below, **above}
    for agent in AGENTS & below.keys():
        kept = {k: v for k, v in below[agent].items() if k in TUNED_FOR_PPO or k not in above}
        merged[agent] = kept | above.get(agent, {})
    return merged
