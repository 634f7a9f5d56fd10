"""Reads and writes YAML files of settings.

Values are read as text, for `settings.read_value` to convert: YAML's own rules would take `3e-4`
for a word, `010` for eight and `off` for false.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import charset_normalizer
import yaml

from jaxrl.support.errors import UserError

MAX_BYTES = 2**20
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
NULL, MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class _Template(dict[str, Any]):
    """A mapping that an alias uses, and that may be there for nothing else."""


class _Loader(yaml.SafeLoader):
    """Gives dicts, lists, text and None, whatever the tags say."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(NULL, re.compile(r"(~|null|)$", re.IGNORECASE)), (MERGE, re.compile(r"<<$"))]
    }
    yaml_constructors: ClassVar = {NULL: yaml.SafeLoader.construct_yaml_null}

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.aliased: set[yaml.Node] = set()

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        if is_alias:
            self.aliased.add(node)
        elif isinstance(node, yaml.MappingNode):
            _check_keys(node)  # Before merging, which repeats keys on purpose.
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        mapping = {}
        for key, value in node.value:
            item = self.construct_object(value)
            # An alias stands for a node that was written before its key.
            is_anchor = value in self.aliased and value.start_mark.index > key.start_mark.index
            is_template = is_anchor and isinstance(item, dict)
            mapping[key.value.strip()] = _Template(item) if is_template else item
        return mapping


def _check_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="expected a name", problem_mark=key.start_mark)
        if (name := key.value.strip()) in seen:
            raise yaml.MarkedYAMLError(problem=f"{name} is set twice", problem_mark=key.start_mark)
        seen.add(name)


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

    def settings_in(mapping: dict[str, Any], depths: Mapping[str, int]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in mapping.items():
            name = key.lstrip("-").lower().replace("-", "_")
            if name in values:
                raise UserError(f"{name} is set twice, once as {key}.")
            if name in depths:
                values[name] = section(name, value, depths[name])
            elif name == "env_options" and isinstance(value, dict):
                values[name] = [f"{k}={_as_python(_flat(k, x))}" for k, x in value.items()]
            elif name in named and isinstance(value, dict):
                values[name] = {k: _flat(k, x) for k, x in value.items()}
            elif name in tables and isinstance(value, list):
                values[name] = [_flat(f"a row of {name}", row) for row in value]
            elif not isinstance(value, _Template):
                values[name] = _flat(name, value)
        return values

    def section(name: str, value: Any, depth: int) -> dict[str, Any]:
        if not isinstance(value, dict | None):
            raise UserError(f"{name} must hold indented lines of the form `name: value`.")
        if depth == 1:
            return settings_in(value or {}, dict.fromkeys(inner, 1))
        return {key: section(key, x, depth - 1) for key, x in (value or {}).items()}

    document = _read_document(path)
    try:
        return settings_in(document, sections or {})
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _read_document(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        # YAML forbids most tabs.
        documents = [x for x in yaml.load_all(text.expandtabs(1), _Loader) if x is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        tabs = " A tab counts as one space, so indent with spaces alone." * ("\n\t" in text)
        raise UserError(f"{path}{line}: {problem}.{tabs}") from None
    except (yaml.YAMLError, ValueError):
        raise UserError(f"{path} is not a text file. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply.") from None
    if len(documents) > 1 or not all(isinstance(x, dict) for x in documents):
        raise UserError(f"{path} must hold one set of lines of the form `setting: value`.")
    return documents[0] if documents else {}


def read_text(path: Path) -> str:
    """A small file that a person wrote, in any of the usual encodings."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is over 1 MB, which no file of settings is.")
    # These arguments turn off guessing from the letters, which misreads Greek in a short file.
    text = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, steps=1, chunk_size=1, threshold=99
    ).best()
    if text is None:
        raise UserError(f"{path} is not a text file. Save it as UTF-8.")
    return str(text).replace("\N{NO-BREAK SPACE}", " ")


def format_settings(values: Mapping[str, Any]) -> str:
    plain = {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _flat(name: str, value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | None) for item in items):
        raise UserError(f"{name} is nested, but a setting is one value or one flat list.")
    return value


def _as_python(value: Any) -> Any:
    return f"[{', '.join(map(_literal, value))}]" if isinstance(value, list) else value


def _literal(text: str | None) -> str:
    """An item of a list, as Python would write it."""
    try:
        return repr(json.loads(text or "null"))
    except ValueError:
        return repr(text)
