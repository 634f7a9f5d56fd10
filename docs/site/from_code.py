"""The parts of the site that are drawn from the code. Whatever has no description fails."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any, get_args

from sphinx.util import logging

import envs
import jaxrl
from envs.registry import FAMILIES
from jaxrl.config.groups import TrackingSettings
from jaxrl.config.methods import ALGORITHMS
from jaxrl.networks.options import NetworkSettings
from jaxrl.runners.devices.hosts import HostSettings
from jaxrl.runners.settings import RunSettings
from jaxrl.support.declared_settings import declared_settings, default_of, field_docstrings
from jaxrl.support.settings import option_types
from train import evaluate, export, flags, record, report, study, trainer
from train.markdown import escaped, table

GROUPS = {
    "What to run": trainer.Selection,
    "The run": RunSettings,
    "The network": NetworkSettings,
    "Tracking": TrackingSettings,
    "Hosts": HostSettings,
    **{cls.__name__: cls for cls in (jaxrl.GAE, jaxrl.UGTC)},
    **{each.agent.__name__: each.agent for each in ALGORITHMS.values()},
    **{f"Options of {name}": options for name, options in FAMILIES.items()},
    "jaxrl evaluate": evaluate.EvaluateOptions,
    "jaxrl report": report.ReportOptions,
    "jaxrl study": study.StudyOptions,
    "jaxrl export": export.ExportOptions,
    "jaxrl record": record.RecordOptions,
}
log = logging.getLogger(__name__)


def api() -> str:
    names = [(f"{p.__name__}.{x}", getattr(p, x)) for p in (jaxrl, envs) for x in p.__all__]
    entries = "\n\n".join(_entry(*each) for each in sorted(names, key=lambda x: x[0].lower()))
    note = "A class's members keep working too, if another page of the manual names them."
    return f"## Every name\n\n{note}\n\n```{{eval-rst}}\n{entries}\n```"


def _entry(name: str, thing: Any) -> str:
    if annotated := get_args(thing):
        kind, limits = annotated
        start = "above" if limits.open_low else "from"
        end = f" to {limits.high}" if limits.high < 2**30 else ""
        about = f"A field of type `{kind.__name__}`, {start} {limits.low}{end}."
        return f".. py:data:: {name}\n\n   {about}"
    # Python gives a named tuple or a dataclass its own signature for a docstring.
    if not thing.__doc__ or thing.__doc__.startswith(f"{thing.__name__}("):
        log.warning(f"{name} is public, and has no docstring.")
    if not inspect.isclass(thing):
        return f".. autofunction:: {name}"
    own_flags = _fields(thing) if thing in GROUPS.values() else ()
    options = [":members:", f":exclude-members: {', '.join(('Settings', *own_flags))}"]
    if thing in (jaxrl.JaxEnv, jaxrl.HostEnv):  # Their base is not public.
        options.append(":inherited-members:")
    # Only the library makes an agent, so its arguments are left out.
    head = f".. autoclass:: {name}{'()' if issubclass(thing, jaxrl.Agent) else ''}"
    return "\n   ".join([head, *options])


def settings() -> str:
    lines = ["## Every setting", "", "These are the built-in defaults, which presets change."]
    for title, group in GROUPS.items():
        parent = next((x for x in group.__mro__[1:] if x in GROUPS.values()), None)
        lines += ["", f"### {title}", ""]
        if parent:
            title_of = {cls: name for name, cls in GROUPS.items()}
            lines += [f'These join the settings under "{title_of[parent]}".', ""]
        if rows := list(_rows(group, _fields(parent) if parent else {})):
            lines += table(("Flag", "Default", "Meaning"), rows)
    return "\n".join(lines)


def _rows(group: type, inherited: dict[str, Any]) -> Iterator[list[str]]:
    texts = field_docstrings(group)
    for name, default in _fields(group).items():
        if name in inherited and inherited[name] == default:
            continue
        if not texts.get(name):
            log.warning(f"The setting {name} of {group.__name__} has no description.")
        yield [f"`{flags.as_flag(name)}`", f"`{default}`", escaped(texts.get(name, ""))]


def _fields(group: type) -> dict[str, str]:
    """Each setting's default, as it would be typed."""
    names = option_types(declared_settings(group))
    defaults = {name: default_of(group, name) for name in names}
    unset = None, (), dataclasses.MISSING
    return {name: "none" if x in unset else flags.as_typed(x) for name, x in defaults.items()}
