"""Reads and writes YAML files of settings.

Values are read as text, for `settings.read_value` to convert: YAML's own rules would take `3e-4`
for a word, `010` for eight and `off` for false. Reading events rather than building a document
means that no alias or nesting can grow large.
"""

import codecs
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxrl.core.errors import UserError

MAX_BYTES = 2**20
MAX_KEYS = 500
MAX_LIST = 100
MAX_ROWS = 5000


def read_settings(
    path: Path, tables: tuple[str, ...] = (), sections: Mapping[str, int] | None = None
) -> dict[str, Any]:
    """Each setting's text, list of texts, or None, by its name with underscores.

    The settings named in `tables` may be lists of lists. Those in `sections` hold more settings:
    directly at a depth of 1, and at 2 under names that are kept as they are written.
    """
    text = read_text(path)
    try:
        # YAML forbids most tabs.
        events = yaml.parse(text.expandtabs(1), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return _Reader(events, tables).document(sections or {})
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tabs = " A tab counts as one space, so indent with spaces alone." * ("\n\t" in text)
        raise UserError(f"{path}{line}: {error.problem}.{tabs}") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not a text file.") from None


def read_text(path: Path) -> str:
    """A small file that a person wrote, in any of the usual encodings."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UserError(f"{path} is over 1 MB, which no file of settings is.")
        return _decode(data).replace("\N{NO-BREAK SPACE}", " ")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{path} is not a text file.") from None


def format_settings(values: Mapping[str, Any]) -> str:
    plain = {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if 0 in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


class _Reader:
    def __init__(self, events: Iterator[Any], tables: tuple[str, ...]) -> None:
        self._tables = tables
        framing = (yaml.StreamStartEvent, yaml.DocumentStartEvent, yaml.DocumentEndEvent)
        self._events = (event for event in events if not isinstance(event, framing))
        self._anchors: dict[str, Any] = {}

    def document(self, sections: Mapping[str, int]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        event = next(self._events)
        if isinstance(event, yaml.MappingStartEvent):
            values, event = self._mapping(sections), next(self._events)
        while isinstance(event, yaml.ScalarEvent) and not event.value:  # An empty document.
            event = next(self._events)
        if not isinstance(event, yaml.StreamEndEvent):
            raise _problem(event, "expected one set of lines of the form `setting: value`")
        return values

    def _mapping(self, sections: Mapping[str, int], depth: int = 1) -> dict[str, Any]:
        values: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent) or len(values) == MAX_KEYS:
                raise _problem(key, "this is not a file of settings")
            name, event = key.value.strip(), next(self._events)
            if depth == 1:
                name = name.lstrip("-").lower().replace("-", "_")
            if name in values:
                raise _problem(key, f"{name} is set twice")
            if not (inner := sections.get(name, depth - 1)):
                values[name] = self._value(event, name)
            elif isinstance(event, yaml.MappingStartEvent):
                values[name] = self._mapping({}, inner)
            elif isinstance(event, yaml.ScalarEvent) and not event.value:
                values[name] = {}
            else:
                raise _problem(event, f"{name} must hold indented lines of the form `name: value`")
        return values

    def _value(self, event: Any, name: str, in_list: bool = False) -> Any:
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _problem(event, f"the alias *{event.anchor} is not defined")
            value = self._anchors[event.anchor]
            if not (in_list and isinstance(value, list)):
                return value
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.implicit[0] and event.value.lower() in ("", "~", "null")
            value = None if is_null else event.value
        elif isinstance(event, yaml.SequenceStartEvent) and not in_list:
            value, is_table = [], name in self._tables
            limit = MAX_ROWS if is_table else MAX_LIST
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                if len(value) == limit:
                    raise _problem(item, f"{name} has more than {limit:,} items")
                value.append(
                    self._value(item, f"a row of {name}" if is_table else name, not is_table)
                )
        else:
            raise _problem(event, f"{name} is nested, but a setting is one value or one flat list")
        if event.anchor:
            self._anchors[event.anchor] = value
        return value


def _problem(event: Any, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=event.start_mark)
