"""From the names of a method, an estimator and a network to their settings' defaults."""

import dataclasses
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn

from jaxrl.agents.a2c import A2C
from jaxrl.agents.bc import BC
from jaxrl.agents.dcpg import DCPG
from jaxrl.agents.dqn import DQN
from jaxrl.agents.drac import DrAC
from jaxrl.agents.dt import DT
from jaxrl.agents.plr import PLR
from jaxrl.agents.plr_drac import PLRDrAC
from jaxrl.agents.ppg import PPG
from jaxrl.agents.ppo import PPO
from jaxrl.agents.pqn import PQN
from jaxrl.agents.sac import SAC
from jaxrl.agents.td3 import TD3
from jaxrl.config.field_names import check_field_names
from jaxrl.config.groups import Config
from jaxrl.networks.cells import make_cell
from jaxrl.networks.options import TORSO_SETTINGS
from jaxrl.parts import estimators
from jaxrl.parts.agent import Agent
from jaxrl.parts.estimators import UGTC, Estimator, find_estimator
from jaxrl.runners.checks.agent import check_agent_class
from jaxrl.support.declared_settings import declared_settings, default_of, with_defaults
from jaxrl.support.errors import UserError, listed
from jaxrl.support.references import is_reference, reference_to, resolve
from jaxrl.support.settings import option_types, refuse_unknown

type Algo = str | type[Agent] | type[Estimator]
type NetworkChoice = str | type[nn.Module] | nn.Module | None


class Algorithm(NamedTuple):
    agent: type[Agent]
    estimator: type[Estimator] | None = None
    """In place of the agent's default."""


ALGORITHMS = {
    "ppo": Algorithm(PPO),
    "ugtc": Algorithm(PPO, UGTC),
    "ppg": Algorithm(PPG),
    "dcpg": Algorithm(DCPG),
    "plr": Algorithm(PLR),
    "drac": Algorithm(DrAC),
    "plr-drac": Algorithm(PLRDrAC),
    "a2c": Algorithm(A2C),
    "dqn": Algorithm(DQN),
    "pqn": Algorithm(PQN),
    "sac": Algorithm(SAC),
    "td3": Algorithm(TD3),
    "bc": Algorithm(BC),
    "dt": Algorithm(DT),
}
RECURRENT = {f"{name}-rnn": name for name in ("ppo", "ugtc", "a2c", "pqn")}
BUILT_IN_AGENTS = frozenset(algorithm.agent for algorithm in ALGORITHMS.values())
FLAX_FIELDS = ("parent", "name")


def is_built_in(algo: Algo) -> bool:
    return isinstance(algo, str) and algo.lower() in (*ALGORITHMS, *RECURRENT)


def default_config(
    algo: Algo, estimator: str | type[Estimator] | None = None, network: NetworkChoice = None
) -> Config:
    """`algo` is a built-in's name, an agent or an estimator for PPO, or a reference to either."""
    if isinstance(algo, str) and algo.lower() in RECURRENT:
        plain = default_config(RECURRENT[algo.lower()], estimator, network)
        return plain.override({"recurrent": True})
    agent, usual_estimator, sources = _find_method(algo)
    check_agent_class(agent)
    if estimator and "estimator" in sources:
        if find_estimator(estimator).__name__ != getattr(usual_estimator, "__name__", None):
            raise UserError(f"{sources['estimator']} is an estimator itself, so give no other.")
    elif estimator:
        if not agent.default_estimator:
            raise UserError(f"{agent.algo} estimates no advantages, so it takes no estimator.")
        usual_estimator = find_estimator(estimator)
        sources["estimator"] = estimators.reference_to(estimator)
    chosen = usual_estimator or agent.default_estimator
    config = Config(
        update=with_defaults(agent.Settings),
        estimator=chosen() if chosen else None,
        sources=sources,
    )
    if network is not None:
        config = with_network(config, network)
    check_field_names(config)
    defaults: dict[str, Any] = {}
    for cls in reversed(agent.__mro__):
        defaults |= vars(cls).get("defaults", {})
        for name in vars(cls).keys() & (option_types(config.run) | option_types(config.network)):
            if not isinstance(vars(cls)[name], property) and not callable(vars(cls)[name]):
                raise UserError(
                    f"{cls.__name__}.{name} is a setting of the run or the network, so it would "
                    f'not be read there. Write defaults = {{"{name}": ...}}.'
                )
    refuse_unknown(defaults, *config.groups.values(), where=f" in {agent.__name__}.defaults")
    return config.override(defaults)


