"""Frozen dataclasses of options, and the one reader of their values.

Float options are pytree leaves, so they are traced and a sweep over them compiles once. All other
options fix shapes or structure, and are static.
"""

import dataclasses
import decimal
import functools
import math
import numbers
import re
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal, dataclass_transform, get_args, get_origin

import jax
import numpy as np

from jaxrl.support.errors import UserError, suggestion

INT32_MAX = 2**31 - 1
FLOAT32_MAX = 3.4e38


@dataclasses.dataclass(frozen=True)
class Range:
    """Limits a setting, as in `Annotated[float, Range(0, 1)]`. `open_low` rules out `low`."""

    low: float
    high: float = FLOAT32_MAX
    open_low: bool = False

    def check(self, value: float) -> None:
        if value < self.low or (self.open_low and value == self.low):
            raise ValueError(f"must be {'above' if self.open_low else 'at least'} {self.low:,}")
        if value > self.high:
            raise ValueError(f"must be at most {self.high:,}")


Count = Annotated[int, Range(1, INT32_MAX)]
Index = Annotated[int, Range(0, INT32_MAX)]
Steps = Annotated[int, Range(0, 10**15)]
Fraction = Annotated[float, Range(0, 1)]
Positive = Annotated[float, Range(0, open_low=True)]
NonNegative = Annotated[float, Range(0)]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings[T](cls: type[T]) -> type[T]:
    """Makes `cls` a frozen dataclass, and a pytree of its float fields."""
    cls = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
    hints = typing.get_type_hints(cls)
    names = list(option_types(cls))
    traced = [name for name in names if hints[name] in (float, float | None)]
    static = [name for name in names if name not in traced]
    return jax.tree_util.register_dataclass(cls, data_fields=traced, meta_fields=static)


def option_types(group: Any) -> dict[str, Any]:
    """The annotation of each option of a settings class or instance."""
    return dict(_annotations(group if isinstance(group, type) else type(group)))


@functools.cache
def _annotations(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def values_of(group: Any) -> dict[str, Any]:
    return {name: getattr(group, name) for name in option_types(group)}


def override[T](group: T, values: Mapping[str, Any]) -> T:
    """A checked copy of `group` with those of `values` that are its options."""
    changed = {}
    for name, annotation in option_types(group).items():
        value = values.get(name, getattr(group, name))
        try:
            changed[name] = read_value(value, annotation)
        except ValueError as error:
            raise UserError(f"{name} is {_shown(value)}, but {error}".rstrip("?.") + ".") from None
    return type(group)(**changed)


def refuse_unknown(values: Mapping[str, Any], *groups: Any, where: str = "") -> None:
    known = [name for group in groups for name in option_types(group)]
    for name in values:
        if name not in known:
            raise UserError(f"Unknown setting {name!r}{where}.{suggestion(str(name), known)}")


def unused_settings(group: Any) -> dict[str, str]:
    """Those that a group says its other settings leave without effect, each with the reason."""
    return getattr(group, "unused_settings", dict)()


def no_effect(name: str, reason: str) -> UserError:
    return UserError(f"{name} would change nothing, since {reason}. Leave it out.")


def refuse_unused(group: Any, usual: Any) -> None:
    """`usual` is the same group without what the user gave."""
    for name, reason in unused_settings(group).items():
        if getattr(group, name) != getattr(usual, name):
            raise no_effect(name, reason)


def read_value(value: Any, annotation: Any) -> Any:
    """Converts a value from a flag, a file or Python to its annotated type, or says why not."""
    origin, args = get_origin(annotation), get_args(annotation)
    if isinstance(value, np.ndarray | jax.Array) and not is_traced(value):
        value = np.asarray(value)[()] if value.ndim == 0 else list(np.asarray(value))
    if isinstance(value, np.generic) and not isinstance(value, numbers.Real):
        value = value.item()  # Such as a bfloat16.
    if origin is Annotated:
        value = read_value(value, args[0])
        for limit in args[1:]:
            if isinstance(limit, Range) and not is_traced(value):
                limit.check(value)
        return value
    if origin in (types.UnionType, typing.Union):
        is_none = value is None or (isinstance(value, str) and value.lower() in ("none", "null"))
        return None if is_none else read_value(value, args[0])
    if origin is Literal:
        for choice in args:
            if value is not None and str(value).strip().lower() == str(choice).lower():
                return choice
        raise ValueError(f"must be one of {', '.join(map(str, args))}")
    if origin is tuple:
        items = value if isinstance(value, list | tuple | range) else [value]
        if isinstance(value, str) and args[0] is not str:
            items = value.strip("[]() ").replace(",", " ").split()
        if len(items) == 1 and str(items[0]).lower() in ("none", "null"):
            return ()
        return tuple(read_value(item, args[0]) for item in items)
    if is_traced(value):
        return _read_traced(value, annotation)
    if annotation is bool:
        return _read_bool(value)
    if annotation in (int, float):
        return _read_number(value, annotation)
    if annotation is str and (value is None or isinstance(value, list | dict | bool)):
        raise ValueError("must be text")
    return str(value) if annotation is str else value


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _read_traced(value: jax.Array, annotation: Any) -> jax.Array:
    if annotation is not float:
        raise ValueError("only float settings can be, since the others shape the program")
    if value.shape:
        raise ValueError(f"must be one number, not an array of shape {value.shape}")
    return value.astype(np.float32)


SWITCH_WORDS = dict.fromkeys(("true", "yes", "on", "1"), True)
SWITCH_WORDS |= dict.fromkeys(("false", "no", "off", "0"), False)


def _read_bool(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in SWITCH_WORDS:
        raise ValueError("must be true or false")
    return SWITCH_WORDS[word]


def _read_number(value: Any, kind: type) -> Any:
    expected = (
        "must be a whole number, such as 2048, 25_000_000, 25e6 or 25M"
        if kind is int
        else "must be a finite number, such as 0.5 or 3e-4"
    )
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError(expected)
    text, power = str(value).strip().replace("\N{MINUS SIGN}", "-"), 0
    if kind is int:
        if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
            text = text.replace(",", "")
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):  # A thousand in much of Europe.
            raise ValueError(expected)
        if power := {"k": 3, "m": 6, "b": 9, "g": 9}.get(text[-1:].lower(), 0):
            text = text[:-1]
    try:
        number = decimal.Decimal(text).scaleb(power)
        finite = math.isfinite(number)
    except (decimal.DecimalException, ValueError):
        finite = False
    if not finite or (kind is int and number != number.to_integral_value()):
        raise ValueError(expected)
    return kind(number)


def _shown(value: Any) -> str:
    if is_traced(value):
        return "traced"
    text = repr(value).strip("'")
    text = "empty" if value is None or not text else text
    return text if len(text) <= 60 else text[:57] + "..."
