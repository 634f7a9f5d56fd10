"""Parses flags with tyro, reading numbers as people type them and refusing in one line."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from jaxrl.errors import UserError, suggestion
from jaxrl.settings import option_types, override, read_value
from train.reference_flags import RENAMED, REPLACED

_numbers = ConstructorRegistry()


@_numbers.primitive_rule
def _whole_number(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    if info.type is not int:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=lambda words: read_value(words[0], int),
        is_instance=lambda value: isinstance(value, int),
        str_from_instance=lambda value: [str(value)],
    )


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def group_words(argv: Iterable[str]) -> dict[str, list[str]]:
    """The words after each flag, by the option's own name; "" holds those before any flag."""
    grouped: dict[str, list[str]] = {"": []}
    name = ""
    for word in argv:
        if word == "-h" or (word.startswith("--") and len(word) > 2):
            flag, equals, value = word.lstrip("-").partition("=")
            name = "help" if flag == "h" else flag.replace("-", "_")
            name = RENAMED.get(name, name)
            grouped.pop(name, None)  # The last use of a flag wins, and keeps its place.
            grouped[name] = [value] if equals else []
        else:
            grouped[name].append(word)
    return grouped


def split_paths(
    argv: Iterable[str], switches: Iterable[str] = ()
) -> tuple[list[Path], dict[str, list[str]]]:
    """Takes paths from anywhere among flags that have one value each or, if switches, none."""
    words = group_words(argv)
    paths = []
    for name, values in words.items():
        own = 0 if name in ("", "help", *switches) else 1
        paths += [Path(word).expanduser() for word in values[own:]]
        del values[own:]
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
    argv = ["--help"] if "help" in words else _checked_argv(words, groups)
    # tyro titles each box of --help "NAME options".
    fields = {"command" if name == "options" else name: group for name, group in groups.items()}
    command = dataclasses.make_dataclass("Command", [(k, type(v)) for k, v in fields.items()])
    parsed = tyro.cli(
        command,
        args=argv,
        default=command(**fields),
        prog=prog,
        description=description,
        config=(tyro.conf.OmitArgPrefixes,),
        registry=_numbers,
    )
    return {name: override(getattr(parsed, k), {}) for name, k in zip(groups, fields, strict=True)}


def _checked_argv(words: Mapping[str, list[str]], groups: dict[str, Any]) -> list[str]:
    """Flags in the one spelling that tyro is sure to take, so that every refusal is ours."""
    if words[""]:
        raise UserError(f"Unexpected {words[''][0]!r}. Options look like --env bigfish.")
    owners = {name: group for group in groups.values() for name in option_types(group)}
    argv = []
    for name, values in list(words.items())[1:]:
        if (
            name.startswith("no_")
            and isinstance(getattr(owners.get(name[3:]), name[3:], None), bool)
            and not values
        ):
            name, values = name[3:], ["false"]
        if name in REPLACED and name not in owners:
            raise UserError(f"{as_flag(name)} is replaced by {REPLACED[name]}.")
        if name not in owners:
            hint = suggestion(as_flag(name)[2:], [as_flag(known)[2:] for known in owners])
            hint = hint.replace("mean ", "mean --") or " --help lists the flags."
            raise UserError(f"Unknown flag {as_flag(name)}.{hint}")
        current = getattr(owners[name], name)
        typed: Any
        if isinstance(current, tuple):
            typed = (
                values if get_args(option_types(owners[name])[name])[0] is str else " ".join(values)
            )
        else:
            typed = (
                True if isinstance(current, bool) and not values else single({name: values}, name)
            )
        value = getattr(override(owners[name], {name: typed}), name)
        if isinstance(value, bool):
            argv.append(as_flag(name if value else f"no_{name}"))
        elif isinstance(value, tuple):
            argv += [as_flag(name), *map(str, value)]
        else:
            argv.append(f"{as_flag(name)}={value}")
    return argv
