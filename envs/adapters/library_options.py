"""Options of other libraries' environments, kept apart since their names may be those of ours."""

import ast
import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.settings import is_traced, read_value, settings

WORDS = {"true": True, "false": False, "none": None, "null": None}


@settings
class LibraryOptions:
    """The environment."""

    env_options: tuple[str, ...] = ()
    """Options for the library that it comes from, or for your own factory, each as name=value."""

    def passed_on(
        self, env_name: str, known: Mapping[str, Any] | None = None, others: bool = False
    ) -> dict[str, Any]:
        """The library's `known` defaults give the types. No other name passes, unless `others`."""
        values = {}
        for name, text in self._texts().items():
            if known is not None and not others and name not in known:
                hint = suggestion(name, known) or f" It has {', '.join(known) or 'none'}."
                raise UserError(f"Unknown setting {name!r} for {env_name}.{hint}")
            try:
                values[name] = _read(text, (known or {}).get(name))
            except ValueError as error:
                raise UserError(f"{name} is {text or 'empty'}, but {error}.") from None
        return values

    @property
    def files(self) -> tuple[str, ...]:
        """The values that name a file, such as a MuJoCo model."""
        values = jax.tree.leaves([_read(text) for text in self._texts().values()])
        return tuple(x for x in values if isinstance(x, str) and os.path.isfile(x))

    def _texts(self) -> dict[str, str]:
        texts = {}
        for entry in self.env_options:
            name, equals, text = (part.strip() for part in entry.partition("="))
            if not (equals and name.isidentifier()):
                raise UserError(f"env_options holds {entry!r}. Each entry looks like name=value.")
            if name in texts:
                raise UserError(f"env_options sets {name} twice.")
            texts[name] = text
        return texts


def as_entries(options: Mapping[str, Any]) -> list[str]:
    """Keyword arguments as text, which is how a run stores them."""
    entries = []
    for name, value in options.items():
        if is_traced(value):
            raise UserError(f"{name} is an option of the environment, so it cannot be traced.")
        plain = value.tolist() if hasattr(value, "tolist") else value
        text = plain if isinstance(plain, str) and _read(plain) == plain else repr(plain)
        if _read(text) != plain:
            raise UserError(
                f"{name} is a {type(value).__name__}, which a run cannot store. Numbers, text, "
                "and lists and dicts of those can be options. Anything else needs a factory."
            )
        entries.append(f"{name}={text}")
    return entries


def joined(given: Mapping[str, Any] | Iterable[str] | str, more: Mapping[str, Any]) -> list[str]:
    if isinstance(given, Mapping):
        return as_entries({**given, **more})
    return [*([given] if isinstance(given, str) else given), *as_entries(more)]


def _read(text: str, default: Any = None) -> Any:
    """A Python literal, or else text."""
    if type(default) in (bool, int, float) and text.lstrip("+-") != "inf":
        return read_value(text, type(default))
    value: Any = WORDS.get(text.lower(), text)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        value = float(text) if text.lstrip("+-") == "inf" else ast.literal_eval(text)
    return text if isinstance(default, str) and not isinstance(value, str) else value
