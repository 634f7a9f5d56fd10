"""Reads and writes YAML files of settings.

Values are read as text, for `settings.read_value` to convert: YAML's own rules would take `3e-4`
for a word, `010` for eight and `off` for false. Reading events rather than building a document
means that no alias or nesting can grow large.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import charset_normalizer
import yaml

from jaxrl.core.errors import UserError

MAX_BYTES = 2**20
MAX_KEYS = 500
MAX_LIST = 100
MAX_ROWS = 5000
MAX_MERGE_DEPTH = 8


def read_settings(
    path: Path,
    tables: tuple[str, ...] = (),
    sections: Mapping[str, int] | None = None,
    inner: tuple[str, ...] = (),
    named: tuple[str, ...] = (),
) -> dict[str, Any]:
    """Each setting's text, list of texts, or None, by its name with underscores.

    The settings named in `tables` may be lists of lists. Those in `sections` hold more settings:
    directly at a depth of 1, and at 2 under names that are kept as they are written. Those in
    `inner` do so from within a section. Those in `named` hold values under such names.
    """
    text = read_text(path)
    try:
        # YAML forbids most tabs.
        events = yaml.parse(text.expandtabs(1), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return _Reader(events, tables, inner, named).document(sections or {})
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
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is over 1 MB, which no file of settings is.")
    # Unicode wherever it decodes, else Windows's Latin. Guessing from the letters is turned off,
    # since in a short file it takes Greek for Chinese.
    usual = [json.detect_encoding(data).removesuffix("-sig"), "cp1252"]
    text = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, threshold=99, cp_isolation=usual, preemptive_behaviour=False
    ).best()
    if text is None:
        raise UserError(f"{path} is not a text file.")
    return str(text).replace("\N{NO-BREAK SPACE}", " ")


def format_settings(values: Mapping[str, Any]) -> str:
    plain = {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True)


class _Reader:
    def __init__(
        self,
        events: Iterator[Any],
        tables: tuple[str, ...],
        inner: tuple[str, ...],
        named: tuple[str, ...],
    ) -> None:
        self._tables, self._inner, self._named = tables, dict.fromkeys(inner, 1), named
        framing = (yaml.StreamStartEvent, yaml.DocumentStartEvent, yaml.DocumentEndEvent)
        self._events = (event for event in events if not isinstance(event, framing))
        self._anchors: dict[str, Any] = {}
        self._unused_templates: dict[str, yaml.MarkedYAMLError] = {}
        self._merging = 0

    def document(self, sections: Mapping[str, int]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        event = next(self._events)
        if isinstance(event, yaml.MappingStartEvent):
            values, event = self._mapping(sections), next(self._events)
        while isinstance(event, yaml.ScalarEvent) and not event.value:  # An empty document.
            event = next(self._events)
        if not isinstance(event, yaml.StreamEndEvent):
            raise _problem(event, "expected one set of lines of the form `setting: value`")
        for problem in self._unused_templates.values():
            raise problem
        return values

    def _mapping(self, sections: Mapping[str, int], depth: int = 1) -> dict[str, Any]:
        values: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent) or len(values) + len(merged) >= MAX_KEYS:
                raise _problem(key, "this is not a file of settings")
            name, event = key.value.strip(), next(self._events)
            if depth == 1:
                name = name.lstrip("-").lower().replace("-", "_")
            if name in values:
                raise _problem(key, f"{name} is set twice")
            if name == "<<":
                merged = self._merged(event, depth) | merged
            elif depth == 1 and name == "env_options" and isinstance(event, yaml.MappingStartEvent):
                pairs = self._pairs(name).items()
                values[name] = [f"{option}={_as_python(value)}" for option, value in pairs]
                if event.anchor:
                    self._anchors[event.anchor] = values[name]
            elif depth == 1 and name in self._named and isinstance(event, yaml.MappingStartEvent):
                values[name] = self._pairs(name)
            elif inner := sections.get(name, depth - 1):
                values[name] = self._section(event, name, inner)
            elif isinstance(event, yaml.MappingStartEvent) and event.anchor:
                # A template, which is there only to be merged in elsewhere.
                self._unused_templates[event.anchor] = _nested(event, name)
                self._merged(event, 1)
            else:
                values[name] = self._value(event, name)
        return merged | values

    def _pairs(self, name: str) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if (key := str(self._value(event, name, in_list=True))) in pairs:
                raise _problem(event, f"{key} is set twice")
            pairs[key] = self._value(next(self._events), key)
        return pairs

    def _section(self, event: Any, name: str, depth: int) -> dict[str, Any]:
        if isinstance(event, yaml.MappingStartEvent):
            section = self._mapping(self._inner if depth == 1 else {}, depth)
            if event.anchor:
                self._anchors[event.anchor] = section
            return dict(section)
        if isinstance(event, yaml.ScalarEvent) and not event.value:
            return {}
        known = self._alias(event) if isinstance(event, yaml.AliasEvent) else None
        if isinstance(known, dict):
            nested = {isinstance(x, dict) for key, x in known.items() if key not in self._inner}
            if nested <= {depth > 1}:
                return dict(known)
        raise _problem(event, f"{name} must hold indented lines of the form `name: value`")

    def _merged(self, event: Any, depth: int) -> dict[str, Any]:
        """What follows `<<`: one mapping, or a list in which the earlier ones win."""
        self._merging += 1
        if self._merging > MAX_MERGE_DEPTH:
            raise _problem(event, "this is nested too deeply")
        merged: dict[str, Any] = {}
        if isinstance(event, yaml.SequenceStartEvent):
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                merged = self._section(item, "<<", depth) | merged
        else:
            merged = self._section(event, "<<", depth)
        self._merging -= 1
        return merged

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _problem(event, f"the alias *{event.anchor} is not defined")
        self._unused_templates.pop(event.anchor, None)
        return self._anchors[event.anchor]

    def _value(self, event: Any, name: str, in_list: bool = False) -> Any:
        value: Any
        if isinstance(event, yaml.AliasEvent):
            value = self._alias(event)
            if not (isinstance(value, dict) or (in_list and isinstance(value, list))):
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
            raise _nested(event, name)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value


def _as_python(value: Any) -> Any:
    return f"[{', '.join(map(_literal, value))}]" if isinstance(value, list) else value


def _literal(text: str | None) -> str:
    """An item of a list, as Python would write it."""
    try:
        return repr(json.loads(text or "null"))
    except ValueError:
        return repr(text)


def _nested(event: Any, name: str) -> yaml.MarkedYAMLError:
    return _problem(event, f"{name} is nested, but a setting is one value or one flat list")


def _problem(event: Any, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=event.start_mark)
