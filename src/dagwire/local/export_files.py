"""Reading the files that `airflow variables export` and `airflow connections export` write."""

import io
import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from dagwire.local.errors import LocalError

_ENVIRONMENT_PREFIXES = ("AIRFLOW_VAR_", "AIRFLOW_CONN_")
_CONNECTION_TEXT_FIELDS = ("conn_type", "description", "host", "login", "password", "schema")


def read_variables(path: Path) -> dict[str, Any]:
    # A Variable with a description is wrapped, and so is a dict that resembles a wrapper.
    exported = read_mapping(path, yaml_text_fields=["value"]).items()
    return {key: item["value"] if isinstance(item, dict) and "value" in item else item for key, item in exported}


def read_connections(path: Path) -> dict[str, Any]:
    entries = read_mapping(path, yaml_text_fields=_CONNECTION_TEXT_FIELDS)
    if any(name.startswith(_ENVIRONMENT_PREFIXES) for name in entries):
        # A worker's environment file also has settings that are not Connections, such as AIRFLOW_UID.
        return {name: value for name, value in entries.items() if _is_connection_entry(name, value)}
    return entries


def _is_connection_entry(name: str, value: Any) -> bool:
    is_definition = isinstance(value, dict) or bool(re.match(r"\{|[\w+-]+://", str(value)))
    return is_definition or name.startswith(_ENVIRONMENT_PREFIXES)


def pop_environment_variables(entries: dict[str, Any]) -> dict[str, str]:
    """Remove and return the `entries` that are spelled as a worker's AIRFLOW_VAR_* or AIRFLOW_CONN_* variables."""
    values = {name: entries.pop(name) for name in list(entries) if name.startswith(_ENVIRONMENT_PREFIXES)}
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}


def read_mapping(path: Path, *, yaml_text_fields: Collection[str] | None = None) -> dict[str, Any]:
    """Read JSON, YAML, or lines of KEY=VALUE, by the suffix of `path`. An error never quotes the file.

    With `yaml_text_fields`, YAML is read by `load_yaml_as_typed`.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise LocalError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if path.suffix.lower() in (".yaml", ".yml"):
        mapping = _parse_yaml(path, text, yaml_text_fields)
    elif path.suffix.lower() == ".env" or (path.name.split(".")[:2] == ["", "env"] and path.suffix != ".json"):
        mapping = _parse_dotenv(path, text)
    else:
        mapping = parse_json(text, str(path))
    if not isinstance(mapping, dict):
        raise LocalError(f"{path} must hold one object, with a value for each name")
    return {str(key): value for key, value in mapping.items()}


def parse_json(text: str, source_description: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise LocalError(f"{source_description} is not JSON: {error}") from None


def _parse_yaml(path: Path, text: str, text_fields: Collection[str] | None) -> Any:
    import yaml

    from dagwire.local.yaml_text import load_yaml_as_typed

    try:
        return yaml.safe_load(text) if text_fields is None else load_yaml_as_typed(text, text_fields)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise LocalError(f"{path} is not YAML" + (f", at line {mark.line + 1}" if mark else "")) from None


def _parse_dotenv(path: Path, text: str) -> dict[str, str]:
    from dotenv.parser import parse_stream

    entries: dict[str, str] = {}
    for key, value, (source, line), is_broken in parse_stream(io.StringIO(text)):
        blank_line_count = source[: -len(source.lstrip())].count("\n")
        location = f"{path}, line {line + blank_line_count}"
        if is_broken or (key and value is None):
            raise LocalError(f"{location}: expected KEY=VALUE")
        if key and value is not None:
            literal = _parse_literal(source.partition("=")[2].strip())
            entries[key] = _expand_references(value, os.environ | entries, location) if literal is None else literal
    return entries


def _parse_literal(source: str) -> str | None:
    """Return the value in `source` if it is single-quoted or unquoted JSON, where `\\`, `#` and `$` are plain text."""
    if match := re.match(r"'((?:\\.|[^'\\])*)'", source, re.DOTALL):
        return match[1].replace("\\'", "'")
    if source.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            _, end = json.JSONDecoder().raw_decode(source)
            if re.fullmatch(r"(\s+#.*)?", source[end:]):
                return source[:end]
    return None


def _expand_references(value: str, environment: dict[str, str], location: str) -> str:
    """Replace each `${NAME}` and `${NAME:-default}` in `value`."""
    from dotenv.variables import Variable, parse_variables

    atoms = list(parse_variables(value))
    if any(isinstance(atom, Variable) and atom.default is None and atom.name not in environment for atom in atoms):
        raise LocalError(
            f"{location}: a ${{NAME}} is not set on an earlier line or in the environment. "
            "Set it, or put the value in single quotes to keep it as text"
        )
    return "".join(atom.resolve(environment) for atom in atoms)
