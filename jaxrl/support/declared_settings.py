"""Turns the annotated fields of a class, such as an agent or a Flax module, into settings."""

import collections.abc
import contextlib
import dataclasses
import inspect
import types
import typing
from collections.abc import Container
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

import docstring_parser

from jaxrl.support.errors import UserError
from jaxrl.support.settings import settings

SCALARS = (bool, int, float, str)
SEQUENCES = (tuple, list, collections.abc.Sequence)


def declared_settings(owner: type, leave_out: Container[str] = ()) -> Any:
    """A settings class of those fields of `owner` that a flag can hold. It knows its `owner`."""
    annotations, defaults = {}, {}
    for name, declared in _annotations(owner).items():
        default = default_of(owner, name)
        annotation = _setting_type(declared, default)
        if annotation is None or name in leave_out or name.startswith("_"):
            continue
        if default is None:
            annotation = annotation | None
        annotations[name] = annotation
        if default is not dataclasses.MISSING:
            defaults[name] = tuple(default) if isinstance(default, list) else default
    namespace = {"__annotations__": annotations, "__doc__": vars(owner).get("__doc__"), **defaults}
    declared_class: Any = settings(type(f"{owner.__name__}Settings", (), namespace))
    declared_class.owner = owner
    return declared_class


def with_defaults(declared_class: Any, **values: Any) -> Any:
    """An instance, where each field that `values` lacks must have a default."""
    for field in dataclasses.fields(declared_class):
        if field.default is dataclasses.MISSING and field.name not in values:
            raise UserError(
                f"{declared_class.owner.__name__}'s field {field.name} needs a default, "
                "since it becomes a setting."
            )
    return declared_class(**values)


def default_of(owner: type, name: str) -> Any:
    field = getattr(owner, "__dataclass_fields__", {}).get(name)
    if field is None:
        return getattr(owner, name, dataclasses.MISSING)
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return field.default


def field_docstrings(owner: type) -> dict[str, str]:
    """The text under each field, wherever the source can be found."""
    found: dict[str, str] = {}
    for cls in reversed(owner.__mro__):
        with contextlib.suppress(TypeError, SyntaxError):
            fields = docstring_parser.parse_from_object(cls).params
            found |= {field.arg_name: field.description or "" for field in fields}
    return found


def _annotations(owner: type) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for cls in reversed(owner.__mro__):
        if not cls.__module__.startswith("flax."):
            found |= inspect.get_annotations(cls, eval_str=True)
    return found


def _setting_type(annotation: Any, default: Any) -> Any:
    """The annotation in a form that `read_value` reads; None if it has none."""
    origin, args = get_origin(annotation), get_args(annotation)
    if annotation in SCALARS or origin is Literal:
        return annotation
    if origin is Annotated:
        return annotation if args[0] in SCALARS else _setting_type(args[0], default)
    if origin in (types.UnionType, typing.Union):
        others = [arg for arg in args if arg is not types.NoneType]
        others = [float] if set(others) == {int, float} else others
        inner = _setting_type(others[0], default) if len(others) == 1 else None
        return inner | None if inner and types.NoneType in args else inner
    if origin is not ClassVar and (origin or annotation) in SEQUENCES:
        items = {arg for arg in args if arg is not Ellipsis}
        if not args and isinstance(default, tuple | list):
            items = {type(item) for item in default}
        item = _setting_type(items.pop(), None) if len(items) == 1 else None
        if item is not None and get_origin(item) is not tuple:
            return types.GenericAlias(tuple, (item, ...))
    return None