def _find_method(algo: Algo) -> tuple[type[Agent], type[Estimator] | None, dict[str, str]]:
    """The agent, any estimator that the name implies, and how to find a user's class again."""
    if isinstance(algo, str) and algo.lower() in ALGORITHMS:
        return *ALGORITHMS[algo.lower()], {}
    if isinstance(algo, str) and algo.endswith(".py"):
        raise UserError(f"Name the class in that file too, as in {algo}:MyAgent.")
    found = resolve(algo) if isinstance(algo, str) and is_reference(algo) else algo
    if not (isinstance(found, type) and issubclass(found, Agent | Estimator)):
        raise UserError(
            f"{algo!r} is not {', '.join(ALGORITHMS)}, ppo-rnn, or a subclass of jaxrl.Agent or "
            "jaxrl.Estimator."
        )
    if issubclass(found, Estimator):
        return PPO, found, {"estimator": estimators.reference_to(algo)}  # type: ignore[arg-type]
    if found in BUILT_IN_AGENTS:
        return found, None, {}
    return found, None, {"agent": algo if isinstance(algo, str) else reference_to(found)}


def with_network(config: Config, network: NetworkChoice) -> Config:
    """An instance's fields are the defaults of its settings."""
    found: Any = resolve(network) if isinstance(network, str) else network
    cls = type(found) if isinstance(found, nn.Module) else found
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise UserError(f"network must be a flax.linen.Module, and {network!r} is not one.")
    # Flax's usual name for turning dropout off is also that of a flag of the run.
    declared = declared_settings(cls, leave_out=(*FLAX_FIELDS, "deterministic"))
    names = [field.name for field in dataclasses.fields(cls) if field.name not in FLAX_FIELDS]
    made_with = {} if found is cls else {name: getattr(found, name) for name in names}
    values = {name: made_with[name] for name in made_with.keys() & option_types(declared)}
    arguments = {}
    for name in [name for name in names if name not in option_types(declared)]:
        default = default_of(cls, name)
        if made_with.get(name, default) is dataclasses.MISSING:
            raise UserError(f"{cls.__name__}'s field {name} needs a default.")
        if made_with.get(name, default) is not default:
            arguments[name] = made_with[name]
    source = network if isinstance(network, str) else reference_to(cls)
    return dataclasses.replace(
        config,
        torso=with_defaults(declared, **values),
        torso_arguments=arguments,
        sources={**config.sources, "network": source},
    )


def memory_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with a recurrent cell's class or instance as the settings that a run stores."""
    cell, implied = given.get("memory"), dict[str, Any](recurrent=True)
    if cell is None or str(cell).lower() in ("none", "null"):
        return dict(given)
    if isinstance(cell, nn.Module):
        size = getattr(cell, "features", 0)
        if cell != make_cell(reference_to(type(cell)), size):
            raise UserError(
                f"A run stores only its memory's class and features. Make this "
                f"{type(cell).__name__}'s other fields the defaults of a subclass."
            )
        if str(given.get("lstm_size", size)) != str(size):
            raise UserError(f"The memory has {size} features, so leave lstm_size out.")
        return implied | {"lstm_size": size, **given, "memory": reference_to(type(cell))}
    if not (isinstance(cell, type) or is_reference(str(cell))):
        raise UserError(f"memory is {cell}, but must be a Flax cell, as in flax.linen:GRUCell.")
    return implied | {**given, "memory": reference_to(cell) if isinstance(cell, type) else cell}


def methods_with(setting: str) -> list[str]:
    return [algo for algo in ALGORITHMS if setting in default_config(algo).values()]


def refuse_foreign(
    names: Iterable[str],
    known: Container[str],
    families_with: Callable[[str], list[str]] = lambda _: [],
    spelt: Callable[[str], str] = str,
) -> None:
    """A real setting of another method or environment is no misspelling of one that is `known`."""
    for name in names:
        if name not in known and (homes := methods_with(name) + families_with(name)):
            raise UserError(f"{spelt(name)} applies only to {listed(homes)}.")


def refuse_replaced(config: Config, names: Iterable[str]) -> None:
    for name in names if config.torso else ():
        if name in TORSO_SETTINGS:
            network = config.torso.owner.__name__
            raise UserError(f"{name} is for the built-in torso, which {network} replaces.")
