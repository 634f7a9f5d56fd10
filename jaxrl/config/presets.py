"""The part of a preset that each agent takes, and how presets are laid over each other."""

from collections.abc import Mapping
from typing import Any

from jaxrl.agents.ppo import PPO
from jaxrl.config.groups import Config
from jaxrl.parts.agent import Agent
from jaxrl.support.settings import option_types

PPO_SETTINGS = frozenset(option_types(PPO.Settings))
# A preset's top level is tuned for PPO. Other agents take from it only what describes the task.
TUNED_FOR_PPO = (PPO_SETTINGS | {"num_steps"}) - {
    *("gamma", "reward_norm", "obs_norm", "bootstrap_time_limits")
}


def preset_for(config: Config, preset: Mapping[str, Any]) -> dict[str, Any]:
    """Flat settings: the preset's top level, under the section that is for the agent."""
    section = config.agent.preset_section
    values = {name: value for name, value in preset.items() if not isinstance(value, Mapping)}
    left_out = PPO_SETTINGS - option_types(config.update).keys()
    left_out |= set() if section == "ppo" else TUNED_FOR_PPO
    values = {name: value for name, value in values.items() if name not in left_out}
    values |= preset.get(section or "", {}) | preset.get(config.agent.preset_subsection or "", {})
    if config.network.recurrent:
        values |= preset.get(f"{section}-rnn", {})
    own = _own_fields(config.agent) | set(option_types(config.torso) if config.torso else ())
    return {name: value for name, value in values.items() if name not in own}


def _own_fields(agent: type[Agent]) -> set[str]:
    """Those that a subclass declares, or gives other defaults. No preset was tuned for them."""
    names: set[str] = set()
    for cls in agent.__mro__:
        if vars(cls).keys() & {"preset_section", "preset_subsection"}:
            break
        names |= vars(cls).keys() & option_types(agent.Settings)
    return names


def lay_over(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """One preset from two. For every agent, whatever `above` gives it wins."""
    merged = {**below, **above}
    for name, section in below.items():
        if isinstance(section, Mapping):
            kept = {k: v for k, v in section.items() if k in TUNED_FOR_PPO or k not in above}
            merged[name] = kept | above.get(name, {})
    return merged
