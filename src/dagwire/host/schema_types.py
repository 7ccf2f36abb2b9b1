"""The Python types of a handler's JSON Schemas, as a stock task sees them: a record is a dict there."""

import operator
import os
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import Any
from uuid import UUID

from dagwire.protocol.parsing import HandlerDeclaration
from dagwire.values.introspection.annotations import format_type

_TYPES = {"integer": int, "number": float, "boolean": bool, "null": NoneType}
_FORMATS = {"text": str, "date": date, "date-time": datetime, "duration": timedelta, "uuid": UUID, "decimal": Decimal}


def convert_schema_to_type(schema: Any) -> Any:
    """Convert `schema` to a type for checks. A bare string schema may also be msgspec's naive datetime or a path."""
    return _convert_schema(schema, schema, str | datetime | os.PathLike, Any)


def format_schema(schema: Any) -> str:
    """Format `schema` as a type annotation for display."""
    return format_annotation(_convert_schema(schema, schema, str, str))


def format_annotation(annotation: Any) -> str:
    return "None" if annotation in (None, NoneType) else re.sub(r"\b(\w+\.)+(?=\w)", "", format_type(annotation))


def format_handler_signature(handler: HandlerDeclaration) -> str:
    """Format the signature of `handler`, as in `score(region: str, top: int = ...)`."""
    params = [
        f"{param.name}: {format_schema(param.value_schema)}{'' if param.required else ' = ...'}"
        for param in handler.params
    ]
    if signature := handler.signature:
        params[signature.positional : signature.positional] = ["*args"] * signature.takes_args
        params += ["**kwargs"] * signature.takes_kwargs
    return f"{handler.task_id}({', '.join(params)})"


def _convert_schema(schema: Any, root: Any, bare_string_type: Any, unknown_format_type: Any) -> Any:
    def convert_subschema(subschema: Any) -> Any:
        return _convert_schema(subschema, root, bare_string_type, unknown_format_type)

    if not isinstance(schema, dict):
        return Any
    if "$ref" in schema:
        definition = root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {})
        return convert_subschema({key: definition[key] for key in ("type", "enum") if key in definition})
    alternatives = schema.get("anyOf") or schema.get("oneOf") or ()
    if members := [*map(convert_subschema, alternatives), *map(type, schema.get("enum", ()))]:
        return reduce(operator.or_, sorted(members, key=lambda member: member is NoneType))
    json_type = str(schema.get("type"))
    if json_type == "array":
        return list[convert_subschema(schema.get("items"))]  # type: ignore[misc]
    if json_type == "object":
        return dict[str, convert_subschema(schema.get("additionalProperties"))]  # type: ignore[misc]
    if json_type == "string":
        is_bare = not {"format", "contentEncoding"} & schema.keys()
        return bare_string_type if is_bare else _FORMATS.get(schema.get("format", ""), unknown_format_type)
    return _TYPES.get(json_type, Any)
