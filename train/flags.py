"""Reads flags as people type them, refusing in one line. tyro draws --help."""

import dataclasses
import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from jaxrl.support.declared_settings import field_docstrings
from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.files import local_path
from jaxrl.support.settings import SWITCH_WORDS, option_types, override
from train.reference_flags import RENAMED, REPLACED


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_typed(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def group_words(argv: Iterable[str], own: Container[str] = ()) -> dict[str, list[str]]:
    """The words after each flag, by the option's own name; "" holds those before any flag.

    A reference script's flag is renamed to ours, unless it is one of a user's `own` fields.
    """
    grouped: dict[str, list[str]] = {"": []}
    name = ""
    for word in argv:
        if word == "-h" or (word.startswith("--") and len(word) > 2):
            flag, equals, value = word.lstrip("-").partition("=")
            name = "help" if flag == "h" else flag.replace("-", "_")
            name = name if name in own else RENAMED.get(name, name)
            # The last use of a flag wins, and keeps its place. Those of a library's options add up.
            earlier = grouped.pop(name, []) * (name == "env_options")
            grouped[name] = earlier + [value] * bool(equals)
        else:
            grouped[name].append(word)
    return grouped


def split_paths(
    argv: Iterable[str], groups: Iterable[type]
) -> tuple[list[Path], dict[str, list[str]]]:
    """Takes paths from anywhere among the flags of `groups`.

    A flag that takes a list keeps all its words, but for a last one that is the only path.
    """
    kinds = {name: _kinds(x) for group in groups for name, x in option_types(group).items()}
    lists = [name for name in kinds if tuple in kinds[name]]
    switches = [f"{no}{name}" for name in kinds if bool in kinds[name] for no in ("", "no_")]
    words = group_words(argv)
    paths = []
    for name, values in words.items():
        is_set = values and values[0].lower() in SWITCH_WORDS and not os.path.exists(values[0])
        is_bare = name in switches and not is_set
        own = 0 if name in ("", "help") or is_bare else len(values) if name in lists else 1
        paths += [local_path(word) for word in values[own:]]
        del values[own:]
    for name in words:
        if name in lists and len(words[name]) > 1 and not paths:
            paths.append(local_path(words[name].pop()))
    return paths, words


def single(words: Mapping[str, list[str]], name: str) -> str | None:
    """The one value of a flag that is needed before the others can be known."""
    if name in words and (len(words[name]) != 1 or not words[name][0].strip()):
        raise UserError(f"{as_flag(name)} takes one value. Put quotes round one that has spaces.")
    return words[name][0] if name in words else None


def parse(
    words: Mapping[str, list[str]], groups: dict[str, Any], prog: str, description: str
) -> dict[str, Any]:
    """`groups` of settings with the flags applied. Their current values are the defaults."""
    if "help" in words:
        show_help(groups, prog, description)
    given = read(words, groups.values())
    return {name: override(group, given) for name, group in groups.items()}


def read(words: Mapping[str, list[str]], groups: Iterable[Any]) -> dict[str, Any]:
    """The value of each flag, which must be an option of one of `groups`."""
    if words[""]:
        raise UserError(f"Unexpected {words[''][0]!r}. Options look like --env bigfish.")
    owners = {name: group for group in groups for name in option_types(group)}
    given = {}
    for name, values in list(words.items())[1:]:
        positive = name.removeprefix("no_")
        is_switch = positive in owners and bool in _kinds(option_types(owners[positive])[positive])
        if is_switch and name not in owners and not values:
            name, values = positive, ["false"]
        if name not in owners:
            raise UserError(_unknown(name, owners))
        typed = _typed(name, values, option_types(owners[name])[name])
        given[name] = getattr(override(owners[name], {name: typed}), name)
    return given


def _kinds(annotation: Any) -> list[Any]:
    """An annotation, and all that are nested in it."""
    nested = [kind for argument in get_args(annotation) for kind in _kinds(argument)]
    return [get_origin(annotation) or annotation, *nested]


def _typed(name: str, values: list[str], annotation: Any) -> Any:
    kinds = _kinds(annotation)
    if tuple in kinds:
        return values if str in kinds else " ".join(values)
    return True if bool in kinds and not values else single({name: values}, name)


def _unknown(name: str, known: Iterable[str]) -> str:
    if name in REPLACED:
        return f"{as_flag(name)} is replaced by {REPLACED[name]}."
    hint = suggestion(as_flag(name)[2:], [as_flag(other)[2:] for other in known])
    hint = hint.replace("mean ", "mean --") or " --help lists the flags."
    return f"Unknown flag {as_flag(name)}.{hint}"


def show_help(
    groups: dict[str, Any],
    prog: str,
    description: str,
    leading: Sequence[str] = (),
    origins: Mapping[str, str] = {},
) -> None:
    """Prints every option with its current value as the default, and exits.

    Those in `leading` come first, in a box of their own. `origins` says where each value is from.
    """
    import tyro

    def hint(name: str) -> Callable[[str], str]:
        origin = f"; {origins[name]}" if name in origins else ""
        return lambda default: f"(default: {default}{origin})"

    def box(title: str, about: str, fields: list[Any]) -> tuple[str, Any]:
        return title, dataclasses.make_dataclass(title, fields, namespace={"__doc__": about})

    fields, boxes = {}, []
    for title, group in groups.items():
        owner = getattr(group, "owner", type(group))
        texts = field_docstrings(owner)
        for name, annotation in option_types(group).items():
            arg = tyro.conf.arg(help=texts.get(name, ""), help_behavior_hint=hint(name))
            fields[name] = name, Annotated[annotation, arg], getattr(group, name)
        rest = [fields[name] for name in option_types(group) if name not in leading]
        about = vars(owner).get("__doc__") or owner.__name__
        # tyro titles each box "NAME options".
        boxes.append(box("command" if title == "options" else title, about, rest))
    if leading:
        boxes.insert(0, box("main", "The settings that matter most.", [fields[x] for x in leading]))
    tyro.cli(
        dataclasses.make_dataclass("Command", boxes),
        args=["--help"],
        prog=prog,
        description=description,
        config=(tyro.conf.OmitArgPrefixes,),
    )
